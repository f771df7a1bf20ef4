"""Finding and reading the .gitignore files that govern a folder."""

import os
import stat
import sys
import time
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple
from unicodedata import normalize

import webencodings

from onmcp.dispatch.base import log
from onmcp.sources.files import OPEN_FLAGS, raise_unless_absent, stamp_of, trusted_until
from onmcp.sources.patterns import PatternList

GITIGNORE = ".gitignore"
MAX_BYTES = 1 << 20
IGNORE_CASE = sys.platform in ("win32", "darwin")  # where git sets core.ignoreCase


class Rule(NamedTuple):
    """One file's patterns, and how a path in the folder becomes a path from that file's directory."""

    patterns: PatternList
    prefix_to_add: str = ""
    length_to_drop: int = 0


Rules = tuple[Rule, ...]
"""The innermost file comes first, since it wins."""


def is_ignored(rules: Rules, path: str, is_directory: bool) -> bool:
    """Whether the path itself is ignored. The caller has checked the directories above it."""
    for patterns, prefix_to_add, length_to_drop in rules:
        if (verdict := patterns.match(prefix_to_add + path[length_to_drop:], is_directory)) is not None:
            return verdict
    return False


class IgnoreFile:
    """A file of patterns that may come, change and go. `path` is where it is."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._cached: tuple[tuple[int, ...], float, PatternList] | None = None

    def patterns(self, directory: int | None = None) -> PatternList | None:
        """What the file says now, or None without one. `directory` is the descriptor of its directory, if open."""
        name = self.path if directory is None else GITIGNORE
        try:
            status = os.stat(name, dir_fd=directory, follow_symlinks=False)
        except OSError as error:
            raise_unless_absent(error)
            return None
        if not stat.S_ISREG(status.st_mode):  # git follows no link here either
            return None
        stamp, now, cached = stamp_of(status), time.time(), self._cached
        if cached and cached[0] == stamp and now < cached[1]:
            return cached[2]
        try:
            patterns = _parse(_read(name, directory))
        except FileNotFoundError:
            return None
        except (PermissionError, ValueError) as error:
            if not cached or cached[0] != stamp:
                log.warning("Cannot read %s, so nothing that it governs is shared: %s", self.path, error)
            patterns = _parse(b"*")
        self._cached = stamp, trusted_until(status, now), patterns
        return patterns


class Repository:
    """The ignore files of the repository that `folder` is in, apart from those inside the folder."""

    def __init__(self, folder: str) -> None:
        path = Path(folder)
        top = next((each for each in (path, *path.parents) if os.path.exists(each / ".git")), None)
        self._names = () if top is None else path.relative_to(top).parts
        self._files: list[tuple[IgnoreFile, int]] = []  # each with its depth in the repository, innermost first
        if top is not None and self._names:
            for depth in reversed(range(len(self._names))):
                self._files.append((IgnoreFile(str(top.joinpath(*self._names[:depth], GITIGNORE))), depth))
            self._files.append((IgnoreFile(exclude_file_of(str(top))), 0))

    def rules(self) -> Rules:
        """The rules as they are now. None apply to a folder that is ignored as a whole, since it was asked for."""
        found = [(patterns, depth) for file, depth in self._files if (patterns := file.patterns())]

        def rules_inside(depth: int) -> Rules:
            names = [f"{normalize('NFC', name)}/" for name in self._names[:depth]]
            return tuple(Rule(patterns, "".join(names[start:])) for patterns, start in found if start <= depth)

        if any(is_ignored(rules_inside(depth), name, True) for depth, name in enumerate(self._names)):
            return ()
        return rules_inside(len(self._names))


def exclude_file_of(top: str) -> str:
    """The path of `info/exclude`, for a directory that has a `.git`. In a worktree or a submodule, that is a file."""
    git = os.path.join(top, ".git")
    if (own := _path_in(git)).startswith("gitdir: "):
        git = os.path.join(top, own.removeprefix("gitdir: "))
    return os.path.join(git, _path_in(os.path.join(git, "commondir")), "info", "exclude")


def _path_in(file: str) -> str:
    """The one line of a file by which git points elsewhere. Empty if there is none."""
    with suppress(OSError, ValueError):
        if os.path.isfile(file) and b"\0" not in (line := _read(os.path.realpath(file), None)):
            return os.fsdecode(line.rstrip(b"\r\n"))
    return ""


def _read(name: str, directory: int | None) -> bytes:
    with open(os.open(name, OPEN_FLAGS, dir_fd=directory), "rb") as file:
        data = file.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise ValueError(f"it is larger than {MAX_BYTES} bytes")
    return data


@lru_cache(256)
def _parse(data: bytes) -> PatternList:
    """The same bytes give the same object, so that a file which is only touched makes no directory be scanned again."""
    text, _ = webencodings.decode(data, webencodings.UTF8, "surrogateescape")
    return PatternList.from_gitignore(normalize("NFC", text), IGNORE_CASE)
