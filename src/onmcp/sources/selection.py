"""Which of a folder's files are shared."""

import os
import re
import stat
import sys
from collections.abc import Iterable
from unicodedata import normalize

from onmcp.sources.gitignore import Repository, Rules, is_ignored
from onmcp.sources.patterns import Pattern, PatternList

Patterns = str | Iterable[str]

_KEY_FILES = """
    *.key *.pem *.p8 *.pk8 *.pkcs8 *.ppk *.pvk *.snk *.keytab secring.* ssh_host_*_key
    *.p12 *.pfx *.pkcs12 *.jks *.jceks *.bks *.keystore keystore *.kdb *.kdbx *.keychain *.keychain-db key3.db key4.db
    *_rsa *_dsa *_ecdsa *_ed25519 *_ecdsa_sk *_ed25519_sk id_rsa* id_dsa* id_ecdsa* id_ed25519*
    deploy_key private_key privatekey privkey private*.asc secret*.asc *key.der *.key.txt *.pem.txt !*.pub
"""
_KEYS = PatternList(map(Pattern.parse, _KEY_FILES.split()), ignore_case=False)
# The header, and soon after it base64, however the line break is quoted. A mere mention of the header passes.
_PEM_KEY = re.compile(r"-----BEGIN [A-Z0-9 ]{0,30}PRIVATE KEY(?: BLOCK)?-----.{0,120}?[A-Za-z0-9+/]{32}", re.DOTALL)
_BACKUP_SUFFIXES = re.compile(r"(?:\.(?:bak|backup|old|orig|save|[0-9][0-9_-]*|~[0-9]+~)|~)+\Z")


class Selection:
    """`include` and `exclude` are blind to case and to how accents are stored, so that systems agree.

    Raises:
        ValueError: A pattern can match nothing in the folder.
    """

    def __init__(
        self, folder: str, include: Patterns | None, exclude: Patterns | None, hidden: bool, gitignore: bool
    ) -> None:
        included = [] if include is None else _lines(include, folder)
        self._include = None if include is None else _compile(included)
        self._named_keys = _compile(line for line in included if _names_key(line.rpartition("/")[2]))
        excluded = [] if exclude is None else _lines(exclude, folder)
        if excluded and all(line.startswith("!") for line in excluded):
            raise ValueError(
                "exclude would match nothing: ! only makes an exception to an earlier pattern. Leave it out"
            )
        self._exclude = _compile(excluded) if excluded else None
        self._hidden = hidden
        self.repository = Repository(os.path.realpath(folder)) if gitignore else None

    def selects(self, prefix: str, name: str, is_directory: bool, rules: Rules) -> bool:
        """Whether a name is shared, in a shared directory whose path is `prefix` and whose ignore rules are `rules`."""
        if name[0] == "." and (not self._hidden or (name == ".git" and self.repository is not None)):
            return False
        path = normalize("NFC", prefix + name)
        if rules and is_ignored(rules, path, is_directory):
            return False
        path = path.lower()
        if self._exclude is not None and self._exclude.match(path, is_directory):
            return False
        if is_directory:
            return True
        if _is_key(name.lower()) and not self._named_keys.match(path, False):
            return False
        return self._include is None or _is_included(self._include, path)

    def withholds(self, path: str, text: str) -> bool:
        """Whether a shared file turns out to hold a private key, and `include` does not name it."""
        is_key = text.startswith("PuTTY-User-Key-File-") or _PEM_KEY.search(text)
        return bool(is_key) and not self._named_keys.match(normalize("NFC", path).lower(), False)

    def hides(self, status: os.stat_result) -> bool:
        """Whether a file is left out because Windows marks it as hidden."""
        if sys.platform == "win32":
            return not self._hidden and bool(status.st_file_attributes & stat.FILE_ATTRIBUTE_HIDDEN)
        return False


def _is_key(name: str) -> bool:
    """Whether a name, or a pattern such as `*.pem`, is a usual one for a private key, a key store or a copy of one."""
    return bool(_KEYS.match(_BACKUP_SUFFIXES.sub("", name), False))


def _names_key(name: str) -> bool:
    """Whether the last part of a pattern shows that the user means a key: it is one for keys, or one file's name."""
    return _is_key(name) or not re.search(r"[*?[]", name)


def _is_included(include: PatternList, path: str) -> bool:
    """A file that no pattern matches goes with the nearest directory that one does."""
    verdict = include.match(path, False)
    while verdict is None and (path := path.rpartition("/")[0]):
        verdict = include.match(path, True)
    return bool(verdict)


def _compile(lines: Iterable[str]) -> PatternList:
    return PatternList(map(Pattern.parse, lines), ignore_case=False)


def _lines(patterns: Patterns, folder: str) -> list[str]:
    """The patterns in .gitignore's own spelling, and in lower case."""
    lines = []
    for pattern in map(os.fspath, [patterns] if isinstance(patterns, str | os.PathLike) else patterns):
        # A backslash is Windows' slash on every system, except where it can only be an escape.
        glob = re.sub(r"\\(?![][!#? ])", "/", pattern.removeprefix("!").replace(os.sep, "/"))
        line = "!" * pattern.startswith("!") + normalize("NFC", re.sub(r"^\./", "/", glob)).lower()
        if re.search(r"\{[^{}]*,[^{}]*\}", glob):
            raise ValueError(f"The pattern {pattern!r} has choices in braces; give a list with a pattern for each")
        if re.search(r"\*\.\w+[,;| ]+\*\.", glob):  # as in a file dialog's filter
            raise ValueError(f"The pattern {pattern!r} is several in one string; give a list with a pattern for each")
        try:
            _check_relative(glob, folder)
            Pattern.parse(line)
        except ValueError as error:
            advice = "Write it relative to the folder, as in 'docs/a.txt', or './a.txt' for the top level only"
            raise ValueError(f"The pattern {pattern!r} would match nothing: {error}. {advice}") from None
        lines.append(line)
    return lines


def _check_relative(glob: str, folder: str) -> None:
    if re.match(r"[A-Za-z]:|~[\w.-]*/|~\Z|//", glob) or _is_absolute(glob, folder):
        raise ValueError("it is an absolute path")
    if re.match(r"(\$[A-Z_]+|\$\{\w+\}|%\w+%)/.", glob):
        raise ValueError("it starts with an environment variable")
    if _repeats_folder(glob, folder):
        raise ValueError("it starts with the folder's own path")
    if {".", ".."} & {*glob.removeprefix("./").split("/")}:
        raise ValueError("no path in the folder has . or .. in it")


def _repeats_folder(glob: str, folder: str) -> bool:
    """As in `onmcp serve notes --exclude notes/private`, which is what a shell completes."""
    for own in (os.path.normpath(folder).replace(os.sep, "/"), os.path.basename(os.path.abspath(folder))):
        if glob.removeprefix("./").rstrip("/").startswith(f"{own}/"):
            return not os.path.lexists(os.path.join(folder, own))
    return False


def _is_absolute(glob: str, folder: str) -> bool:
    """A leading slash also anchors a pattern to the folder, so `/build/out` is not absolute, while `/home/ada` is."""
    for root in (os.path.abspath(folder), os.path.realpath(folder)):
        if root != "/" and f"{glob}/".startswith(f"{root}/"):
            return True
    top = re.match(r"/([^/*?[]+)/[^/*?[]", glob)
    if top is None or os.path.lexists(os.path.join(folder, top[1])):
        return False
    return top[1] in ("home", "Users") or os.path.isdir(f"/{top[1]}")
