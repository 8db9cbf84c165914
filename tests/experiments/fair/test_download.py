import hashlib
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from evenhand.errors import InputError
from evenhand.experiments.reproductions.fair import corpora


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """A local server of two small files, whose checksums take the place of the real ones."""
    served, asked = tmp_path / "served", []
    served.mkdir()
    for name in corpora.MOVIELENS_SHA256:
        (served / name).write_text(name)
        monkeypatch.setitem(corpora.MOVIELENS_SHA256, name, hashlib.sha256(name.encode()).hexdigest())

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            asked.append(self.path)

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), partial(Handler, directory=served)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", served, asked
        server.shutdown()


def test_files_are_fetched_once(mirror, tmp_path):
    url, _, asked = mirror
    for _ in range(2):
        folder = corpora.locate(corpora.CORPORA["ml-100k"], None, tmp_path / "downloads", url)
    assert (folder / "u.user").read_text() == "u.user"
    assert asked == ["/u.data", "/u.user"]


@pytest.mark.parametrize(("fault", "message"), [("changed", "SHA256"), ("missing", "404")])
def test_a_wrong_or_missing_file_is_refused_and_not_kept(mirror, tmp_path, fault, message):
    url, served, _ = mirror
    (served / "u.data").unlink()
    if fault == "changed":
        (served / "u.data").write_text("something else")
    with pytest.raises(InputError, match=f"{message}.*`data"):
        corpora.download_movielens(tmp_path / "downloads", url)
    assert not list((tmp_path / "downloads").iterdir())


def test_the_checksums_are_those_of_the_real_files(shared_data):
    for name, checksum in corpora.MOVIELENS_SHA256.items():
        assert hashlib.sha256((shared_data / "ml-100k" / name).read_bytes()).hexdigest() == checksum
