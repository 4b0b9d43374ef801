"""Downloads into skjet's cache."""

import os
from pathlib import Path
from typing import Any

import pooch


def cache_folder(data_home: str | os.PathLike | None) -> Path:
    return Path(data_home or os.environ.get("SKJET_DATA") or pooch.os_cache("skjet")).expanduser()


def download(url: str, checksum: str | None, folder: Path, **options: Any) -> Any:
    """The path of the file, fetched unless it is there with this checksum."""
    base_url, _, name = url.rpartition("/")
    cache = pooch.create(folder, base_url + "/", registry={name: checksum})
    try:
        return cache.fetch(name, **options)
    except OSError as error:
        raise OSError(
            f"Could not download {url} ({error}). Fetch it elsewhere and put it in {folder}."
        ) from error
