"""A folder of Agent Skills: each directory with a SKILL.md, and the files below it."""

import hashlib
import os
import re
import time
from collections.abc import Callable, Iterator
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote
from weakref import WeakKeyDictionary

import pybase64

from onmcp.catalog.source import Changes
from onmcp.dispatch.base import log
from onmcp.options import MIB
from onmcp.protocol.codec import JSONObject, without_surrogates
from onmcp.protocol.content import BlobContents, TextContents
from onmcp.protocol.errors import MCPError, ResourceNotFound
from onmcp.sources.files import stamp_of, suppress_absence, trusted_until
from onmcp.sources.folder import Folder
from onmcp.sources.front_matter import read_front_matter
from onmcp.sources.tree import MAX_DEPTH, Directory, Index

SKILL_FILE = "SKILL.md"
DIRECTORY_TYPE = "inode/directory"
MAX_FILES, MAX_BYTES = 512, 16 * MIB  # of one skill: what the specification has every client accept

_NAME = re.compile(r"(?=.{1,64}\Z)[a-z0-9]+(-[a-z0-9]+)*")
_SPELLINGS = ("skill.md", "skill.md.txt")  # only SKILL.md is served, but these are worth a line in the log


class SkillFile(NamedTuple):
    """A file as it is served. Text goes as UTF-8 with no byte order mark, however it is stored."""

    path: str
    uri: str
    mime_type: str | None
    size: int
    digest: str


class Skill(NamedTuple):
    """A sound skill, as it is now."""

    key: str
    """What `SkillFolder.skills` takes to go on after it."""
    front_matter: JSONObject
    main: SkillFile
    """Its SKILL.md."""
    files: list[SkillFile]
    """All of them, with those of the skills inside it."""


class _Reading(NamedTuple):
    """What was learnt from one version of a file."""

    stamp: tuple[int, ...]
    good_until: float
    file: SkillFile
    front_matter: JSONObject | str
    """Or why it has none."""


class SkillFolder(Folder):
    """The skills in a folder. `resources.add_skills` makes one, and describes the arguments."""

    needs = frozenset({"skills"})
    lists_content = True
    _is_exclusive = False  # the folders of several modules may nest under skill://

    def __init__(self, path: str | os.PathLike[str], *, uri: str, watch: bool, **options: Any) -> None:
        given = os.path.abspath(os.path.expanduser(path))
        if _is_skill(given):  # then its name is in the URIs
            uri = f"{uri.removesuffix('{+path}').removesuffix('/')}/{_quoted_name(given)}"
        super().__init__(path, uri=uri, max_bytes=MAX_BYTES, watch=watch, **options)
        # Both forget a directory when the tree does.
        self._readings = WeakKeyDictionary[Index, dict[str, _Reading]]()
        self._logged_faults = WeakKeyDictionary[Index, str]()
        if watch:
            for _ in self.skills():  # names the broken ones at the start
                pass
            self._log_links()

    def skills(self, after: str | None = None) -> Iterator[Skill]:
        """Yield the sound skills that follow the key `after`. A broken one is logged, once."""
        self._resume_watching()
        for directory, names in self._tree.walk(after):
            is_meant = directory.prefix + SKILL_FILE != after and any(name.lower() in _SPELLINGS for name in names)
            if is_meant and (skill := self._skill_in(directory)):
                yield skill

    def skill_at(self, path: str) -> Skill | None:
        """The skill whose SKILL.md has this path, if it is sound."""
        with suppress_absence(), self._tree.locate(path) as (directory, name):
            if name == SKILL_FILE and directory.public_path(name) == path:
                return self._skill_in(directory)
        return None

    def children(self, prefix: str) -> list[JSONObject] | None:
        """The listings of what is directly in a directory, or None if it is neither in a skill nor on the way to one.

        Args:
            prefix: The directory's path, which ends in a slash unless it is the top.
        """
        with suppress_absence(), self._tree.directory_at(prefix) as directory:
            if directory.public_prefix != prefix:
                return None
            names = directory.scan().directories
            if skill := self.skill_around(prefix):
                files = [file for file in skill.files if file.path.rpartition("/")[0] == prefix[:-1]]
                inner = [directory.public_path(name) for name in names if directory.shares(name, is_directory=True)]
            else:
                files = []
                inner = [directory.public_path(name) for name in names if self._leads_to_skill(directory, name)]
            listings = [_listing(file) for file in files]
            listings += [{"uri": self._uri_of(path), "name": _name(path), "mimeType": DIRECTORY_TYPE} for path in inner]
            return listings if skill or listings else None
        return None

    def page(self, after: str | None, limit: int) -> Iterator[tuple[str, JSONObject]]:
        """Yield the listing of each SKILL.md. The other files are found through their skill."""
        for skill in self.skills(after):
            yield skill.key, _listing(skill.main) | {key: skill.front_matter[key] for key in ("name", "description")}

    def read(self, variables: dict[str, str]) -> TextContents | BlobContents:
        """Return the contents of a skill's file.

        Raises:
            ResourceNotFound: The file is not shared, or is in no sound skill.
        """
        if self.skill_around(variables[self._variable]) is None:
            raise ResourceNotFound
        return super().read(variables)

    def _report(self, changes: Changes, paths: dict[str, bool]) -> None:
        """An edit of a SKILL.md changes the list too, which has its description."""

        def has_skill(prefix: str) -> bool:
            return prefix + SKILL_FILE in paths or os.path.isfile(self._tree.path_of(prefix + SKILL_FILE))

        inside = (path for path in paths if any(map(has_skill, _prefixes(path))))
        super()._report(changes, {path: paths[path] or _name(path) == SKILL_FILE for path in inside})

    def skill_around(self, path: str) -> Skill | None:
        """The outermost sound skill that a path is in."""
        return next(filter(None, (self.skill_at(prefix + SKILL_FILE) for prefix in _prefixes(path))), None)

    def _log_links(self) -> None:
        for directory, names in self._tree.walk():
            for path in (self._tree.path_of(directory.prefix + name) for name in names):
                if _is_skill(path):  # a link counts as a file
                    log.warning("The skill %s is not served, since it is a link; add the folder that it leads to", path)

    def _leads_to_skill(self, parent: Directory, name: str) -> bool:
        with suppress_absence(), parent.enter(name) as child:
            return any(SKILL_FILE in names and self._skill_in(directory) for directory, names in child.walk(()))
        return False

    def _skill_in(self, directory: Directory) -> Skill | None:
        try:
            skill = self._describe(directory)
        except ValueError as fault:
            if self._logged_faults.get(directory.index) != str(fault):
                self._logged_faults[directory.index] = str(fault)
                log.warning("The skill %s is not served: %s", self._tree.path_of(directory.prefix + SKILL_FILE), fault)
            return None
        self._logged_faults.pop(directory.index, None)
        return skill

    def _describe(self, top: Directory) -> Skill:
        """Raises ValueError, with the cause, if the skill is broken."""
        if not top.scan().has(SKILL_FILE, is_directory=False):
            raise ValueError(f"its file must be named exactly {SKILL_FILE}")
        if (main := self._reading_of(top, SKILL_FILE)) is None:
            raise ValueError("it is not a regular file, or is a link to one that is not shared")
        if isinstance(main.front_matter, str):
            raise ValueError(main.front_matter)
        _check_fields(main.front_matter, main.file.uri.split("/")[-2])
        files, size = list[SkillFile](), 0
        for directory, names in top.walk(()):
            readings = {}
            for name in names:
                if reading := main if directory is top and name == SKILL_FILE else self._reading_of(directory, name):
                    readings[name] = reading
                    files.append(reading.file)
                    size += reading.file.size
                if len(files) > MAX_FILES:
                    raise ValueError(f"it has more than {MAX_FILES} files")
                if size > MAX_BYTES:
                    raise ValueError(f"its files have more than {MAX_BYTES // MIB} MiB")
            self._readings[directory.index] = readings  # without the files that have gone
        return Skill(top.prefix + SKILL_FILE, main.front_matter, main.file, files)

    def _reading_of(self, directory: Directory, name: str) -> _Reading | None:
        """A file is read again only if it may have changed. None if it is gone, or is no shared file."""
        if (status := directory.status(name)) is None:
            return None
        readings, now = self._readings.setdefault(directory.index, {}), time.time()
        stamp, path, known = stamp_of(status), directory.public_path(name), readings.get(name)
        if known is not None and known.stamp == stamp and now < known.good_until and known.file.path == path:
            return known
        with suppress_absence():
            try:
                contents = self._read_file(directory, name)
            except MCPError as error:
                raise ValueError(f"{path!r} cannot be served. {error.message}") from None
            data = contents.text.encode() if isinstance(contents, TextContents) else pybase64.b64decode(contents.blob)
            digest = f"sha256:{hashlib.sha256(data).hexdigest()}"
            file = SkillFile(path, contents.uri, contents.mime_type, len(data), digest)
            front_matter = self._front_matter_of(contents) if name == SKILL_FILE else ""
            reading = readings[name] = _Reading(stamp, trusted_until(status, now), file, front_matter)
            return reading
        return None

    def _front_matter_of(self, contents: TextContents | BlobContents) -> JSONObject | str:
        if isinstance(contents, BlobContents):
            return f"it is not {self.encoding} text"
        try:
            return read_front_matter(contents.text)
        except ValueError as fault:
            return str(fault)


def default_uri(path: str | os.PathLike[str], find_entry: Callable[[str], object]) -> str:
    """`skill://`, and the folder's name too if `find_entry` shows that another folder has that prefix.

    A folder inside that other one keeps the URIs that it has there, or its scopes would leave those open.
    """
    given, first = os.path.abspath(os.path.expanduser(path)), find_entry("skill://{+path}")
    if not isinstance(first, SkillFolder):
        return "skill://"
    real = Path(given).resolve()
    names = real.relative_to(first.path).parts if real.is_relative_to(first.path) else (given,)
    return "skill://" + "/".join(map(_quoted_name, names[:-1] if _is_skill(given) else names))


def _is_skill(folder: str) -> bool:
    return os.path.isfile(os.path.join(folder, SKILL_FILE))


def _quoted_name(folder: str) -> str:
    return quote(os.path.basename(folder), errors="surrogateescape")


def _check_fields(front_matter: JSONObject, directory_name: str) -> None:
    for key in ("name", "description"):
        if not isinstance(value := front_matter.get(key), str) or not value.strip():
            advice = "" if isinstance(value, str | None) else ". Put it in quotes"
            raise ValueError(f"its front matter needs a {key} that is text{advice}")
    if not _NAME.fullmatch(name := front_matter["name"]):
        raise ValueError(f"its name {name[:80]!r} is not 1 to 64 of a-z, 0-9 and single hyphens between them")
    if name != directory_name:
        raise ValueError(f"its name is {name!r}, so it must be in a directory of that name")


def _prefixes(path: str) -> list[str]:
    """Those of the directories that a path is in, from the top down. The tree has nothing deeper."""
    parts = path.split("/", MAX_DEPTH + 1)[:-1]
    return [*accumulate((f"{part}/" for part in parts), initial="")]


def _name(path: str) -> str:
    return without_surrogates(path.rpartition("/")[2])


def _listing(file: SkillFile) -> JSONObject:
    return {"uri": file.uri, "name": _name(file.path), "mimeType": file.mime_type, "size": file.size}
