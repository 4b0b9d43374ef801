"""Writing a file whole or not at all."""

import errno
import os
import stat
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A temporary file, which takes the place of ``path`` if the block succeeds.

    As with ``open(path, "w")``, a link leads to its target, and a file keeps its permissions.
    """
    target = Path(os.path.realpath(path))
    temporary = target.with_name(f".{target.name}.{uuid.uuid4().hex}.tmp")
    try:
        old = _existing_file(target)
        temporary.touch(0o600 if old else 0o666, exist_ok=False)
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        if old:
            _copy_permissions(old, temporary)
        temporary.replace(target)
    except OSError as error:
        if error.filename is not None and str(error.filename) not in (str(temporary), str(target)):
            raise  # it concerns another file, and names it
        raise OSError(error.errno, f"Could not write: {error.strerror}", str(path)) from error
    finally:
        with suppress(OSError):
            temporary.unlink()


def _existing_file(path: Path) -> os.stat_result | None:
    try:
        status = path.stat()
    except FileNotFoundError:
        return None
    if not stat.S_ISREG(status.st_mode):  # a device or a pipe would be destroyed
        code = errno.EISDIR if stat.S_ISDIR(status.st_mode) else errno.EINVAL
        raise OSError(code, "It is not a regular file", str(path))
    return status


def _copy_permissions(old: os.stat_result, path: Path) -> None:
    # Only root may give a file away, and some file systems have neither owners nor modes.
    for owner in ((-1, old.st_gid), (old.st_uid, -1)) if hasattr(os, "chown") else ():
        with suppress(OSError):
            os.chown(path, *owner)
    with suppress(PermissionError):
        path.chmod(stat.S_IMODE(old.st_mode))
