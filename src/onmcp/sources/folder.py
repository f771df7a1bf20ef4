"""A folder's files as resources."""

import codecs
import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import PurePath
from typing import BinaryIO, Unpack
from unicodedata import normalize
from urllib.parse import quote

import webencodings

from onmcp.catalog.source import Changes, Source, SourceFields, caller_may_read
from onmcp.dispatch.base import log
from onmcp.protocol.codec import JSONObject, to_base64, without_surrogates
from onmcp.protocol.content import BlobContents, TextContents
from onmcp.protocol.errors import LimitExceeded, MCPError, ResourceNotFound
from onmcp.sources.files import suppress_absence
from onmcp.sources.mime import is_text, type_of
from onmcp.sources.selection import Patterns, Selection
from onmcp.sources.tree import Directory, Tree

_NEEDS_NO_ESCAPE = re.compile(r"[A-Za-z0-9_.~/-]*").fullmatch


class Folder(Source):
    """The files of a folder, as resources. `resources.add_folder` makes one, and describes the arguments."""

    _is_exclusive = True
    _may_stop_early = False

    path: str
    """Where the folder is. No client sees it."""
    encoding: str
    """The encoding of the text files that have no byte order mark."""
    max_bytes: int
    """The size of the largest file that a client may read."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        include: Patterns | None,
        exclude: Patterns | None,
        uri: str | None,
        encoding: str,
        hidden: bool,
        gitignore: bool,
        max_bytes: int,
        watch: bool,
        **fields: Unpack[SourceFields],
    ) -> None:
        if not os.fspath(path):
            raise ValueError('The folder\'s path is empty; write "." for the current directory')
        given = os.path.expanduser(path)
        os.scandir(given).close()  # its error names the path and the cause
        " ".encode(encoding)  # and this one an unknown encoding
        if max_bytes < 1:
            raise ValueError(f"max_bytes must be positive, not {max_bytes}")
        name = os.path.basename(os.path.abspath(given))
        fields.setdefault("name", without_surrogates(name))
        self.path, self.encoding, self.max_bytes = os.path.realpath(given), encoding, max_bytes
        self._directory = PurePath(self.path)
        super().__init__(_template(uri, name), **fields)
        self._tree = Tree(self.path, Selection(given, include, exclude, hidden, gitignore), self._may_follow)
        self._undecodable: set[str] = set()
        self._resume_watching: Callable[[], None] = lambda: None
        self._variable, self._watches = self.template.variables[0], watch
        self._prefix = self.template.fill({self._variable: ""})

    def page(self, after: str | None, limit: int) -> Iterator[tuple[str, JSONObject]]:
        """Yield each shared file's path and listing, starting after the path `after`."""
        self._resume_watching()
        prefix = self._prefix
        for directory, names in self._tree.walk(after):
            for name in names:
                if (status := directory.status(name)) is None:
                    continue
                path = directory.public_path(name)
                is_plain = _NEEDS_NO_ESCAPE(path)
                listing = {
                    "uri": prefix + path if is_plain else self._uri_of(path),
                    "name": path if is_plain else without_surrogates(path),
                    "size": status.st_size,
                    "annotations": {"lastModified": _timestamp(status.st_mtime // 1)},
                }
                if mime_type := type_of(name):
                    listing["mimeType"] = mime_type
                yield directory.prefix + name, listing

    def read(self, variables: dict[str, str]) -> TextContents | BlobContents:
        """Return a shared file's contents, as text if they are text.

        Raises:
            ResourceNotFound: There is no such file, it is not shared, or the server may not read it.
            MCPError: The file is larger than `max_bytes`.
        """
        path = variables[self._variable]
        with suppress_absence(), self._tree.locate(path) as (directory, name):
            if directory.public_path(name) != path:  # a second spelling would get past a guard
                raise ResourceNotFound
            return self._read_file(directory, name)
        raise ResourceNotFound

    def watch(self, changes: Changes) -> Callable[[], None] | None:
        """Start telling `changes` of files that come, change and go, and return the function that stops it."""
        if not self._watches:
            return None
        from onmcp.sources.watcher import Watcher

        watcher = Watcher(self._tree, partial(self._report, changes))
        self._resume_watching = watcher.resume
        return watcher.stop

    def has_file_named(self, name: str) -> bool:
        """Whether a file of this name is shared, at any depth."""
        return any(name in names for _, names in self._tree.walk())

    def _report(self, changes: Changes, paths: dict[str, bool]) -> None:
        listed = []
        for path, came_or_went in paths.items():
            target = self._tree.target_of(path) if os.path.islink(self._tree.path_of(path)) else None
            alias_of = target and self._uri_of(target)
            for spelling in {path, normalize("NFC", path)}:
                changes.updated(self._uri_of(spelling), alias_of=alias_of)
            if came_or_went:
                listed.append((self._uri_of(normalize("NFC", path)), alias_of))
        for uri, alias_of in listed:  # together, so that clients get one notification for all
            changes.list_changed(uri=uri, alias_of=alias_of)

    def _arguments(self, escaped: dict[str, str]) -> JSONObject:
        self._resume_watching()  # reads and subscriptions both come this way
        if "%2F" in escaped[self._variable]:  # no name holds a slash, and this would get past a more specific entry
            raise ResourceNotFound
        return super()._arguments(escaped)

    def _may_follow(self, target: str) -> bool:
        return caller_may_read(self._uri_of(target))

    def _uri_of(self, path: str) -> str:
        return self.template.fill({self._variable: path})

    def _read_file(self, directory: Directory, name: str) -> TextContents | BlobContents:
        try:
            file = directory.open(name)
        except PermissionError:
            if directory.status(name) is None:
                raise
            raise ResourceNotFound("The server has no permission to read this file") from None
        with file:
            path, data = directory.public_path(name), self._load(file)
        contents = self._contents(path, type_of(name), data)
        text = contents.text if isinstance(contents, TextContents) else data.decode("latin-1")
        if self._tree.selection.withholds(path, text):
            raise ResourceNotFound("The file holds a private key, so it is shared only if include names it")
        return contents

    def _load(self, file: BinaryIO) -> bytes:
        size, limit, data = os.fstat(file.fileno()).st_size, self.max_bytes, b""
        if size <= limit:
            data = file.read(size + 1)
            if len(data) > size:  # it is growing
                data += file.read(limit - size)
        if (size := max(size, len(data))) > limit:
            message = f"The file has {size} bytes: the folder's max_bytes is {limit}"
            raise MCPError(LimitExceeded.code, message, {"limit": "max_bytes", "value": limit, "size": size})
        return data

    def _contents(self, path: str, mime_type: str | None, data: bytes) -> TextContents | BlobContents:
        """In an encoding such as Latin-1 everything decodes, but pictures and archives have NULs, and text has none."""
        # By Python's name for the encoding: the web's names leave out the DOS code pages, and change some others.
        uri, encoding = self._uri_of(path), webencodings.Encoding(self.encoding, codecs.lookup(self.encoding))
        with suppress(UnicodeError):
            text, _ = webencodings.decode(data, encoding, "strict")
            if mime_type != "application/pdf" and "\0" not in text:
                return TextContents(uri=uri, mime_type=mime_type or "text/plain", text=text)
        if mime_type == "text/typescript" and data.startswith(b"G"):  # the sync byte of the other .ts
            mime_type = "video/mp2t"
        if is_text(mime_type) and path not in self._undecodable:
            self._undecodable.add(path)
            message = "%r is not %s text, so it is sent as bytes. Set the folder's encoding= (--encoding) to the file's"
            log.warning(message, self._tree.path_of(path), self.encoding)
        return BlobContents(uri=uri, mime_type=mime_type or "application/octet-stream", blob=to_base64(data))


def _template(uri: str | None, name: str) -> str:
    if uri is None:
        if not name:
            raise ValueError("A root directory has no name for its URIs; give uri=")
        uri = "file:///" + quote(name, "", errors="surrogateescape")
    parts = re.fullmatch(r"([A-Za-z][A-Za-z0-9+.-]*:[^{}]*)(\{\+\w+\})?", uri)
    if parts is None:
        raise ValueError(f"A folder's uri is a prefix such as 'notes://work', or one that ends in {{+path}}: {uri!r}")
    prefix = quote(parts[1], "%:/?#[]@!$&'()*+,;=")
    return prefix + (parts[2] or ("{+path}" if prefix.endswith(("/", ":")) else "/{+path}"))


@lru_cache(1024)
def _timestamp(seconds: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(min(max(seconds, 0), 32_000_000_000)))  # Windows' range
