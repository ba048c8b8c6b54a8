"""Small copies of the usual benchmarks, in the shapes that they are shipped in, under the manual's config lines."""

import os
import pickle
import re
from itertools import product
from pathlib import Path

import numpy as np
import pytest
import scipy.io
from ruamel.yaml import YAML

from anchorprobe_core.errors import UserError
from tests import layouts
from tests.layouts import advised, put, samples
from tests.making import ROOT, content, manifest_of, mentions, picture, write_tree

WNIDS = ["n01440764", "n01443537", "n01484850"]
"""ImageNet's first three."""


def fill(root, *patterns, each=3, **levels):
    """`each` images under every combination of `levels`. Returns their paths from `root`."""
    rng, paths = np.random.default_rng(len(list(Path().rglob("*")))), []
    for pattern, values, n in product(patterns, product(*levels.values()), range(each)):
        paths.append(pattern.format(n=n, **dict(zip(levels, values, strict=True))))
        Path(root, paths[-1]).parent.mkdir(parents=True, exist_ok=True)
        picture(rng, side=4).save(Path(root, paths[-1]), "PNG")
    return paths


def line_of(benchmark):
    (text,) = re.findall(
        rf"^\| {re.escape(benchmark)} \|[^`]*`(\{{kind.*?\}})`", (ROOT / "docs/reference/data.md").read_text(), re.M
    )
    return YAML(typ="safe").load(text)


def shape(manifest):
    return {" ".join(key): len(images) for key, images in manifest.parts.items()}


def assert_classes_are_folders(manifest, names):
    assert set(manifest.class_ids) >= set(names)
    for images in manifest.parts.values():
        assert all(name in path.split("/") for name, path in zip(images.classes, images.ids, strict=True))


@pytest.mark.parametrize(
    ("benchmark", "pattern", "domains"),
    [
        ("PACS", "{d}/{c}/pic_{n}.jpg", ["art_painting", "photo"]),
        ("Office-31", "{d}/images/{c}/frame_{n}.jpg", ["amazon", "dslr"]),
        ("OfficeHome", "{d}/{c}/0000{n}.jpg", ["Art", "Real World"]),
        ("TerraIncognita", "{d}/{c}/{n}.jpg", ["location_100", "location_38"]),
    ],
)
def test_benchmarks_of_domains_and_classes(benchmark, pattern, domains):
    source = line_of(benchmark)
    fill(source["root"], pattern, each=5, d=domains, c=["bike", "mug"])
    put(Path(source["root"], "ImageInfo.csv"), "a,b")
    for settings in (source, source | {"pattern": None}):
        manifest = manifest_of(**settings)
        assert shape(manifest) == {f"{d} {s}": n for d in domains for s, n in (("train", 8), ("test", 2))}
        assert_classes_are_folders(manifest, ["bike", "mug"])


def test_domainnet():
    source = line_of("DomainNet")
    for split in ("train", "test"):
        paths = fill(source["root"], "real/{c}/" + split + "{n}.jpg", c=["axe", "bat"])
        put(Path(source["root"], f"real_{split}.txt"), "".join(f"{path} {n // 3}\n" for n, path in enumerate(paths)))
    assert shape(manifest_of(**source)) == {"real train": 6, "real test": 6}


def test_vlcs():
    source = line_of("VLCS")
    fill(source["root"], "{d}/{s}/{c}/{n}.jpg", d=["CALTECH", "SUN"], s=["train", "crossval", "test", "full"], c="01")
    expected = {"CALTECH train": 12, "CALTECH test": 6, "SUN train": 12, "SUN test": 6}
    manifest = manifest_of(**source)
    assert shape(manifest) == expected
    assert mentions(manifest.choices, '"full" is left out')


def write_kfold(root):
    for domain in ("art_painting", "photo"):
        paths = fill(f"{root}/images", domain + "/{c}/pic_{n}.jpg", each=5, c=["dog", "horse"])
        lines = [f"{path} {1 + n // 5}\n" for n, path in enumerate(paths)]
        for split, own in (("train", lines[1:-1]), ("crossval", [lines[0], lines[-1]]), ("test", lines)):
            put(f"{root}/splits/{domain}_{split}_kfold.txt", "".join(own))


def test_the_kfold_lists_of_pacs_never_test_on_training_images():
    source = line_of("PACS, with its `kfold` lists")
    write_kfold("data/pacs")
    for settings in (source, {"kind": "lists", "root": "data/pacs"}):
        manifest = manifest_of(**settings)
        assert shape(manifest) == {"art_painting train": 8, "art_painting test": 2, "photo train": 8, "photo test": 2}
        assert manifest.part("photo", "test").ids.tolist() == ["photo/dog/pic_0.jpg", "photo/horse/pic_4.jpg"]
        assert len(set(manifest.whole("photo").ids)) == len(manifest.whole("photo")) == 10
        assert manifest.class_ids == {"dog": 1, "horse": 2}
        assert mentions(manifest.choices, "test lists also hold", "whole_targets")
    assert shape(manifest_of(**source, splits={"crossval": "train"})) == {"art_painting train": 10, "photo train": 10}
    assert shape(manifest_of(**source, splits={"crossval": None}))["photo test"] == 2


def test_lists_without_a_split_in_a_folder_of_their_own():
    for domain in ("amazon", "Real_World"):
        paths = fill("data", domain + "/images/{c}/{n}.jpg", each=5, c=["bike", "mug"])
        put(f"data/image_list/{domain}.txt", "".join(f"{path} {n // 5}\n" for n, path in enumerate(paths)))
    put("data/image_list/no_labels.txt", "\n".join(paths))
    manifest = manifest_of("lists", root="data")
    assert shape(manifest) == {"Real_World train": 8, "Real_World test": 2, "amazon train": 8, "amazon test": 2}
    assert_classes_are_folders(manifest, ["bike", "mug"])
    assert mentions(manifest.notes, "no_labels.txt")
    put("data/image_list/amazon.txt", "amazon/images/bike/0.jpg 0\namazon/images/bike/1.jpg\n")
    with pytest.raises(UserError, match=r"amazon\.txt, line 2"):
        manifest_of("lists", root="data")


def test_wilds_splits_of_a_hub_data_set():
    source = layouts.parquet(samples(splits=["train", "id_val", "val", "test"]))
    assert shape(manifest_of(**source, splits={"id_val": "test", "test": None, "val": None})).keys() == {
        "data train",
        "data test",
    }
    (advice,) = advised(manifest_of(**source).notes)
    assert manifest_of(**source, **advice).notes == []


VAL = [f"ILSVRC2012_val_{n:08d}" for n in range(1, 7)]
TRUTH = [2, 0, 1, 1, 0, 2]
LABEL_FILES = {
    "LOC_val_solution.csv": "ImageId,PredictionString\r\n"
    + "".join(
        f"{name} ".strip() + f",{WNIDS[t]} 8 1 49 27 {WNIDS[t]} 1 2 3 4 \r\n"
        for name, t in zip(VAL, TRUTH, strict=True)
    ),
    "val.txt": "".join(f"{name}.JPEG {t}\n" for name, t in reversed([*zip(VAL, TRUTH, strict=True)])),
    "imagenet_2012_validation_synset_labels.txt": "".join(f"{WNIDS[t]}\n" for t in TRUTH),
    "ILSVRC2012_validation_ground_truth.txt": "".join(f"{3 - t}\n" for t in TRUTH),
}


def write_imagenet(root, folder, name):
    fill(root, "train/{c}/{c}_{n}.JPEG", c=WNIDS)
    fill(root, "val/{v}.JPEG", "test/{v}_test.JPEG", each=1, v=VAL)
    put(Path(folder, name), LABEL_FILES[name])
    synsets = np.array([(3 - n, wnid) for n, wnid in enumerate(WNIDS)], [("ILSVRC2012_ID", "O"), ("WNID", "O")])
    scipy.io.savemat(Path(folder, "meta.mat"), {"synsets": synsets})


@pytest.mark.parametrize("name", LABEL_FILES)
def test_imagenet_with_a_flat_validation_folder(name):
    source = line_of("ImageNet, with a flat `val`") | {"labels": f"devkit/{name}"}
    write_imagenet(source["root"], "devkit", name)
    expected = {f"{image}.JPEG": WNIDS[t] for image, t in zip(VAL, TRUTH, strict=True)}
    whole = manifest_of(**source)
    assert shape(whole) == {"data train": 9, "data test": 6}
    alone = manifest_of(**source | {"root": f"{source['root']}/val", "label_names": "imagenet"})
    assert shape(alone) == {"data test": 6}
    for test in (whole.part("data", "test"), alone.part("data", "test")):
        assert dict(zip(map(os.path.basename, test.ids), test.classes, strict=True)) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (LABEL_FILES["val.txt"].partition("\n")[2], "no label for 1 images: val/ILSVRC2012_val_00000006"),
        (LABEL_FILES["val.txt"] + "gone.JPEG 1", r"missing: gone\.JPEG \(line 7\)"),
        (LABEL_FILES["val.txt"] + f"{VAL[0]}.JPEG 1", "line 7: .* another label"),
        (LABEL_FILES["ILSVRC2012_validation_ground_truth.txt"], "labels 1 to 3, which do not fit"),
        ("file,site,label\n" + LABEL_FILES["val.txt"].replace(" ", ",x,"), "line 1 has more than a file and its label"),
        ("0\n1\n2\n", "no folder holds an image for each of its 3 lines"),
    ],
)
def test_a_label_file_that_does_not_fit_is_refused(text, message):
    write_imagenet("data", "data", "val.txt")
    put("data/val.txt", text)
    with pytest.raises(UserError, match=message):
        manifest_of("folders", root="data", labels="data/val.txt")


@pytest.mark.parametrize("line", ["{} {}", '"{}","{}",', "{}\t{}"])
def test_the_names_in_a_label_file_may_hold_spaces(line):
    root = write_tree("a 1.jpg", "b.2.jpg")
    put("labels.txt", line.format("a 1.jpg", "golden retriever") + "\n" + line.format("b.2.jpg", "n01 0 0 60 61"))
    assert list(manifest_of("folders", root=root, labels="labels.txt").class_ids) == ["golden retriever", "n01"]


def test_lists_may_have_their_split_first():
    root = write_tree("cat/1.png", "dog/1.png")
    for name in ("train_photo", "test_photo", "train_art"):
        put(root / f"{name}.txt", "cat/1.png 0\ndog/1.png 1")
    assert shape(manifest_of("lists", root=root)).keys() == {"photo train", "photo test", "art train"}


def test_label_names_count_as_all_domains_do():
    root = write_tree("a/1/x.png", "a/3/x.png", "b/1/x.png", "b/2/x.png")
    put("names.txt", "cat\ndog\nfox")
    assert manifest_of("folders", root=root, domains=["b"], label_names="names.txt").whole("b").class_names == {
        "cat",
        "dog",
    }
    put("names.txt", "cat\ndog\nfox\nhen\nowl")
    assert mentions(manifest_of("folders", root=root, label_names="names.txt").notes, "names from 0")


def test_tiny_imagenet():
    source = line_of("Tiny-ImageNet")
    fill(source["root"], "train/{c}/images/{c}_{n}.JPEG", c=WNIDS)
    fill(source["root"], "{s}/images/{s}_{n}.JPEG", each=12, s=["val", "test"])
    lines = "".join(f"val_{n}.JPEG\t{WNIDS[n % 3]}\t0\t32\t44\t62\n" for n in range(12))
    put(Path(source["root"], "val/val_annotations.txt"), lines)
    manifest = manifest_of(**source)
    assert shape(manifest) == {"data train": 9, "data test": 12}
    assert shape(manifest_of(**source, layout="flat")) == {"data test": 33}
    test = manifest.part("data", "test")
    assert dict(zip(test.ids, test.classes, strict=True)) == {
        f"val/images/val_{n}.JPEG": WNIDS[n % 3] for n in range(12)
    }


def test_imagenet_and_its_shifts_share_their_class_names():
    trees = {
        "ImageNet": ("{s}/{c}/{n}.JPEG", {"s": ["train", "val"], "c": WNIDS}),
        "ImageNet-R, -A, -Sketch": ("{c}/{n}.jpg", {"c": WNIDS}),
        "ImageNet-V2": ("{c}/{n}.jpeg", {"c": [0, 1, 2, 10, 999]}),
        "ImageNet-C": ("{k}/{s}/{c}/{n}.JPEG", {"k": ["fog", "snow"], "s": "12", "c": WNIDS}),
    }
    for name, (pattern, levels) in trees.items():
        fill(line_of(name)["root"], pattern, **levels)
        manifest = manifest_of(**line_of(name))
        assert all(images.class_names >= set(WNIDS) for images in manifest.parts.values())
    whole = manifest_of(**line_of("ImageNet-V2")).whole("data")
    named = {path.partition("/")[0]: name for path, name in zip(whole.ids, whole.classes, strict=True)}
    assert (named["2"], named["10"], named["999"]) == ("n01484850", "n01530575", "n15075141")


@pytest.mark.parametrize(
    ("folders", "names", "outcome"),
    [
        ("123", "a\nb\nc\n", ["a", "b", "c"]),
        ("02", "\ufeffa\r\nb\r\nc", ["a", "c"]),
        ("03", "a\nb\nc", "run from 0 to 3, but there are 3 names"),
        ("01", "a\n\nb", "line 2 is empty"),
        ("01", "a\na", "several lines"),
        ("0z", "a\nb", '"z" are neither numbers nor among'),
        (["1", "1000"], None, "devkit counts from 1 in another order"),
    ],
)
def test_label_names_fit_the_numbers_or_are_refused(folders, names, outcome):
    root = write_tree(*(f"test/{folder}/1.png" for folder in folders))
    put("names.txt", names or "")
    source = {"kind": "folders", "root": root, "label_names": "names.txt" if names else "imagenet"}
    if isinstance(outcome, list):
        assert manifest_of(**source).part("data", "test").classes.tolist() == outcome
    else:
        with pytest.raises(UserError, match=outcome):
            manifest_of(**source)


@pytest.mark.parametrize("write", [layouts.cifar10, layouts.cifar100])
def test_cifar_is_read_as_torchvision_reads_it(write, monkeypatch):
    import torchvision

    source = write(samples())
    monkeypatch.setattr("torchvision.datasets.cifar.check_integrity", lambda *_: True)
    theirs, ours = getattr(torchvision.datasets, source["name"])("data"), manifest_of(**source).part("data", "train")
    assert ours.classes.tolist() == [theirs.classes[label] for label in theirs.targets]
    assert np.array_equal([ours.open(row) for row in range(len(ours))], theirs.data)


def test_a_cifar_file_runs_no_code():
    class Payload:
        def __reduce__(self):
            return os.mkdir, ("ran",)

    source = layouts.cifar100(samples())
    put("data/cifar-100-python/train", pickle.dumps(Payload()))
    with pytest.raises(UserError, match="mkdir"):
        manifest_of(**source)
    assert not Path("ran").exists()


@pytest.mark.parametrize(("write", "folder"), [(layouts.food101, "food-101"), (layouts.dtd, "dtd")])
def test_a_torchvision_root_may_be_the_data_sets_own_folder(write, folder):
    source = write(samples())
    assert content(manifest_of(**source | {"root": f"data/{folder}"})) == content(manifest_of(**source))
    with pytest.raises(UserError, match=r"\('elsewhere', download=True\)"):
        manifest_of(**source | {"root": "elsewhere"})
