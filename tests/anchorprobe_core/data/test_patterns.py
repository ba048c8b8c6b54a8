"""Trees in any shape, and the advice for those that cannot be told."""

import numpy as np
import pytest
from pydantic import ValidationError

from anchorprobe_core.errors import UserError
from tests import layouts
from tests.layouts import advised, samples
from tests.making import manifest_of, mentions, write_tree


def found_in(manifest):
    return {
        path: (domain, name)
        for (domain, _), images in manifest.parts.items()
        for path, name in zip(images.ids, images.classes, strict=True)
    }


@pytest.mark.parametrize(
    ("pattern", "path", "meaning"),
    [
        ("{domain}/images/{class}", "dslr/Images/mug/old/1.png", ("dslr", "mug")),
        ("./{domain}\\images\\{class}/", "dslr/images/mug/1.png", ("dslr", "mug")),
        ("{class}/*/{domain}", "mug/2024/dslr/1.png", ("dslr", "mug")),
        ("{class}/*", "mug/1.png", ("data", "mug")),
        ("images/{class}_*.jpg", "images/great_dane_12.JPG", ("data", "great_dane")),
        ("*_{class}.*", "12_great_dane.png", ("data", "great_dane")),
        ("{domain}_{split}/{class}", "art_painting_train/dog/1.png", ("art_painting", "dog")),
        ("c++ (v2)/{class}", "c++ (v2)/dog/1.png", ("data", "dog")),
    ],
)
def test_a_pattern_names_the_parts_of_a_path(pattern, path, meaning):
    assert found_in(manifest_of("folders", root=write_tree(path), pattern=pattern)) == {path: meaning}


def test_images_that_do_not_fit_are_counted_and_never_become_classes():
    root = write_tree("a/images/mug/1.png", "a/images/stray.png", "a/thumbs/mug/1.png")
    manifest = manifest_of("folders", root=root, pattern="{domain}/images/{class}")
    assert list(found_in(manifest)) == ["a/images/mug/1.png"]
    assert mentions(manifest.notes, "2 images do not fit", "stray.png")


def test_a_name_that_fits_in_two_ways_is_pointed_out():
    root = write_tree("dog_1.png", "cat_1.png")
    assert manifest_of("folders", root=root, pattern="{class}_*.png").notes == []
    write_tree("dog_056_1.png")
    assert mentions(manifest_of("folders", root=root, pattern="{class}_*.png").notes, '"dog_056" and not "dog"')


def test_a_pattern_for_files_without_a_suffix_is_put_right():
    with pytest.raises(UserError) as error:
        manifest_of("folders", root=write_tree("cat_1.jpg", "dog_1.jpg"), pattern="{class}_*")
    assert list(manifest_of("folders", root="tree", **advised(error.value)[0]).class_ids) == ["cat", "dog"]


def test_corruptions_under_a_further_level_are_known_as_copies():
    root = write_tree(*(f"{kind}/2/cat/{n}.png" for kind in ("weather/fog", "blur/zoom") for n in range(2)))
    manifest = manifest_of("folders", root=root, pattern="*/{corruption}/{severity}/{class}")
    assert manifest.severities == {"zoom_2": 2, "fog_2": 2}
    fog, zoom = (manifest.part(domain, "test").origins for domain in ("fog_2", "zoom_2"))
    assert np.array_equal(fog, zoom)
    assert fog[0] != fog[1]


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        ("{domain}/{classes}", 'did you mean "class"'),
        ("{class}/{class}", "twice"),
        ("{class", "no partner"),
        ("**/{class}", "some text must come between"),
        ("*a*a*a*a/{class}", "3 stars at most"),
        ("{severity}/{class}", "go together"),
        ("{class}/{corruption}/{severity}", "folders above"),
        ({"class": None}, "put it in quotes"),
    ],
)
def test_a_bad_pattern_is_refused_with_its_cause(pattern, message):
    with pytest.raises(ValidationError, match=message):
        manifest_of("folders", root=".", pattern=pattern)


@pytest.mark.parametrize(
    ("folders", "settings"),
    [
        (["{c}", "dog/old"], {}),
        (["", "{c}"], {}),
        (["", "{c}"], {"layout": "class"}),
        (["{c}/{s}"], {}),
        (["{s}/{c}", "extra/{c}"], {}),
        (["{s}/{c}", "extra/{c}"], {"layout": "split/class"}),
        (["cat/indoor", "dog/outdoor"], {}),
        (["{d}/pictures/{c}"], {}),
        (["{d}/{s}/{c}", "{d}/crossval/{c}", "{d}/full/{c}"], {}),
        (["{d}/{s}/{c}", "{d}/crossval/{c}", "{d}/full/{c}"], {"splits": {"crossval": "train"}}),
        (["{d}/{d}2/{d}3/{c}"], {}),
        (['a "b" {{c}}/{c}/x'], {}),
        (["{d}/{c}"], {"pattern": "{domain}/images/{class}"}),
    ],
)
def test_every_setting_that_an_error_suggests_loads_the_tree(folders, settings):
    paths = {f.format(d=d, s=s, c=c) for f in folders for d in "xy" for s in ("train", "test") for c in ("cat", "dog")}
    root = write_tree(*(f"{path or '.'}/{n}.png" for path in paths for n in range(2)))
    with pytest.raises(UserError) as error:
        manifest_of("folders", root=root, **settings)
    assert advised(error.value)
    settings = settings | ({"layout": None} if "without `layout`" in str(error.value) else {})
    for advice in advised(error.value):
        assert manifest_of("folders", root=root, **settings | advice).class_ids
    assert len(manifest_of("folders", root=root, **settings | advised(error.value)[0]).class_ids) == 2


@pytest.mark.parametrize(
    ("write", "given"),
    [
        (layouts.folders, {"kind": "hub", "path": "data"}),
        (layouts.folders, {"kind": "table", "path": "data"}),
        (layouts.folders, {"kind": "lists", "root": "data"}),
        (layouts.metadata, {"kind": "hub", "path": "data"}),
        (layouts.table, {"kind": "table", "path": "data"}),
        (layouts.table, {"kind": "hub", "path": "data/labels.csv"}),
        (layouts.parquet_table, {"kind": "hub", "path": "data/labels.parquet"}),
        (layouts.parquet, {"kind": "table", "path": "data"}),
        (layouts.parquet, {"kind": "folders", "root": "data"}),
        (layouts.parquet, {"kind": "lists", "root": "data"}),
        (layouts.shards, {"kind": "folders", "root": "data"}),
        (layouts.shards, {"kind": "table", "path": "data"}),
    ],
)
def test_the_kind_that_an_error_suggests_loads_the_data(write, given):
    write(samples(each=2))
    with pytest.raises(UserError) as error:
        manifest_of(**given)
    (advice,) = advised(error.value)
    manifest = manifest_of(**advice if len(advice) > 1 else given | advice)
    assert (len(manifest.class_ids), len(manifest.part("data", "test"))) == (3, 6)
