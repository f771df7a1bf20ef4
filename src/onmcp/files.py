"""Changing a file that other programs read and write."""

import errno
import os
import shutil
import stat
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_STALE_SECONDS = 10
_POLL_SECONDS = 0.02


def replace_file(path: Path, data: bytes, like: Path | None = None, *, has_secrets: bool = False) -> None:
    """Readers see the old bytes or the new. It has the owner and permissions of `like`, or else is private.

    With `has_secrets`, it keeps only the owner's part of that mode.
    """
    descriptor, temporary = tempfile.mkstemp(prefix=f".{path.name}.", dir=path.parent)
    try:
        with open(descriptor, "wb") as file:
            if like is not None:
                _copy_permissions(like, temporary)
            if has_secrets:
                os.chmod(temporary, os.stat(temporary).st_mode & stat.S_IRWXU)
            file.write(data)
            file.flush()
            os.fsync(descriptor)
        os.replace(temporary, path)
    except BaseException:
        with suppress(OSError):
            os.unlink(temporary)
        raise


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Keeps out others who make the folder `FILE.lock` first, as Claude Code does. One left by a crash expires."""
    lock, deadline = path.with_name(f"{path.name}.lock"), time.monotonic() + 2 * _STALE_SECONDS
    while True:
        with suppress(FileExistsError):
            lock.mkdir()
            break
        with suppress(OSError):
            if time.time() - lock.stat().st_mtime > _STALE_SECONDS:
                lock.rmdir()
        if time.monotonic() > deadline:
            raise TimeoutError(errno.ETIMEDOUT, "Another program keeps the file locked", str(lock))
        time.sleep(_POLL_SECONDS)
    try:
        yield
    finally:
        with suppress(FileNotFoundError):
            lock.rmdir()


def _copy_permissions(source: Path, target: str) -> None:
    if sys.platform == "win32":
        from onmcp.windows import copy_access_list

        copy_access_list(str(source), target)
    else:
        status = source.stat()
        with suppress(PermissionError):
            os.chown(target, status.st_uid, status.st_gid)
    shutil.copystat(source, target)
