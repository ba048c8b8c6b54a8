import hashlib
import io
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest

from anchorprobe_core.data import domainnet_files
from anchorprobe_core.data.download import download
from anchorprobe_core.errors import UserError


def zipped(name):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr(name, "pixels" * 100)
    return file.getvalue()


@pytest.fixture
def server():
    state = SimpleNamespace(files={}, requests=[], drops=0)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            state.requests.append(self.path)
            content = state.files[self.path[1:]]
            self.send_response(200)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content[:20] if len(state.requests) <= state.drops else content)

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as http:
        threading.Thread(target=http.serve_forever, args=[0.01]).start()
        state.url = f"http://127.0.0.1:{http.server_port}"
        state.sums = lambda: {name: hashlib.sha256(content).hexdigest() for name, content in state.files.items()}
        yield state
        http.shutdown()


def test_a_dropped_connection_is_retried_and_nothing_is_fetched_twice(server, cli, monkeypatch):
    server.files, server.drops = {"a/real.zip": zipped("real/axe/1.jpg"), "txt/real_test.txt": b"list"}, 1
    monkeypatch.setitem(domainnet_files.FILES, "real", server.sums())
    for _ in range(2):
        shown = cli("data", "download", "domainnet", "--domains", "real", "--url", server.url).out
    assert "non-commercial" in shown
    assert server.requests == ["/a/real.zip", "/a/real.zip", "/txt/real_test.txt"]
    assert Path("data/domainnet/real/axe/1.jpg").read_text() == "pixels" * 100
    assert Path("data/domainnet/real_test.txt").read_text() == "list"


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
