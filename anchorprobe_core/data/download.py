"""Fetching and unpacking a dataset's archives."""

import hashlib
import itertools
import time
import zipfile
from collections.abc import Mapping
from http import HTTPStatus
from pathlib import Path

import requests

from anchorprobe_core.errors import UserError, first_line
from anchorprobe_core.runtime.locks import locked
from anchorprobe_core.runtime.terminal import progress, say
from anchorprobe_core.storage.atomic import write_file


def download(url: str, files: Mapping[str, str], root: Path, retries: int = 4) -> None:
    """Fetch `files` (path under `url` -> SHA-256) into `root`, unpacking the zips. Every byte that came is kept."""
    work = root / ".download"
    with locked(work):
        for name, sha256 in files.items():
            target, fetched, done = root / Path(name).name, work / name, work / f"{sha256}.done"
            is_archive = target.suffix == ".zip"
            if done.exists() and (target.with_suffix("") if is_archive else target).exists():
                continue
            _fetch(f"{url.rstrip('/')}/{name}", fetched, sha256, retries)
            if is_archive:
                _unpack(fetched, root)
            else:
                _place(fetched.read_bytes(), Path(target.name), root)
            write_file(done, b"")
            fetched.unlink()
            say(f"fetched {name}")


def _fetch(url: str, file: Path, sha256: str, retries: int) -> None:
    """A try that brings the file further than it has been does not count against `retries`."""
    file.parent.mkdir(parents=True, exist_ok=True)
    file.touch()
    failures, furthest = 0, file.stat().st_size
    while True:
        try:
            _continue(url, file)
            break
        except requests.RequestException as error:
            size = file.stat().st_size
            failures, furthest = (0, size) if size > furthest else (failures + 1, furthest)
            if failures > retries:
                kept = f"; the same command goes on from the {size:,} bytes that came" if size else ""
                raise UserError(f"cannot download {file.name}: {first_line(error)}{kept}") from error
            time.sleep(failures)
    with file.open("rb") as content:
        found = hashlib.file_digest(content, "sha256").hexdigest()
    if found != sha256:
        file.unlink()
        raise UserError(f"{file.name} does not match its SHA-256 checksum, and was discarded")


def _continue(url: str, file: Path) -> None:
    start = file.stat().st_size
    # A range counts the bytes as they are sent, so they must not be compressed on the way.
    headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={start}-"} if start else {})
    with requests.get(url, headers=headers, stream=True, timeout=60) as response:
        if response.status_code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            return  # Nothing is left.
        response.raise_for_status()
        if start and response.status_code != HTTPStatus.PARTIAL_CONTENT:
            say(f"the server cannot resume {file.name}, so it starts again")
            start = 0
        elif start:
            say(f"resuming {file.name} after {start:,} bytes")
        total = start + int(response.headers.get("content-length", 0))
        with file.open("ab" if start else "wb") as output, progress(file.name, total, start) as advance:
            for block in response.iter_content(1 << 16):
                advance(output.write(block))


def _unpack(archive: Path, root: Path) -> None:
    with zipfile.ZipFile(archive) as zipped:
        paths = {member: Path(member.filename.replace("\\", "/")) for member in zipped.infolist()}
        for member, path in paths.items():
            if path.is_absolute() or ".." in path.parts:
                raise UserError(f'{archive.name} points outside its folder: "{member.filename}"')
        with progress(f"unpack {archive.name}", len(paths)) as advance:
            for member, path in paths.items():
                if not member.is_dir():
                    _place(zipped.read(member), path, root)
                advance(1)


def _place(content: bytes, path: Path, root: Path) -> None:
    """Write `path` under `root`. A different file that is there may be the user's, and is moved aside."""
    target = root / path
    if target.exists():
        if target.read_bytes() == content:
            return
        places = (root / ".download" / f"replaced-{number}" / path for number in itertools.count(1))
        aside = next(place for place in places if not place.exists())
        aside.parent.mkdir(parents=True, exist_ok=True)
        target.rename(aside)
        say(f"moved {target}, which differs from the download, to {aside}")
    target.parent.mkdir(parents=True, exist_ok=True)
    target.write_bytes(content)
