import hashlib
import io
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from anchorprobe_core.data import domainnet_files
from anchorprobe_core.data.download import download
from anchorprobe_core.errors import UserError
from anchorprobe_core.storage.atomic import write_file

PIXELS = np.random.default_rng(0).bytes(300_000)


def zipped(name):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr(name, PIXELS)
    return file.getvalue()


@pytest.fixture
def server():
    """It sends at most the next of `cuts` bytes of each answer."""
    state = SimpleNamespace(files={}, requests=[], cuts=[], ranges=True)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked = int(self.headers.get("Range", "bytes=0-")[6:-1])
            state.requests.append((self.path, asked))
            start = asked if state.ranges else 0
            content = state.files[self.path[1:]][start:]
            self.send_response(200 if not start else 206 if content else 416)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content[: state.cuts.pop(0) if state.cuts else None])

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as http:
        threading.Thread(target=http.serve_forever, args=[0.01]).start()
        state.url = f"http://127.0.0.1:{http.server_port}"
        state.sums = lambda: {name: hashlib.sha256(content).hexdigest() for name, content in state.files.items()}
        yield state
        http.shutdown()


def test_a_dropped_connection_is_resumed_and_nothing_is_fetched_twice(server, cli, monkeypatch):
    server.files, server.cuts = {"a/real.zip": zipped("real/axe/1.jpg"), "txt/real_test.txt": b"list"}, [65536] * 2
    monkeypatch.setitem(domainnet_files.FILES, "real", server.sums())
    for _ in range(2):
        shown = cli("data", "download", "domainnet", "--domains", "real", "--url", server.url).out
    assert "non-commercial" in shown
    assert server.requests == [*(("/a/real.zip", start) for start in (0, 65536, 131072)), ("/txt/real_test.txt", 0)]
    assert Path("data/domainnet/real/axe/1.jpg").read_bytes() == PIXELS
    assert Path("data/domainnet/real_test.txt").read_text() == "list"


@pytest.mark.parametrize("ranges", [True, False])
def test_the_next_command_goes_on_where_the_last_gave_up(server, ranges):
    server.files, server.cuts = {"real.zip": zipped("real/axe/1.jpg")}, [65536, 0]
    with pytest.raises(UserError, match="goes on from the 65,536 bytes"):
        download(server.url, server.sums(), Path("data"), retries=0)
    server.ranges = ranges
    download(server.url, server.sums(), Path("data"), retries=0)
    assert server.requests[2:] == [("/real.zip", 65536)]
    assert Path("data/real/axe/1.jpg").read_bytes() == PIXELS


def test_a_server_that_starts_over_and_drops_each_time_is_given_up(server):
    server.files, server.cuts, server.ranges = {"real.zip": zipped("real/axe/1.jpg")}, [65536] * 9, False
    with pytest.raises(UserError, match="cannot download"):
        download(server.url, server.sums(), Path("data"), retries=0)
    assert len(server.requests) == 2


def test_after_a_kill_in_unpacking_nothing_is_fetched_and_no_file_is_overwritten(server):
    server.files = {"real.zip": zipped("real/axe/1.jpg"), "real_test.txt": b"list"}
    mine = {"real/axe/1.jpg": b"retouched", "real_test.txt": b"my own list"}
    for name, content in (mine | {".download/real.zip": server.files["real.zip"]}).items():
        write_file(Path("data", name), content)
    download(server.url, server.sums(), Path("data"))
    assert server.requests[0] == ("/real.zip", len(server.files["real.zip"]))
    assert {name: Path("data/.download/replaced-1", name).read_bytes() for name in mine} == mine
    assert Path("data/real/axe/1.jpg").read_bytes() == PIXELS


def test_a_wrong_checksum_keeps_nothing(server):
    server.files = {"real.zip": zipped("real/axe/1.jpg")}
    with pytest.raises(UserError, match="checksum"):
        download(server.url, {"real.zip": "0" * 64}, Path("data"), retries=0)
    assert not list(Path("data").rglob("real*"))


@pytest.mark.parametrize("name", ["../escaped.txt", "real/..\\..\\escaped.txt"])
def test_an_archive_may_not_point_outside_its_folder(server, name):
    server.files = {"real.zip": zipped(name)}
    with pytest.raises(UserError, match="outside its folder"):
        download(server.url, server.sums(), Path("data"))
    assert not list(Path().rglob("*escaped.txt"))
