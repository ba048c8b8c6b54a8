"""Taking the metadata out of an image file, for when Pillow refuses good pixels on its account."""

import struct
import zlib
from collections.abc import Iterator

_PNG = b"\x89PNG\r\n\x1a\n"
_TIFF_ORDERS = {b"II*\0": "<", b"MM\0*": ">"}
_TIFF_METADATA = {700, 33723, 34377, 34665, 34675, 34853}
"""XMP, IPTC, Photoshop, Exif, ICC and GPS."""


def without_metadata(content: bytes) -> bytes:
    """What decides the colours, the transparency or the way up is kept. Other formats come back as they are."""
    if content.startswith(_PNG):
        return _PNG + b"".join(_png_chunks(content))
    if content.startswith(b"\xff\xd8"):
        return content[:2] + b"".join(_jpeg_segments(content))
    if content[:4] in _TIFF_ORDERS:
        return _tiff(content, _TIFF_ORDERS[content[:4]])
    if content[4:8] == b"ftyp":  # AVIF: an item of an unknown type is passed over.
        return content.replace(b"Exif", b"skip", 1)
    return content


def _png_chunks(content: bytes) -> Iterator[bytes]:
    start = len(_PNG)
    while start < len(content):
        chunk = content[start : start + 12 + int.from_bytes(content[start : start + 4])]
        kind, is_intact = chunk[4:8], zlib.crc32(chunk[4:-4]) == int.from_bytes(chunk[-4:])
        if not kind[:1].islower() or kind == b"tRNS" or (kind == b"eXIf" and is_intact):
            yield chunk
        start += len(chunk)


def _jpeg_segments(content: bytes) -> Iterator[bytes]:
    start, scan, exif = 2, b"\xff\xda", b"\xff\xe1"
    while content[start : start + 1] == b"\xff" and content[start : start + 2] != scan:
        segment = content[start : start + 2 + int.from_bytes(content[start + 2 : start + 4])]
        marker, body = segment[:2], segment[4:]
        names_colours = body.startswith((b"JFIF", b"Adobe")) and len(body) >= 12
        if not b"\xff\xe0" <= marker <= b"\xff\xef" or marker == exif or names_colours:
            yield segment
        start += len(segment)
    yield content[start:]


def _tiff(content: bytes, order: str) -> bytes:
    """Everything in the file is found by its offset, so the tags are renumbered in place."""
    edited = bytearray(content)
    (directory,) = struct.unpack_from(f"{order}I", content, 4)
    (count,) = struct.unpack_from(f"{order}H", content, directory)
    for place in range(directory + 2, directory + 2 + 12 * count, 12):
        if struct.unpack_from(f"{order}H", content, place)[0] in _TIFF_METADATA:
            edited[place : place + 2] = b"\xfe\xfe"
    return bytes(edited)
