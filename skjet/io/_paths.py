"""From paths, patterns and URLs to files."""

import glob
import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import fsspec

Paths = str | os.PathLike | Sequence[str | os.PathLike]

_WITH_TREE = re.compile(r"(.+\.root):([^:]+)", re.IGNORECASE)  # as uproot writes it


class Source(NamedTuple):
    filesystem: Any
    path: str
    tree: str | None = None

    @property
    def url(self) -> str:
        return self.filesystem.unstrip_protocol(self.path) + (f":{self.tree}" if self.tree else "")

    def stamp(self) -> tuple:
        """What differs once the file has changed."""
        info = self.filesystem.info(self.path)
        if info["type"] == "directory":
            raise IsADirectoryError(
                f"{self.path} is a folder. Pass a pattern, such as '{self.path}/*.root'."
            )
        return self.path, info["size"], str(info.get("mtime", info.get("created")))


def expand(paths: Paths | Mapping[Any, Paths], storage_options: dict | None) -> list[Source]:
    if isinstance(paths, Mapping):
        return [file for group in paths.values() for file in expand(group, storage_options)]
    patterns = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
    sources = []
    for pattern in map(str, patterns):
        filesystem, path = fsspec.url_to_fs(pattern, **storage_options or {})
        matches, tree = _matches(filesystem, path), None
        if not matches and (named := _WITH_TREE.fullmatch(path)):
            matches, tree = _matches(filesystem, named[1]), named[2]
        if not matches:
            raise FileNotFoundError(f"No file matches {pattern!r}.")
        sources += [Source(filesystem, match, tree) for match in matches]
    return sources


def check_distinct(sources: list[Source]) -> None:
    if not sources:
        raise ValueError("No files were given. Pass a path, a pattern or a list of them.")
    (name, _), count = Counter((_real_name(s), s.tree) for s in sources).most_common(1)[0]
    if count > 1:
        raise ValueError(
            f"{name} is listed {count} times, so its jets could be both trained and tested on. "
            "Make the patterns distinct."
        )


def _matches(filesystem: Any, path: str) -> list[str]:
    """A file or folder that exists under a name such as ``d[1]`` is that, and no pattern."""
    if filesystem.exists(path):
        return [path]
    parts = path.split("/")
    for end in range(len(parts) - 1, 0, -1):
        if "[" in parts[end - 1] and filesystem.isdir(folder := "/".join(parts[:end])):
            path = "/".join([glob.escape(folder), *parts[end:]])
            break
    return sorted(filesystem.glob(path))


def _real_name(source: Source) -> str:
    is_local = "file" in source.filesystem.protocol
    return os.path.realpath(source.path) if is_local else source._replace(tree=None).url
