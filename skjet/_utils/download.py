"""Downloads into skjet's cache, which several processes and users may share."""

import hashlib
import os
import shutil
import tarfile
from pathlib import Path

import pooch
import requests
from filelock import FileLock
from requests.adapters import HTTPAdapter
from tqdm import tqdm
from urllib3.util import Retry

from skjet._utils.atomic import replacing
from skjet._version import __version__

# Zenodo has refused the default agent of requests. A range must count the file's own bytes.
_HEADERS = {"User-Agent": f"skjet/{__version__}", "Accept-Encoding": "identity"}
_RETRY = Retry(total=4, backoff_factor=0.5, status_forcelist=(429, 500, 502, 503, 504))
_MAX_STALLS = 3  # transfers in a row that break off without getting any further
_TIMEOUT = 30  # seconds of silence
_CHUNK = 1 << 16


def cache_folder(data_home: str | os.PathLike | None) -> Path:
    return Path(data_home or os.environ.get("SKJET_DATA") or pooch.os_cache("skjet")).expanduser()


def download(
    url: str, checksum: str, folder: Path, progressbar: bool = False, name: str | None = None
) -> Path:
    """The path of the file, fetched unless it is there with this checksum.

    A checksum is ``md5:``, ``sha256:`` or, for a git blob, ``git:``, followed by the digits.
    """
    path = folder.absolute() / (name or url.rpartition("/")[2])
    if _has_checksum(path, checksum):  # without the lock, so that a read-only cache works
        return path
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with _lock(path):
            if not _has_checksum(path, checksum):
                _fetch(url, checksum, path, progressbar)
    except OSError as error:
        raise OSError(
            f"Could not download {url} ({error}). Try again, which resumes; or fetch it elsewhere "
            f"and put it in {folder} as {path.name}; or set $SKJET_DATA to another folder."
        ) from error
    return path


def unpack(archive: Path) -> list[Path]:
    """The files of a tar archive, in a folder beside it. Only missing ones are written."""
    folder = archive.with_name(f"{archive.name}.untar").resolve()
    with tarfile.open(archive) as tar:
        members = {Path(os.path.normpath(folder / m.name)): m for m in tar if m.isfile()}
        if not all(path.is_relative_to(folder) for path in members):
            raise ValueError(f"{archive} has files that would lie outside {folder}.")
        for path, member in members.items():
            if _has_size(path, member.size):
                continue
            with _lock(archive):
                if not _has_size(path, member.size):
                    _extract(tar, member, path)
    return sorted(members)


def _lock(path: Path) -> FileLock:
    return FileLock(path.with_name(f".{path.name}.lock"))


def _fetch(url: str, checksum: str, path: Path, progressbar: bool) -> None:
    partial = path.with_name(f"{path.name}.part")
    # What an earlier run left may be damaged, and then a fresh start is worth a try.
    for _ in range(2 if partial.exists() else 1):
        _complete(url, partial, progressbar)
        if _has_checksum(partial, checksum):
            partial.replace(path)
            return
        partial.unlink()
    raise ValueError(
        f"The checksum of {url} is not {checksum}, so the file was discarded. Try again, and "
        "check any proxy or mirror."
    )


def _complete(url: str, partial: Path, progressbar: bool) -> None:
    """Append the rest of the file, for as long as broken transfers make progress."""
    with (
        requests.Session() as session,
        tqdm(desc=partial.stem, unit="B", unit_scale=True, disable=not progressbar) as bar,
    ):
        for scheme in ("http://", "https://"):
            session.mount(scheme, HTTPAdapter(max_retries=_RETRY))
        furthest, stalls = _size(partial), 0
        while True:
            headers = _HEADERS | ({"Range": f"bytes={n}-"} if (n := _size(partial)) else {})
            with session.get(url, headers=headers, stream=True, timeout=_TIMEOUT) as response:
                if n and response.status_code == requests.codes.range_not_satisfiable:
                    return None  # there is no more
                response.raise_for_status()
                try:
                    return _receive(response, partial, bar)
                except requests.RequestException:
                    stalls = 0 if _size(partial) > furthest else stalls + 1
                    furthest = max(furthest, _size(partial))
                    if stalls == _MAX_STALLS:
                        raise


def _receive(response: requests.Response, partial: Path, bar: tqdm) -> None:
    resumed = response.status_code == requests.codes.partial_content  # a server may start over
    with partial.open("ab" if resumed else "wb") as file:
        length = response.headers.get("Content-Length")
        bar.reset(file.tell() + int(length) if length else None)
        bar.update(file.tell())
        for chunk in response.iter_content(_CHUNK):
            bar.update(file.write(chunk))


def _extract(tar: tarfile.TarFile, member: tarfile.TarInfo, path: Path) -> None:
    """Copy the contents alone, so that the umask and not the archive sets the permissions."""
    path.parent.mkdir(parents=True, exist_ok=True)
    source = tar.extractfile(member)
    assert source is not None  # it is a regular file
    with source, replacing(path) as temporary, temporary.open("wb") as target:
        shutil.copyfileobj(source, target)


def _has_checksum(path: Path, checksum: str) -> bool:
    if not path.is_file():
        return False
    kind, _, digits = checksum.partition(":")
    algorithm, header = ("sha1", b"blob %d\0" % _size(path)) if kind == "git" else (kind, b"")
    with path.open("rb") as file:
        digest = hashlib.new(algorithm, header, usedforsecurity=False)
        return hashlib.file_digest(file, lambda: digest).hexdigest() == digits


def _has_size(path: Path, size: int) -> bool:
    return path.is_file() and _size(path) == size


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0
