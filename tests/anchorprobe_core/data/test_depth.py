"""Images of more than 8 bits."""

import io
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import anchorprobe
from anchorprobe_core.data.pixels.decoding import decode
from anchorprobe_core.data.pixels.depth import PixelRange
from tests.anchorprobe_core.data.test_metadata import chunk
from tests.layouts import put
from tests.making import findings_on, floor, largest_gap, manifest_of, mentions, trained_weights, write_checkpoint

pytestmark = pytest.mark.usefixtures("blank_figures")
FORMS = {
    "12 bits": lambda x: np.rint(x * (4095 / 255)).astype(np.uint16),
    "8 in 16": lambda x: x.astype(np.uint16),
    "16 bits": lambda x: x.astype(np.uint16) * 257,
    "floats to 1": lambda x: x.astype(np.float32) / 255,
    "floats to 255": lambda x: x.astype(np.float32),
}


def write(root, form=np.asarray, seed=0, each=8):
    """Grey pictures whose class is their brightness, which scaling each by itself would lose."""
    rng = np.random.default_rng(seed)
    for split in ("train", "test"):
        for label in range(3):
            (folder := Path(root, "day", split, str(label))).mkdir(parents=True, exist_ok=True)
            for number in range(each):
                pixels = (rng.integers(0, 216, (16, 16)) + 20 * label).astype(np.uint8)
                Image.fromarray(form(pixels)).save(folder / f"{seed}-{number}.tif")
    return {"kind": "folders", "root": root, "draw_by": "order"}


def scores(data, evaluation=(), others=(), **changes):
    found = findings_on(
        "", evaluation, datasets={"shapes": data, **dict(others)}, **{"models": {"m": floor(4)}} | changes
    )
    return [cell["nll"] for cell in found["cells"]], found


@pytest.mark.parametrize("form", FORMS)
def test_the_same_pictures_score_the_same_at_any_depth(form):
    fog = {"corruptions": {"names": ["fog"]}}
    expected, _ = scores(write("plain") | fog, output="plain-out")
    found, findings = scores(write("deep", FORMS[form]) | fog)
    assert found == pytest.approx(expected, abs=1e-6)
    assert mentions(findings["choices"], "is taken for black to white, from 24 train images")


def test_a_model_is_trained_to_the_same_weights_at_any_depth():
    for name, form in (("plain", np.asarray), ("deep", FORMS["12 bits"])):
        models = {"m": {"pretrain": {"anchoring": {"bank_size": 24}}}}
        scores(write(name, form), output=f"{name}-out", models=models)
    assert largest_gap(trained_weights("plain-out"), trained_weights("deep-out")) == 0


@pytest.mark.parametrize(
    ("form", "expected"),
    [
        (FORMS["12 bits"], (0, 4095)),
        (lambda x: 7450 + x.astype(np.uint16) // 5, (7440, 7504)),
        (lambda x: x.astype(np.int32) * 8 - 1000, (-1024, 1536)),
        (lambda x: x.astype(np.float32) / 127.5 - 1, (-1, 1)),
    ],
    ids=["12 bits", "thermal", "signed", "floats"],
)
def test_the_range_is_steady_against_hot_pixels_odd_images_and_test_images(form, expected):
    def spotted(pixels):
        values = form(pixels)
        values[0, :2] = 0, 65535
        return values

    write("data", form)
    assert manifest_of("folders", root="data").pixel_range == expected
    write("data", spotted, seed=1, each=3)
    for place in ("train/0/white", *(f"test/0/{number}" for number in range(30))):
        Image.fromarray(np.full((16, 16), 65535 - len(place), np.uint16)).save(f"data/day/{place}.tif")
    assert manifest_of("folders", root="data").pixel_range == expected


@pytest.mark.parametrize(("kind", "gap"), [(np.uint16, 0), (np.float32, -3.4e38), (np.float32, np.nan)])
def test_a_border_of_no_data_has_no_say_in_the_range(kind, gap):
    write("data", lambda x: np.pad(7450 + x // 5.0, 2, constant_values=gap).astype(kind))
    assert manifest_of("folders", root="data").pixel_range == (7440, 7504)


def test_other_targets_and_the_export_are_read_with_the_heads_range(cli):
    """The target is darker. By a range of its own, it would look like the source."""
    write_checkpoint("model", anchored=False)
    shift, models = {"target_datasets": ["dim"]}, {"m": {"weights": "model"}}
    expected, _ = scores(write("a"), shift, {"dim": write("b", lambda x: x // 4, 1)}, output="plain", models=models)
    dim = write("d", lambda x: FORMS["12 bits"](x // 4), 1)
    found, findings = scores(write("c", FORMS["12 bits"]), shift, {"dim": dim}, models=models)
    assert found == pytest.approx(expected, abs=1e-6)
    assert mentions(findings["choices"], '"dim" are read with the heads\' pixel_range, 0 to 4095')
    cli("export", "study.yaml", "--model=m", "--to=exported")
    predict, name = anchorprobe.load("exported").predict, "day/test/1/1-0.tif"
    same = [f"b/{name}", f"d/{name}", Image.open(f"d/{name}"), np.asarray(Image.open(f"d/{name}"))]
    assert np.ptp([one.confidence for one in predict(same)]) < 1e-6
    with pytest.raises(anchorprobe.UserError, match="no agreed range"):
        predict(np.zeros((16, 16)))


def test_the_config_sets_the_range():
    expected, _ = scores(write("plain", lambda x: np.rint(x / 3).astype(np.uint8)), output="plain-out")
    assert scores(write("deep", FORMS["8 in 16"]) | {"pixel_range": [0, 765]})[0] == pytest.approx(expected, abs=1e-6)
    with pytest.raises(anchorprobe.UserError, match="a lower and a higher number"):
        scores(write("deep") | {"pixel_range": [9, 0]})


def test_a_stray_image_is_shown_as_a_viewer_does_unless_that_is_black():
    data, bright = write("data"), np.linspace(50_000, 60_000, 256).reshape(16, 16).astype(np.uint16)
    Image.fromarray(bright).save("data/day/train/0/odd.png")
    assert manifest_of(**data).pixel_range == (0, 65535)
    Image.fromarray(bright // 50).save("dark.png")
    with pytest.raises(ValueError, match="more than 8 bits, with values from 1002 to 1197"):
        decode(Path("dark.png").read_bytes())


def test_two_targets_with_other_ranges_cannot_share_a_head_of_8_bits():
    others = {"a": write("a", FORMS["12 bits"], 1), "b": write("b", FORMS["16 bits"], 2)}
    with pytest.raises(anchorprobe.UserError, match="give each an evaluation of its own"):
        scores(write("plain"), {"target_datasets": ["a", "b"]}, others)


def colour_png(values):
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in values)
    header = struct.pack(">IIBBBBB", *values.shape[1::-1], 16, 2, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")


def colour_tiff(values, order="<", is_packed=False):
    data = values.astype(f"{order}u2").tobytes()
    data = zlib.compress(data) if is_packed else data
    tags = {256: values.shape[1], 257: len(values), 258: 16, 259: 8 if is_packed else 1, 262: 2, 273: 8, 277: 3}
    tags |= {278: len(values), 279: len(data)}
    entries = b"".join(struct.pack(f"{order}HHIHH", tag, 3, 1, value, 0) for tag, value in tags.items())
    start = (b"II*\0" if order == "<" else b"MM\0*") + struct.pack(f"{order}I", 8 + len(data))
    return start + data + struct.pack(f"{order}H", len(tags)) + entries + bytes(4)


@pytest.mark.parametrize(
    "encode",
    [colour_png, colour_tiff, lambda x: colour_tiff(x, ">"), lambda x: colour_tiff(x, is_packed=True)],
    ids=["png", "tiff", "big-endian", "deflated"],
)
def test_colour_keeps_its_low_bits(encode):
    pixels = np.random.default_rng(0).integers(0, 256, (9, 7, 3))
    content = encode(FORMS["12 bits"](pixels))
    assert np.array_equal(decode(content, PixelRange(0, 4095).scaled), pixels)
    put("data/train/a/0.png", content)
    assert manifest_of("folders", root="data", layout="split/class").pixel_range == (0, 4095)
    assert np.array_equal(decode(full := encode(FORMS["16 bits"](pixels))), Image.open(io.BytesIO(full)))
