import io
import shutil
import struct
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from PIL import Image

from anchorprobe_core.backbones.build import Normalise
from anchorprobe_core.data.manifest import Images
from anchorprobe_core.data.pixels import preprocessing
from anchorprobe_core.data.pixels.corruptions import corrupt
from anchorprobe_core.data.pixels.decoding import decode
from anchorprobe_core.data.pixels.preprocessing import Preprocessing
from anchorprobe_core.data.settings import CorruptionSettings
from anchorprobe_core.errors import UserError
from tests.anchorprobe_core.data.test_metadata import chunk
from tests.making import manifest_of, picture, results, write_checkpoint, write_config, write_shapes, write_tree

pytestmark = pytest.mark.usefixtures("blank_figures")

GREY = np.array([[0, 64, 128], [192, 255, 32]], np.uint8)


def round_trip(image, kind, **options):
    image.save(file := io.BytesIO(), kind, **options)
    return np.asarray(decode(file.getvalue()))


def turned(image):
    """The picture lying on its side, and the EXIF tag that stands it up."""
    exif = Image.Exif()
    exif[0x0112] = 6
    return image.transpose(Image.Transpose.ROTATE_90), exif


@pytest.mark.parametrize(("mode", "kind"), [("L", "PNG"), ("P", "GIF"), ("CMYK", "TIFF"), ("LA", "PNG"), ("L", "BMP")])
def test_every_mode_gives_the_same_pixels(mode, kind):
    assert np.array_equal(round_trip(Image.fromarray(GREY).convert(mode), kind), np.dstack([GREY] * 3))


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "PPM"])
def test_sixteen_bits_are_scaled_not_clipped(kind):
    assert np.array_equal(round_trip(Image.fromarray(GREY.astype(np.uint16) * 257), kind)[..., 0], GREY)


def test_black_strokes_on_a_transparent_ground_come_out_on_white():
    strokes = Image.fromarray(np.dstack([GREY * 0] * 3 + [GREY]))
    assert np.array_equal(round_trip(strokes, "PNG")[..., 0], 255 - GREY)
    assert round_trip(Image.fromarray(GREY).convert("P"), "PNG", transparency=0)[0, 0].tolist() == [255] * 3


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [9000, 10_000, 50_000])
@pytest.mark.parametrize("name", ["scan.png", "scan"])
def test_an_oversized_image_is_named_from_its_header_or_skipped(side, name):
    root = write_tree("a/0.png", "b/0.png")
    png = (root / "a/0.png").read_bytes()
    (root / "a" / name).write_bytes(png[:8] + chunk(b"IHDR", struct.pack(">II", side, side) + png[24:29]) + png[33:])
    images = Images.join(list(manifest_of("folders", root=root).parts.values()))
    with pytest.raises(UserError, match=f"a/{name}: .*over the limit of 80,000,000 pixels"):
        images.open(images.ids.tolist().index(f"a/{name}"))
    assert manifest_of("folders", root=root, on_unreadable="skip").skipped == [str((root / "a" / name).resolve())]


@pytest.mark.parametrize("size", [(2, 300), (301, 3)])
def test_a_strip_is_enlarged_only_where_it_is_kept(size, monkeypatch):
    strip = picture(np.random.default_rng(0), side=301).crop((0, 0, *size))
    resize, asked = Image.Image.resize, []
    whole = np.asarray(Preprocessing(image_size=24).resize(strip), int)
    monkeypatch.setattr(preprocessing, "MAX_PIXELS", 10_000)
    monkeypatch.setattr(Image.Image, "resize", lambda *given: asked.append(given[1]) or resize(*given))
    assert np.abs(np.asarray(Preprocessing(image_size=24).resize(strip)) - whole).max() <= 1
    assert asked == [(24, 24)]


@pytest.mark.parametrize("crop_mode", ["center", "squash"])
@pytest.mark.parametrize("size", [(50, 37), (33, 91), (20, 20)])
def test_preprocessing_matches_timm(size, crop_mode):
    image = picture(np.random.default_rng(0), side=100).crop((0, 0, *size))
    ours = Preprocessing(image_size=24, crop_pct=0.9, crop_mode=crop_mode)
    theirs = timm.data.create_transform(24, interpolation="bicubic", crop_pct=0.9, crop_mode=crop_mode)
    torch.testing.assert_close(Normalise(ours)(torch.tensor(np.array(ours.resize(image)))[None])[0], theirs(image))


@pytest.mark.parametrize("name", CorruptionSettings().names)
def test_corruptions_are_repeatable_and_grow_with_severity(name):
    image = picture(np.random.default_rng(0)).resize((64, 64))
    damage = [np.abs(np.asarray(corrupt(image, name, s, 0), int) - np.asarray(image)).mean() for s in (1, 3, 5)]
    assert 0 < damage[0] < damage[1] < damage[2]
    assert corrupt(image, name, 3, 0).tobytes() == corrupt(image, name, 3, 0).tobytes()


def test_a_messy_copy_gives_the_same_results(shapes, cli):
    shutil.copytree(shapes, "messy")
    for index, file in enumerate(sorted(Path("messy").rglob("*.png"))):
        image = Image.open(file).copy()
        file.unlink()
        lying, exif = turned(image)
        match index % 6:
            case 0:
                image.save(file.with_suffix(".BMP"))
            case 1:
                image.convert("RGBA").save(file.with_suffix(".jpg"), "PNG")
            case 2:
                image.save(file.with_suffix(".webp"), lossless=True)
            case 3:
                lying.save(file.with_stem(file.stem + " é"), exif=exif)
            case 4:
                image.save(file.with_suffix(""), "TIFF")
            case 5:
                file.symlink_to(shapes / file.relative_to("messy"))
    for litter in (".DS_Store", "._test_00.png", "Thumbs.db", "__MACOSX/a.png", ".ipynb_checkpoints/a.png"):
        for folder in ("messy", "messy/day/train/blob"):
            Path(folder, litter).parent.mkdir(exist_ok=True)
            Path(folder, litter).write_bytes(b"litter")
    found = []
    for root in (shapes, "messy"):
        source = {"kind": "folders", "corruptions": {"names": ["noise"]}, "draw_by": "order"}  # The bytes differ.
        cli("run", write_config(root, datasets={"shapes": source}))
        found.append([{key: row[key] for key in row if key not in ("head", "predictions")} for row in results()])
    assert found[0] == found[1]


def test_an_unreadable_image_stops_the_run_or_is_skipped_for_every_model(cli):
    root = write_shapes(Path("data"))
    broken = root / "night/test/ring/test_02.png"
    picture(np.random.default_rng(0), side=64).save(broken, "JPEG")
    broken.write_bytes(broken.read_bytes()[:-400])
    write_checkpoint("a"), write_checkpoint("b", anchored=False)
    config = write_config(root, models={"a": {"weights": "a"}, "b": {"weights": "b"}})
    assert str(broken) in cli("run", config, "features.workers=1", status=2).err
    assert str(broken) in cli("check", config, "--decode", status=2).err
    cli("run", config, "datasets.shapes.on_unreadable=skip")
    assert {(row["target"], row["n"]) for row in results()} == {("day", "18"), ("night", "17")}
    assert "1 unreadable images were skipped" in Path("out/report.html").read_text()
