"""Fetching and unpacking a data set's archives."""

import shutil
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pooch
import requests

from anchorprobe_core.errors import UserError, first_line
from anchorprobe_core.runtime.terminal import progress, say
from anchorprobe_core.storage.atomic import locked, write_file


def download(url: str, files: Mapping[str, str], root: Path, retries: int = 4) -> None:
    """Fetch `files` (path under `url` -> SHA-256) into `root`, unpacking the zips. What is done is kept."""
    work = root / ".download"
    fetcher = pooch.create(work, url.rstrip("/") + "/", registry=dict(files), retry_if_failed=retries)
    pooch.get_logger().setLevel("ERROR")
    with locked(work):
        for name, sha256 in files.items():
            target, done = root / Path(name).name, work / f"{sha256}.done"
            is_archive = target.suffix == ".zip"
            if done.exists() and (target.with_suffix("") if is_archive else target).exists():
                continue
            try:
                fetched = Path(fetcher.fetch(name, downloader=_stream))
            except requests.RequestException as error:
                raise UserError(f"cannot download {name}: {first_line(error)}") from error
            except ValueError as error:
                raise UserError(f"{name} does not match its SHA-256 checksum, and was discarded") from error
            if is_archive:
                _unpack(fetched, root)
                fetched.unlink()
            else:
                shutil.move(fetched, target)
            write_file(done, b"")
            say(f"fetched {name}")


def _stream(url: str, output: str, _: Any) -> None:
    with requests.get(url, stream=True, timeout=60) as response, open(output, "wb") as file:
        response.raise_for_status()
        with progress(url.rpartition("/")[2], int(response.headers.get("content-length", 0))) as advance:
            for block in response.iter_content(1 << 20):
                advance(file.write(block))


def _unpack(archive: Path, root: Path) -> None:
    with zipfile.ZipFile(archive) as zipped:
        members = zipped.infolist()
        for member in members:
            path = Path(member.filename.replace("\\", "/"))
            if path.is_absolute() or ".." in path.parts:
                raise UserError(f'{archive.name} points outside its folder: "{member.filename}"')
        with progress(f"unpack {archive.name}", len(members)) as advance:
            for member in members:
                zipped.extract(member, root)
                advance(1)
