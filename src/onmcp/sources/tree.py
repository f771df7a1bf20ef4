"""A folder's shared files, and no way to reach any other.

A name from a client is only ever compared with the names that a scan found and selected. So `..`, another case,
a device name, a stream or a short name finds nothing. Each directory is opened from its parent without following
links, so swapping one for a link at the wrong moment finds nothing either.
"""

import errno
import os
import stat
import time
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import BinaryIO, NamedTuple
from unicodedata import normalize

from onmcp.sources.files import OPEN_FLAGS, raise_unless_absent, stamp_of, suppress_absence, trusted_until
from onmcp.sources.gitignore import GITIGNORE, IgnoreFile, Rule, Rules, exclude_file_of
from onmcp.sources.patterns import PatternList
from onmcp.sources.selection import Selection

MAX_DEPTH = 100

_OPEN_DIRECTORY = OPEN_FLAGS | getattr(os, "O_DIRECTORY", 0)


class Scan(NamedTuple):
    """The selected names of one directory. Replaced, never changed, so threads share it freely."""

    files: list[str]
    directories: list[str]
    children: dict[str, "Index"]
    by_composed: dict[str, str | None]
    rules: Rules = ()
    stamp: tuple[int, ...] = ()
    good_until: float = 0

    def has(self, name: str, is_directory: bool) -> bool:
        """Whether the scan found and selected exactly this name."""
        names = self.directories if is_directory else self.files
        position = bisect_left(names, name)
        return names[position : position + 1] == [name]

    def public_name(self, name: str) -> str:
        """How clients spell a stored name: with composed accents, unless that would fit another name too."""
        if not self.by_composed:
            return name
        composed = normalize("NFC", name)
        is_taken = self.has(composed, is_directory=False) or self.has(composed, is_directory=True)
        return composed if self.by_composed.get(composed) == name and not is_taken else name


class Index:
    """What is remembered of one directory between requests."""

    scan = Scan([], [], {}, {})
    ignore_file: IgnoreFile | None = None
    exclude_file: IgnoreFile | None = None


class Directory:
    """An open directory. Windows has no directory descriptors: there, paths are checked for links instead.

    Attributes:
        prefix: Its path in the folder, ending in a slash unless it is the top.
        public_prefix: The same, as clients spell it.
        index: What is remembered of it. It is the same object for as long as the directory is shared.
        rules: What the .gitignore files here and above said when it was opened.
    """

    def __init__(self, tree: "Tree", index: Index, prefix: str, descriptor: int | None, outer_rules: Rules) -> None:
        self.prefix, self.public_prefix, self.rules = prefix, prefix, outer_rules
        self._tree, self.index, self._descriptor = tree, index, descriptor
        self._base = tree.path_of(prefix) if descriptor is None else ""
        if tree.selection.repository is not None:
            file = index.ignore_file = index.ignore_file or IgnoreFile(tree.path_of(prefix + GITIGNORE))
            for patterns in filter(None, (self._excluded_by_repository(), file.patterns(descriptor))):
                self.rules = (Rule(patterns, length_to_drop=len(normalize("NFC", prefix))), *self.rules)

    def scan(self) -> Scan:
        """The names as they are now, from the index if neither the directory nor its rules have changed."""
        place, now = self._base if self._descriptor is None else self._descriptor, time.time()
        status, former = os.stat(place), self.index.scan
        stamp = stamp_of(status)
        if stamp == former.stamp and now < former.good_until and self.rules == former.rules:
            return former
        files, children, by_composed = [], {}, dict[str, str | None]()
        with os.scandir(place) as entries:
            for entry in entries:
                name, is_file = entry.name, entry.is_file(follow_symlinks=False) or entry.is_symlink()
                if is_file and self._selects(name, False):
                    files.append(name)
                elif entry.is_dir(follow_symlinks=False) and self._selects(name, True):
                    children[name] = former.children.get(name) or Index()
                else:
                    continue
                if not name.isascii() and (composed := normalize("NFC", name)) != name:
                    by_composed[composed] = None if composed in by_composed else name
        good_until = trusted_until(status, now)
        scan = Scan(sorted(files), sorted(children), children, by_composed, self.rules, stamp, good_until)
        self.index.scan = scan
        return scan

    def find(self, name: str, is_directory: bool) -> str:
        """The stored spelling of a name from a client. A known name needs no new scan.

        Raises:
            FileNotFoundError: No such name is shared.
        """
        scan = self.index.scan
        if self.rules != scan.rules or not scan.has(name, is_directory):
            scan = self.scan()
        for stored in (name, scan.by_composed.get(name)):
            if stored is not None and scan.has(stored, is_directory):
                return stored
        raise FileNotFoundError(errno.ENOENT, "Not shared")

    def public_path(self, name: str) -> str:
        """The one path by which clients know a name that `scan` or `find` has given."""
        return self.public_prefix + self.index.scan.public_name(name)

    def shares(self, name: str, is_directory: bool) -> bool:
        """Whether a scan would select a name, without the cost of one. Only for names that the system has given."""
        with suppress_absence():
            status = self._lstat(name)
            if self._descriptor is None and not stat.S_ISLNK(status.st_mode):
                _refuse_links(self._base + name)  # and a short name, or the case from before a renaming
            is_of_kind = stat.S_ISDIR(status.st_mode) == is_directory
            return is_of_kind and self._selects(name, is_directory)
        return False

    def status(self, name: str, follow_link: bool = True) -> os.stat_result | None:
        """The status of a regular file, or of the shared file that a link leads to. None for anything else."""
        try:
            status = self._lstat(name)
            if stat.S_ISREG(status.st_mode):
                return status
            if follow_link and stat.S_ISLNK(status.st_mode):
                with self._tree.follow(self.prefix + name) as (directory, target):
                    return directory.status(target, follow_link=False)
        except OSError as error:
            raise_unless_absent(error)
        return None

    def open(self, name: str, follow_link: bool = True) -> BinaryIO:
        """Open a regular file, or the shared file that a link leads to. Raises OSError for anything else."""
        if stat.S_ISLNK(self._lstat(name).st_mode) and follow_link:
            with self._tree.follow(self.prefix + name) as (directory, target):
                return directory.open(target, follow_link=False)
        descriptor = os.open(self._base + name, OPEN_FLAGS, dir_fd=self._descriptor)
        try:
            status = os.fstat(descriptor)
            if self._descriptor is None:
                _refuse_links(self._base + name)
            if not stat.S_ISREG(status.st_mode):
                raise FileNotFoundError(errno.ENOENT, "Not a regular file")
        except OSError:
            os.close(descriptor)
            raise
        return open(descriptor, "rb")

    @contextmanager
    def enter(self, name: str) -> Iterator["Directory"]:
        """Open a shared directory inside this one. Raises OSError if it is gone, or has become a link."""
        if self._descriptor is None:
            self._lstat(name)  # refuses a hidden one
        index = self.index.scan.children.get(name) or Index()
        with _opened(self._base + name, self._descriptor) as descriptor:
            child = Directory(self._tree, index, f"{self.prefix}{name}/", descriptor, self.rules)
            child.public_prefix = f"{self.public_path(name)}/"
            yield child

    def walk(self, after: Sequence[str]) -> Iterator[tuple["Directory", Iterator[str]]]:
        """As `Tree.walk`, from here down. `after` is the parts of a path from here."""
        scan, start = self.scan(), 0
        if len(after) > 1:
            start = bisect_left(scan.directories, after[0])
        else:
            first = bisect_right(scan.files, after[0]) if after else 0
            yield self, map(scan.files.__getitem__, range(first, len(scan.files)))
        for name in map(scan.directories.__getitem__, range(start, len(scan.directories))):
            with suppress_absence(), self.enter(name) as child:
                yield from child.walk(after[1:] if after and name == after[0] else ())

    def _excluded_by_repository(self) -> PatternList | None:
        """What `info/exclude` says, if this is the top of a repository."""
        if not os.access(f"{self._base}.git", os.F_OK, dir_fd=self._descriptor):
            return None
        path, file = exclude_file_of(self._tree.path_of(self.prefix)), self.index.exclude_file
        file = self.index.exclude_file = file if file is not None and file.path == path else IgnoreFile(path)
        return file.patterns()

    def _selects(self, name: str, is_directory: bool) -> bool:
        if is_directory and self.prefix.count("/") >= MAX_DEPTH:
            return False
        return self._tree.selection.selects(self.prefix, name, is_directory, self.rules)

    def _lstat(self, name: str) -> os.stat_result:
        """Windows' hidden mark is checked at each use, not by the scan: setting it does not change the directory."""
        status = os.stat(self._base + name, dir_fd=self._descriptor, follow_symlinks=False)
        if self._tree.selection.hides(status):
            raise FileNotFoundError(errno.ENOENT, "Not shared")
        return status


class Tree:
    """Paths are relative to `root`, with `/` between their parts. `may_follow` is given the path of a link's target."""

    def __init__(self, root: str, selection: Selection, may_follow: Callable[[str], bool]) -> None:
        self.root, self.selection, self._may_follow = root, selection, may_follow
        self._index = Index()

    def walk(self, after: str | None = None) -> Iterator[tuple[Directory, Iterator[str]]]:
        """Each directory, open, with its files: those first, then its directories. It starts past the file `after`."""
        with suppress_absence(), self.top() as top:
            yield from top.walk(after.split("/", MAX_DEPTH + 1) if after else ())

    @contextmanager
    def top(self) -> Iterator[Directory]:
        """Open the folder itself. Raises OSError if it is gone."""
        repository = self.selection.repository
        with _opened(self.root, None) as descriptor:
            yield Directory(self, self._index, "", descriptor, repository.rules() if repository else ())

    @contextmanager
    def locate(self, path: str) -> Iterator[tuple[Directory, str]]:
        """The open directory of a shared file, and the file's stored name. Raises OSError if there is none."""
        name = path.rpartition("/")[2]
        with self.directory_at(path.removesuffix(name)) as directory:
            yield directory, directory.find(name, is_directory=False)

    @contextmanager
    def directory_at(self, prefix: str) -> Iterator[Directory]:
        """Open the shared directory of this prefix. Raises OSError if there is none."""
        with ExitStack() as stack:
            directory = stack.enter_context(self.top())
            for parent in prefix.split("/")[:-1]:
                directory = stack.enter_context(directory.enter(directory.find(parent, is_directory=True)))
            yield directory

    @contextmanager
    def follow(self, link: str) -> Iterator[tuple[Directory, str]]:
        """`locate`, for the file that a link leads to."""
        if (target := self.target_of(link)) is None:
            raise FileNotFoundError(errno.ENOENT, "Not shared")
        with self.locate(target) as (directory, name):
            if not self._may_follow(directory.public_path(name)):
                raise FileNotFoundError(errno.ENOENT, "Not shared with this caller")
            yield directory, name

    def target_of(self, path: str) -> str | None:
        """Where a path leads, through any links. None if that is outside the folder."""
        root = os.path.join(self.root, "")
        target = os.path.realpath(root + path)
        return target[len(root) :].replace(os.sep, "/") if target.startswith(root) else None

    def path_of(self, path: str) -> str:
        """The system's own path for a path in the folder."""
        return os.path.join(self.root, path.replace("/", os.sep))


@contextmanager
def _opened(path: str, parent: int | None) -> Iterator[int | None]:
    if os.open not in os.supports_dir_fd:
        _refuse_links(path)
        yield None
        return
    descriptor = os.open(path, _OPEN_DIRECTORY, dir_fd=parent)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _refuse_links(path: str) -> None:
    if os.path.realpath(path) != os.path.normpath(path):
        raise FileNotFoundError(errno.ENOENT, "Reached through a link")
