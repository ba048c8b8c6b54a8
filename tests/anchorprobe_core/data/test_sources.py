import gzip
import os
import re
import shutil
import tarfile
import time
import unicodedata
from pathlib import Path

import numpy as np
import pytest

import anchorprobe
from anchorprobe_core.data.load import unreadable_rows
from anchorprobe_core.errors import UserError
from anchorprobe_core.storage import hashes
from anchorprobe_core.storage.hashes import file_stamp
from tests.making import (
    CLASSES,
    content,
    manifest_of,
    picture,
    results,
    write_checkpoint,
    write_config,
    write_shapes,
    write_tree,
)

pytestmark = pytest.mark.usefixtures("blank_figures")


def write_table(root, paths_only=False):
    import datasets

    def split(name):
        files = sorted(root.glob(f"*/{name}/*/*.png"))
        columns = {
            "picture": [{"bytes": None if paths_only else f.read_bytes(), "path": str(f)} for f in files],
            "kind": [file.parent.name for file in files],
            "domain": [file.parts[-4] for file in files],
        }
        kinds = {"picture": datasets.Image(), "kind": datasets.ClassLabel(names=CLASSES)}
        kinds["domain"] = datasets.ClassLabel(names=["night", "day"])
        return datasets.Dataset.from_dict(columns, datasets.Features(kinds))

    tables = datasets.DatasetDict(train=split("train"), validation=split("test"))
    Path("parquet/data").mkdir(parents=True, exist_ok=True)
    for name, table in tables.items():
        table.to_parquet(f"parquet/data/{name}-00000-of-00001.parquet")
    return tables


def test_every_kind_gives_the_same_features(shapes):
    write_table(shapes).save_to_disk("saved")
    write_checkpoint("model")
    sources = {
        "folders": {"kind": "folders", "root": str(shapes)},
        "parquet": {"kind": "hub", "path": "parquet"},
        "saved": {"kind": "hub", "path": "saved"},
    }
    config = write_config(shapes, datasets=sources, models={"m": {"weights": "model"}})
    first, *others = (
        anchorprobe.features(config, model="m", dataset=d, domain="night", split="test", overrides=[f"output=o{d}"])
        for d in ("shapes", *sources)
    )
    assert first.labels.tolist() == [0] * 6 + [1] * 6 + [2] * 6
    for other in others:
        assert np.array_equal(other.values, first.values)
        assert np.array_equal(other.labels, first.labels)


@pytest.mark.parametrize("harm", [lambda arrow: arrow[:-99], lambda arrow: arrow.replace(b"IDAT", b"IDAX", 1)])
def test_a_damaged_arrow_copy_is_made_again(shapes, harm):
    write_table(shapes)
    while file_stamp(newest := "parquet/data/validation-00000-of-00001.parquet") != file_stamp(newest):
        pass  # The copy of a file that has only just been written is not used again.
    before = content(manifest_of("hub", path="parquet"))
    copy = next(Path("memory").rglob("*.arrow"))
    written = copy.stat().st_mtime_ns
    manifest_of("hub", path="parquet")
    assert copy.stat().st_mtime_ns == written
    copy.write_bytes(harm(copy.read_bytes()))
    assert content(manifest_of("hub", path="parquet")) == before


@pytest.mark.parametrize("paths_only", [False, True])
def test_an_edit_behind_a_table_is_noticed(paths_only):
    root = write_shapes(Path("data").resolve())
    write_table(root, paths_only)
    before = content(manifest_of("hub", path="parquet"))
    picture(np.random.default_rng(9)).save(root / "day/train/blob/test_00.png")
    if not paths_only:
        write_table(root)
    assert before != content(manifest_of("hub", path="parquet")) == content(manifest_of("folders", root=root))


@pytest.mark.parametrize(
    "mess",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: "\ufeff" + text,
        lambda text: text.replace(" ", "\t"),
        lambda text: text.replace("/", "\\"),
        lambda text: "\n" + text.replace("\n", "  \n\n"),
        lambda text: text.rstrip().replace(" ", "   0"),
        lambda text: re.sub(r"(\S+) (\S+)", r'"\1"\t"\2"', text),
        lambda text: re.sub(r"(\S+) (\S+)", r"'\1' '\2'", text),
        lambda text: re.sub(r"(\S+/(\w+)/\S+) \S+", r'"\1" "\2"', text),
    ],
)
def test_a_messy_list_reads_as_the_clean_one(shapes, mess):
    shutil.copytree(shapes, "messy")
    for file in Path("messy").glob("*.txt"):
        file.write_bytes(mess(file.read_text()).encode())
    Path("messy/._day_train.txt").write_bytes(b"\0\5")
    assert content(manifest_of("lists", root="messy")) == content(manifest_of("lists", root=shapes))


def test_listed_paths_may_hold_spaces_and_decomposed_accents():
    root = write_tree("hot dog/a b.png", unicodedata.normalize("NFD", "café/é.png"))
    for split in ("train", "test"):
        (root / f"{split}.txt").write_text("hot dog/a b.png 1\ncafé/é.png 2\n", encoding="utf-8")
    assert manifest_of("lists", root=root).class_ids == {"hot dog": 1, "café": 2}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b"path label\ncat/1.png 0", "line 2.*mixes ids and names"),
        (b"cat/1.png", 'line 1: expected "path label"'),
        (b"cat/1.png 0\n\0\0 \0", 'line 2: expected "path label"'),
        (b"\n", "lists no images"),
    ],
)
def test_a_bad_list_is_refused_with_its_cause(text, message):
    (write_tree("cat/1.png") / "train.txt").write_bytes(text)
    with pytest.raises(UserError, match=message):
        manifest_of("lists", root="tree")


def test_lists_that_number_classes_differently_are_matched_by_name():
    root = write_tree("cat/1.png", "dog/1.png", "Cat/2.png", "Dog/2.png", "chat/2.png", "chien/2.png")
    (root / "a_train.txt").write_text("cat/1.png 0\ndog/1.png 1")
    (root / "b_train.txt").write_text("cat/1.png 1\ndog/1.png 0")
    assert manifest_of("lists", root=root).part("b", "train").classes.tolist() == ["cat", "dog"]
    for first, second in ("01", "10"):
        (root / "b_train.txt").write_text(f"Cat/2.png {first}\nDog/2.png {second}")
        assert manifest_of("lists", root=root).part("b", "train").labels(["cat", "dog"]).tolist() == [0, 1]
    (root / "b_train.txt").write_text("chat/2.png 0\nchien/2.png 1")
    with pytest.raises(UserError, match="set class_names"):
        manifest_of("lists", root=root)
    assert manifest_of("lists", root=root, class_names="labels").class_ids == {"0": 0, "1": 1}


def test_all_missing_and_empty_files_are_named_before_any_model_loads(cli):
    root = write_shapes(Path("data"))
    (root / "day/train/blob/test_01.png").unlink()
    (root / "night/test/ring/test_02.png").write_bytes(b"")
    error = cli("run", write_config(root, models={"m": {"weights": "no_such_model"}}), status=2).err
    assert "day/train/blob/test_01.png" in error
    assert "night/test/ring/test_02.png" in error


@pytest.mark.parametrize(
    ("pattern", "parts"),
    [
        ("{c}", {("data", "train"), ("data", "test")}),
        ("{s}/{c}", {("data", "train"), ("data", "test")}),
        ("{d}/{c}", {(d, s) for d in "xy" for s in ("train", "test")}),
        ("{d}/{s}/{c}", {(d, s) for d in "xy" for s in ("train", "test")}),
        ("{s}/{d}/{c}", {(d, s) for d in "xy" for s in ("train", "test")}),
        ("{d}/3/{c}", {("x_3", "test"), ("y_3", "test")}),
    ],
)
def test_layouts_are_inferred(pattern, parts):
    folders = {pattern.format(d=d, s=s, c=c) for d in "xy" for s in ("Train", "validation") for c in CLASSES}
    manifest = manifest_of("folders", root=write_tree(*(f"{f}/test_{n}.png" for f in folders for n in range(3))))
    assert set(manifest.parts) == parts
    assert list(manifest.class_ids) == list(CLASSES)
    assert sum(map(len, manifest.parts.values())) == 3 * len(folders)


def test_imagenet_layout_uses_val_and_ignores_the_unlabelled_test():
    paths = [f"{split}/{name}/1.JPEG" for split in ("train", "val") for name in ("n01", "n02")]
    manifest = manifest_of("folders", root=write_tree(*paths, "test/1.JPEG"))
    assert manifest.part("data", "test").ids.tolist() == paths[2:]


def test_a_made_split_is_stratified_and_keeps_copies_together():
    root = write_tree(*(f"{name}/{n:02d}.png" for name in CLASSES for n in range(20)))
    plain = manifest_of("folders", root=root)
    assert plain.part("data", "test").classes.tolist() == [name for name in CLASSES for _ in range(4)]
    assert content(plain) == content(manifest_of("folders", root=root))
    assert content(plain) != content(manifest_of("folders", root=root, seed=1))
    for file in list(root.glob("*/*")):
        shutil.copy(file, file.with_stem(f"copy{file.stem}"))
    train, test = (set(part.hashes) for part in manifest_of("folders", root=root).parts.values())
    assert test
    assert not train & test


def test_limit_per_class_is_a_seeded_subset(shapes):
    first, second = (manifest_of("lists", root=shapes, limit_per_class=2, seed=s).part("day", "train") for s in (0, 1))
    assert first.classes.tolist() == [name for name in CLASSES for _ in range(2)]
    assert first.ids.tolist() != second.ids.tolist()


def test_hashes_are_remembered_outside_the_data_until_a_file_changes():
    root = write_tree("a/1.png", "a/2.png")
    paths, read = sorted(map(str, root.glob("a/*"))), []
    time.sleep(0.05)  # A file from the clock's current tick is not remembered.

    def current():
        return hashes.remembered_hashes(paths, Path("kept"), lambda p: read.append(p) or hashes.hash_file(p)).tolist()

    assert (before := current()) == current()
    assert read == paths
    stat, old = os.stat(paths[0]), Path(paths[0]).read_bytes()
    Path(paths[0]).write_bytes(old[::-1])
    os.utime(paths[0], ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert current()[0] != before[0]
    assert read == [*paths, paths[0]]
    assert len(list(root.rglob("*"))) == 3


def test_cifar_c_files_become_domains_by_severity(shapes):
    Path("c").mkdir()
    pixels = np.random.default_rng(0).integers(0, 255, (15, 8, 8, 3), np.uint8)
    np.save("c/fog.npy", pixels)
    np.save("c/labels.npy", np.tile([2, 0, 1], 5))
    manifest = manifest_of("cifar_c", lambda _: manifest_of("lists", root=shapes), root="c", classes_from="shapes")
    assert manifest.severities == {f"fog_{level}": level for level in range(1, 6)}
    second = manifest.part("fog_2", "test")
    assert second.classes.tolist() == ["train", "blob", "ring"]
    assert np.array_equal(second.open(1), pixels[4])
    assert np.array_equal(second.origins, manifest.part("fog_5", "test").origins)


def test_grey_idx_files_are_read():
    pixels = np.arange(2 * 4 * 4, dtype=np.uint8).reshape(2, 4, 4)
    for prefix in ("train", "t10k"):
        for name, array in (("images-idx3", pixels), ("labels-idx1", np.uint8([7, 3]))):
            header = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
            Path(f"{prefix}-{name}-ubyte.gz").write_bytes(gzip.compress(header + array.tobytes()))
    test = manifest_of("idx", root=".").part("data", "test")
    assert test.classes.tolist() == ["7", "3"]
    assert test.ids[1] == "t10k-images-idx3-ubyte.gz/1"
    assert np.array_equal(np.asarray(test.open(1))[..., 2], pixels[1])


@pytest.mark.parametrize(
    ("size", "names"),
    [
        (345, ["real_train.txt", "real_test.txt"]),
        (40, ["real_train_mini.txt", "real_test_mini.txt"]),
        (126, ["labeled_source_images_real.txt"]),
    ],
)
def test_domainnet_keeps_the_ids_of_its_lists(size, names):
    paths = [f"real/{name}/{n}.jpg" for name in ("axe", "The_Mona_Lisa") for n in range(3)]
    root = write_tree(*paths, "real/axe/not_listed.jpg")
    for name in names:
        (root / name).write_text("".join(f"{path} {index // 3}\r\n" for index, path in enumerate(paths)))
    manifest = manifest_of("domainnet", root=root, classes=size)
    assert manifest.class_ids == {"axe": 0, "The_Mona_Lisa": 1}
    assert {id_ for images in manifest.parts.values() for id_ in images.ids} == set(paths)


@pytest.mark.skipif("ANCHORPROBE_DOMAINNET" not in os.environ, reason="needs DomainNet's lists")
def test_the_official_domainnet_lists_over_stand_in_images(cli):
    given = Path(os.environ["ANCHORPROBE_DOMAINNET"])
    with tarfile.open(given / "lists.tar.xz") as archive:
        archive.extractall(filter="data")
    names = (given / "classes.txt").read_text().split()
    write_tree(*(f"{label}.png" for label in range(345)))
    for file in Path().glob("*_*/*.txt"):
        for path in map(Path, file.read_text().split()[::2]):
            if not os.path.lexists("data" / path):
                ("data" / path).parent.mkdir(parents=True, exist_ok=True)
                os.link(f"tree/{names.index(path.parent.name)}.png", "data" / path)
    manifest = manifest_of("domainnet", root="data", lists="official_345")
    assert manifest.class_ids == {name: label for label, name in enumerate(names)}
    train = {"clipart": 33525, "infograph": 36023, "painting": 50416, "sketch": 48212}
    test = {"clipart": 14604, "infograph": 15582, "painting": 21850, "quickdraw": 51750, "real": 52041, "sketch": 20916}
    counts = {(d, "train"): n for d, n in train.items()} | {(d, "test"): n for d, n in test.items()}
    assert {key: len(images) for key, images in manifest.parts.items()} == counts
    for lists, size in (("sentry_40", 40), ("mme_126", 126)):
        assert sorted(manifest_of("domainnet", root="data", lists=lists).class_ids.values()) == list(range(size))

    write_checkpoint("model", anchored=False)
    source = {"kind": "domainnet", "lists": "official_345", "domains": ["painting"]}
    evaluation = {"dataset": "shapes", "probe": {"kind": "knn", "neighbours": 1}}
    changes = {"datasets": {"shapes": source}, "models": {"m": {"weights": "model"}}, "evaluations": {"e": evaluation}}
    shown = cli("run", write_config("data", **changes)).out
    assert "painting train has no image of 1 class(es): t-shirt" in shown
    assert "painting test has no image of 1 class(es): syringe" in shown
    (row,), shirts = results(), int((manifest.part("painting", "test").classes == "t-shirt").sum())
    assert float(row["accuracy"]) == pytest.approx(1 - shirts / 21850)
    assert float(row["balanced_accuracy"]) == pytest.approx(343 / 344)


def test_a_stray_line_does_not_hide_that_a_list_is_numbered_differently():
    lines = write_shapes(Path("data")) / "night_test.txt"
    paths, labels = lines.read_text().split()[::2], [1] * 6 + [2] * 6 + [0] * 5 + [1]
    lines.write_text("".join(f"{path} {label}\n" for path, label in zip(paths, labels, strict=True)))
    with pytest.raises(UserError, match="set class_names"):
        manifest_of("lists", root="data")


def test_parquet_files_of_other_splits_and_configurations_are_not_merged(shapes):
    write_table(shapes)
    before = content(manifest_of("hub", path="parquet"))
    shutil.copy("parquet/data/train-00000-of-00001.parquet", "parquet/data/train_extra-00000-of-00001.parquet")
    shutil.copytree("parquet/data", "parquet/cropped")
    with pytest.raises(UserError, match="choose a folder with `name`"):
        manifest_of("hub", path="parquet")
    with pytest.raises(UserError, match='"train_extra" may be its train or test split'):
        manifest_of("hub", path="parquet", name="data")
    assert content(manifest_of("hub", path="parquet", name="data", splits={"train_extra": None})) == before


def test_a_split_by_content_keeps_each_image_on_its_side_as_files_are_added():
    root = write_tree(*(f"{name}/{n:03d}.png" for name in CLASSES for n in range(200)))

    def test_ids(**settings):
        return set(manifest_of("folders", root=root, **settings).part("data", "test").ids)

    whole, drawn = test_ids(split_by="content"), test_ids()
    assert len(whole) == pytest.approx(120, abs=30)  # Three standard deviations.
    assert whole < test_ids(split_by="content", test_fraction=0.4)
    assert len(whole & test_ids(split_by="content", seed=1)) < len(whole) / 2
    for file in root.glob("*/*7.png"):
        file.unlink()
    assert test_ids(split_by="content") == {name for name in whole if not name.endswith("7.png")}
    assert not test_ids() <= drawn


@pytest.mark.parametrize("kind", ["folders", "table", "array", "corrupted"])
def test_an_image_that_changes_after_it_was_hashed_is_not_read(kind, shapes):
    root = write_shapes(Path("data").resolve(), domains=["day"], train=1, test=1)
    if kind == "array":
        np.save(root / "fog.npy", np.zeros((5, 8, 8, 3), np.uint8))
        np.save(root / "labels.npy", np.zeros(5, int))
        manifest = manifest_of("cifar_c", lambda _: manifest_of("lists", root=shapes), root=root, classes_from="s")
    elif kind == "table":
        write_table(root, paths_only=True)
        manifest = manifest_of("hub", path="parquet")
    else:
        manifest = manifest_of("folders", root=root, corruptions={"names": ["fog"]})
    images = manifest.part({"array": "fog_1", "corrupted": "day+synthetic_fog_3"}.get(kind, "day"), "test")
    assert images.open(0).mode == "RGB"
    if kind == "array":
        np.load(root / "fog.npy", mmap_mode="r+")[0] = 1
    picture(np.random.default_rng(9)).save(root / "day/test/blob/test_00.png")
    with pytest.raises(UserError, match=r"(\.png|/0) has changed since this run began"):
        unreadable_rows(images, "")
