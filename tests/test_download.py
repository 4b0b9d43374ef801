"""Downloads, against a server on localhost that misbehaves on request."""

import hashlib
import io
import os
import tarfile
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

import skjet
from skjet._utils import download as downloads
from skjet._utils.download import download, unpack

CONTENT = np.random.default_rng(0).bytes(1 << 20)
CHECKSUM = f"md5:{hashlib.md5(CONTENT).hexdigest()}"
PIECE = 1 << 17


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        server.requests.append(self.headers)
        start = int(self.headers.get("Range", "bytes=0-")[6:-1]) if server.resumes else 0
        if server.statuses or start >= len(CONTENT):
            self.send_error(server.statuses.pop(0) if server.statuses else 416)
            return
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", str(len(CONTENT) - start))
        self.end_headers()
        self.wfile.write(CONTENT[start:][: server.breaks.pop(0) if server.breaks else None])

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(downloads, "_RETRY", downloads._RETRY.new(backoff_factor=0))
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}/file"
        server.requests, server.statuses, server.breaks, server.resumes = [], [], [], True
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def ranges(server):
    return [headers.get("Range") for headers in server.requests]


def test_a_busy_server_is_asked_again_under_our_own_name(server, tmp_path):
    server.statuses = [503, 429]
    assert download(server.url, CHECKSUM, tmp_path).read_bytes() == CONTENT
    assert [h["User-Agent"] for h in server.requests] == [f"skjet/{skjet.__version__}"] * 3


def test_a_missing_file_is_asked_for_once(server, tmp_path):
    server.statuses = [404]
    with pytest.raises(OSError, match="404.*put it in"):
        download(server.url, CHECKSUM, tmp_path)
    assert len(server.requests) == 1


def test_broken_transfers_resume_for_as_long_as_they_advance(server, tmp_path):
    server.breaks = [PIECE] * 6
    assert download(server.url, CHECKSUM, tmp_path).read_bytes() == CONTENT
    assert ranges(server) == [None, *(f"bytes={i * PIECE}-" for i in range(1, 7))]


def test_a_server_without_ranges_starts_over(server, tmp_path):
    server.breaks, server.resumes = [PIECE], False
    assert download(server.url, CHECKSUM, tmp_path).read_bytes() == CONTENT


def test_a_later_call_resumes_where_one_gave_up(server, tmp_path):
    server.breaks = [PIECE, 0, 0, 0]
    with pytest.raises(OSError, match="Try again"):
        download(server.url, CHECKSUM, tmp_path)
    assert not (tmp_path / "file").exists()
    assert download(server.url, CHECKSUM, tmp_path).read_bytes() == CONTENT
    assert ranges(server)[4:] == [f"bytes={PIECE}-"]


@pytest.mark.parametrize("name", ["file", "file.part"])
@pytest.mark.parametrize("left", [b"damaged", CONTENT + b"!", CONTENT], ids=len)
def test_whatever_was_left_gives_the_right_file(server, tmp_path, name, left):
    (tmp_path / name).write_bytes(left)
    assert download(server.url, CHECKSUM, tmp_path).read_bytes() == CONTENT
    assert not (tmp_path / "file.part").exists()


def test_callers_at_the_same_time_fetch_once(server, tmp_path):
    with ThreadPoolExecutor(4) as pool:
        paths = list(pool.map(lambda _: download(server.url, CHECKSUM, tmp_path), range(4)))
    assert len(server.requests) == 1
    assert {path.read_bytes() for path in paths} == {CONTENT}


def test_a_cached_file_needs_no_writing_and_may_have_a_git_hash(server, tmp_path):
    (tmp_path / "file").write_bytes(b"hello\n")
    # From `echo hello | git hash-object --stdin`.
    path = download(server.url, "git:ce013625030ba8dba906f756967f9e9ca394464a", tmp_path)
    assert (list(tmp_path.iterdir()), server.requests) == ([path], [])


def archive_of(folder, names):
    with tarfile.open(folder / "a.tar", "w") as tar:
        for name in names:
            member = tarfile.TarInfo(name)
            member.size, member.mode = len(CONTENT), 0o600
            tar.addfile(member, io.BytesIO(CONTENT))
    return folder / "a.tar"


@pytest.mark.skipif(os.name != "posix", reason="needs a umask")
@pytest.mark.parametrize("umask", [0o002, 0o027])
def test_the_umask_sets_all_permissions(server, tmp_path, umask):
    before = os.umask(umask)
    try:
        download(server.url, CHECKSUM, tmp_path / "cache")
        unpack(archive_of(tmp_path / "cache", ["d/x"]))
    finally:
        os.umask(before)
    modes = {(path.is_dir(), path.stat().st_mode & 0o777) for path in tmp_path.rglob("*")}
    assert modes == {(True, 0o777 & ~umask), (False, 0o666 & ~umask)}


def test_each_file_is_unpacked_once_unless_it_was_cut_short(tmp_path, monkeypatch):
    archive, written, extract = archive_of(tmp_path, ["d/x", "d/y"]), [], downloads._extract
    monkeypatch.setattr(downloads, "_extract", lambda *a: written.append(a[1].name) or extract(*a))
    with ThreadPoolExecutor(4) as pool:
        paths, *_ = pool.map(unpack, [archive] * 4)
    paths[1].write_bytes(CONTENT[:9])
    assert [path.read_bytes() for path in unpack(archive)] == [CONTENT] * 2
    assert written == ["d/x", "d/y", "d/y"]


def test_an_archive_stays_in_its_folder(tmp_path):
    with pytest.raises(ValueError, match="outside"):
        unpack(archive_of(tmp_path, ["../x"]))
    assert not (tmp_path / "x").exists()
