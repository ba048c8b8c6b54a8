"""The search for copies."""

import io
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageOps
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from sklearn.datasets import load_digits, load_sample_images

from anchorprobe_core.data.groups import lookalikes as search
from anchorprobe_core.data.groups.augmented import augmented_copies
from anchorprobe_core.data.groups.likeness import are_copies
from anchorprobe_core.data.groups.linking import components
from anchorprobe_core.data.groups.signatures import signatures_of
from anchorprobe_core.data.manifest import Images
from anchorprobe_core.data.pixels.corruptions import corrupt
from anchorprobe_core.storage.hashes import hash_array, hash_json
from tests.making import manifest_of, scene, write_shapes


def pictures(count):
    """Crops of photographs that do not overlap, and line drawings in one outline, in turn."""
    rng, photographs = np.random.default_rng(0), load_sample_images().images
    for n in range(count // 2):
        top, left = 170 + n // 8 % 3 * 80, n % 8 * 80
        yield Image.fromarray(photographs[0][top : top + 80, left : left + 80])
        sketch = Image.new("RGB", (160, 160), "white")
        ImageDraw.Draw(sketch).ellipse((10, 10, 150, 150), outline="black", width=2)
        ImageDraw.Draw(sketch).line(rng.integers(30, 130, 16).tolist(), "black", 2)
        yield sketch


def signed(own):
    hashes = [hash_json([row, hash_array(np.asarray(image))]) for row, image in enumerate(own)]
    images = Images.of(hashes, hashes, "x" * len(own), lambda row, *_: own[row].convert("RGB"), range(len(own)))
    return signatures_of(images, Path("memory"))


def pairs_in(own):
    return set(map(tuple, search.lookalikes(signed(own)["edges"]).tolist()))


def resaved(image, size):
    image.resize(size).save(file := io.BytesIO(), "JPEG", quality=60)
    return Image.open(file)


@pytest.mark.parametrize("turn", [None, *Image.Transpose])
def test_a_resized_copy_is_found_however_it_is_turned(turn):
    own = list(pictures(40))
    copies = [resaved(image if turn is None else image.transpose(turn), (57, 90)) for image in own[::3]]
    assert pairs_in(own + copies) == {(3 * n, 40 + n) for n in range(len(copies))}


def test_the_trees_find_what_comparing_all_pairs_finds(monkeypatch):
    rng = np.random.default_rng(0)
    own = [scene(rng) for _ in range(900)]
    own += [resaved(ImageOps.mirror(image), (48, 48)) for image in own[:100]]
    found = pairs_in(own)
    monkeypatch.setattr(search, "_LEAF", len(own))
    assert found == pairs_in(own) == {(n, 900 + n) for n in range(100)}


def test_digits_and_blank_pictures_stay_apart():
    digits = [Image.fromarray((15 * pixels).astype(np.uint8)) for pixels in load_digits().images]
    assert len(pairs_in(digits)) <= 1  # Two ones differ in a few pixels.
    assert not pairs_in([Image.new("RGB", (9, 9), colour) for colour in ("white", "red", "black")])


def test_frames_of_a_fixed_camera_stay_apart():
    rng, frames = np.random.default_rng(0), []
    for x, y in rng.permutation(np.indices((8, 8)).reshape(2, -1).T).tolist():
        frames.append(Image.fromarray(load_sample_images().images[0][:320, :320]))
        ImageDraw.Draw(frames[-1]).ellipse((40 * x, 40 * y, 40 * x + 25, 40 * y + 25), "white")
    assert pairs_in([*frames, resaved(frames[0], (300, 300))]) == {(0, 64)}


@pytest.mark.parametrize(
    ("names", "groups"),
    [
        ("a.jpg a_aug1.jpg a_aug_2.png b.jpg b-flipped.jpg aug_b.jpg c.jpg", [0, 0, 0, 1, 1, 1, 2]),
        (f"x_jpg.rf.{'0a' * 16}.jpg x_jpg.rf.{'1b' * 16}.jpg y_png.rf.{'2c' * 16}.jpg x.jpg", [0, 0, 1, 0]),
        ("a_aug1.jpg a_aug2.jpg b_aug1.jpg c_rot90.jpg c_rot90_flip.jpg", [0, 0, 1, 2, 2]),
        ("leaf_rot_1.jpg leaf_rot_2.jpg leaf_rot_3.jpg", [0, 1, 2]),
        ("p/1.jpg q/1.jpg q/1_aug.jpg august.jpg carrot.jpg car.jpg", [0, 1, 1, 2, 3, 4]),
    ],
)
def test_names_give_augmented_copies_away(names, groups):
    names = names.split()
    images = Images.of(names, list(map(hash_json, names)), "x" * len(names), None, names)
    found = np.arange(len(names))
    for first, second in augmented_copies({("d", "train"): images}):
        found[found == found[first]] = found[second]
    for first, second in combinations(range(len(names)), 2):
        assert (found[first] == found[second]) == (groups[first] == groups[second])


def test_an_image_is_decoded_once_whatever_its_name_and_a_lost_result_is_found_again(decoded, monkeypatch):
    root = write_shapes(Path("data"), train=3, test=2)

    def groups():
        return len(Images.join(list(manifest_of("folders", root=root).parts.values())).distinct_groups)

    assert groups() == len(decoded) == 30
    (moved := root / "day/test/ring/test_00.png").rename(moved := moved.with_stem("renamed"))
    ImageOps.flip(Image.open(moved)).save(root / "night/train/ring/new.png")
    assert groups() == 30 and decoded[30:] == ["night/train/ring/new.png"]
    with monkeypatch.context() as patch:
        patch.setattr("anchorprobe_core.data.groups.search.signatures_of", None)
        assert groups() == 30
    for file in Path("memory/hashes").glob("[cs]*/*"):
        file.write_bytes(file.read_bytes()[:-3])
    assert groups() == 30 and len(decoded) == 62


def decided(alter, seed=0):
    rng = np.random.default_rng(seed)
    classes = [(look, [scene(rng, look) for _ in range(8)]) for look in (scene(rng) for _ in range(8))]
    return are_copies([(signed(own), signed([alter(image, look) for image in own])) for look, own in classes])


@pytest.mark.parametrize("name", ["noise", "blur", "contrast", "brightness", "fog", "jpeg"])
def test_the_strongest_corruptions_are_known_for_copies(name):
    assert decided(lambda image, _: corrupt(image, name, 5, 0))


@pytest.mark.parametrize("alter", [ImageOps.invert, ImageOps.mirror, lambda image: image.rotate(90).resize((50, 40))])
def test_negatives_and_turned_pictures_are_known_for_copies(alter):
    assert decided(lambda image, _: alter(image))


def test_other_pictures_of_the_same_classes_are_not():
    rng = np.random.default_rng(99)
    assert not any(decided(lambda _, look: scene(rng, look), seed) for seed in range(10))


@pytest.mark.parametrize("count", [0, 200, 500, 1000, 5000])
def test_chains_of_pairs_are_joined_as_scipy_joins_them(count):
    pairs = np.random.default_rng(count).integers(1000, size=(count, 2))
    labels = connected_components(coo_array((np.ones(count), tuple(pairs.T)), (1000, 1000)), directed=False)[1]
    assert components(pairs, 1000).tolist() == np.unique(labels, return_index=True)[1][labels].tolist()
