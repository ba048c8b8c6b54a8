"""Good pixels load whatever the metadata around them, and bad pixels still do not."""

import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps

from anchorprobe_core.data.pixels.decoding import decode
from tests.making import manifest_of, picture, write_tree

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:PIL")
PICTURE = picture(np.random.default_rng(0), side=24).crop((0, 0, 24, 16))


def saved(kind, image=PICTURE, **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def exif(*entries):
    """Each entry is a tag, its type, its count and its value."""
    table = b"".join(struct.pack("<HHI4s", *entry) for entry in entries)
    return b"Exif\0\0II*\0\x08\0\0\0" + struct.pack("<H", len(entries)) + table + bytes(4)


def chunk(kind, body):
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))


def with_segment(jpeg, marker, body):
    return jpeg[:2] + bytes([0xFF, marker]) + struct.pack(">H", len(body) + 2) + body + jpeg[2:]


def turned_by(orientation, *others):
    return exif((274, 3, 1, bytes([orientation])), *others)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF"])
def test_every_orientation_comes_out_as_in_pillow(kind):
    for orientation in range(1, 9):
        content = saved(kind, exif=turned_by(orientation))
        assert np.array_equal(decode(content), ImageOps.exif_transpose(Image.open(io.BytesIO(content))))


@pytest.mark.parametrize(
    ("marker", "body"),
    [
        (0xE0, b"JFIF\0"),
        (0xE1, b"http://ns.adobe.com/xap/1.0/\0<x>caf\xa8</x>"),
        (0xE2, b"ICC_PROFILE\0"),
        (0xE2, b"MPF\0II*"),
        (0xED, b"Photoshop 3.0\x008BIM\x03\xed"),
        (0xEE, b"Adobe"),
    ],
)
def test_a_jpeg_with_a_broken_segment_keeps_its_colours_and_its_way_up(marker, body):
    for image in (PICTURE, PICTURE.convert("CMYK")):
        clean = saved("JPEG", image, exif=turned_by(6))
        assert np.array_equal(decode(with_segment(clean, marker, body)), decode(clean))


def test_a_malformed_tag_does_not_cost_the_orientation():
    content = with_segment(saved("JPEG", dpi=(72, 72)), 0xE1, turned_by(3, (282, 2, 3, b"72")))
    assert np.array_equal(decode(content), np.asarray(decode(saved("JPEG")))[::-1, ::-1])


BROKEN_CHUNKS = {
    "checksum": chunk(b"tEXt", b"a\0b")[:-4] + bytes(4),
    "long text": chunk(b"zTXt", b"a\0\0" + zlib.compress(bytes(3 << 20))),
    "compression": chunk(b"iCCP", b"a\0\x07"),
    **{kind: chunk(kind.encode(), b"") for kind in ("pHYs", "gAMA", "cHRM", "sRGB", "acTL")},
}


@pytest.mark.parametrize("name", BROKEN_CHUNKS)
def test_a_png_with_a_broken_chunk_keeps_its_transparency_and_its_way_up(name):
    clean = saved("PNG", PICTURE.quantize(4), transparency=0, exif=turned_by(6))
    for place in (33, -12):
        assert np.array_equal(decode(clean[:place] + BROKEN_CHUNKS[name] + clean[place:]), decode(clean))


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "AVIF"])
def test_exif_that_is_no_tiff_is_passed_over(kind):
    block = exif((271, 2, 4, b"abc"))
    content = saved(kind, exif=block)
    assert block[6:] in content
    broken = content.replace(block[6:], block[6:].replace(b"II*", b"IU*"))
    if kind == "PNG":
        broken = content.replace(chunk(b"eXIf", block[6:]), chunk(b"eXIf", b"IU*" + block[9:]))
    assert np.array_equal(decode(broken), decode(saved(kind)))


def test_a_tiff_whose_exif_lies_outside_the_file_loads():
    content = saved("TIFF", tiffinfo={34665: {36867: "2020"}})
    place = content.index(struct.pack("<HHI", 34665, 4, 1))
    broken = content[:place] + struct.pack("<HHIi", 34665, 9, 1, -9) + content[place + 12 :]
    assert np.array_equal(decode(broken), PICTURE)


def test_an_image_without_a_suffix_is_found_under_bad_metadata():
    root = write_tree("a/0.png", "b/0.png")
    (root / "a/odd").write_bytes(saved("PNG")[:33] + BROKEN_CHUNKS["pHYs"] + saved("PNG")[33:])
    assert sum(map(len, manifest_of("folders", root=root).parts.values())) == 3


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF"])
def test_cut_pixels_are_still_refused(kind):
    with pytest.raises((OSError, ValueError, SyntaxError)):
        decode(saved(kind)[:-60])
