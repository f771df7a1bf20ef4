"""What the HTTP events' handlers are given. These are plain values: the HTTP host fills and sends them."""

from collections.abc import Iterator, Mapping, MutableMapping
from types import MappingProxyType
from urllib.parse import parse_qsl

from onmcp.options import Principal
from onmcp.protocol.mirrors import HEADER_NAME
from onmcp.spelling import Hinted, Spelled


class Headers(Mapping[str, str]):
    """A request's headers, by name in any case. Values stay out of the repr, since some are secrets."""

    __slots__ = ("_raw",)

    def __init__(self, raw: dict[bytes, bytes]) -> None:
        self._raw = raw

    def __getitem__(self, name: str) -> str:
        return self._raw[name.lower().encode()].decode("latin-1")

    def __iter__(self) -> Iterator[str]:
        return (name.decode("latin-1") for name in self._raw)

    def __len__(self) -> int:
        return len(self._raw)

    def __repr__(self) -> str:
        return f"<Headers {', '.join(self)}>"


class HTTPRequest(Hinted):
    """An HTTP request, as the HTTP events' handlers get it."""

    method: str
    """Such as `POST`."""
    document: str
    """The path."""
    headers: Headers
    """By name in any case. Repeated ones are joined with commas."""
    address: str | None
    """The peer's IP address."""
    body: bytes
    """Empty if the request was refused before its body had been read."""
    principal: Principal | None = None
    """In `on_authenticate`: who the API key or the OAuth token says is calling. In a route: who passed the checks."""
    path_params: Mapping[str, str] = MappingProxyType({})
    """In a route: the value of each `{name}` in its path."""

    def __init__(
        self, method: str, document: str, headers: Headers, address: str | None, body: bytes, target: bytes = b""
    ) -> None:
        self.method, self.document, self.headers, self.address, self.body = method, document, headers, address, body
        self._target = target

    @property
    def query(self) -> dict[str, str]:
        """The URL's query parameters, unescaped. Of a repeated one, the last."""
        return dict(parse_qsl(self._target.partition(b"?")[2].decode(errors="replace"), keep_blank_values=True))

    @property
    def content(self) -> str:
        """The body as UTF-8 text."""
        return self.body.decode(errors="replace")


class CustomHeaders(Hinted, MutableMapping[str, str]):
    """A response's headers, by name in any case. What would break out of its line raises ValueError."""

    def __init__(self) -> None:
        self._values: dict[str, str] = {}

    def add(self, line: str) -> None:
        """Set a header in Delphi's form: `Name: value`."""
        name, _, value = line.partition(":")
        self[name] = value.strip()

    def __getitem__(self, name: str) -> str:
        return self._values[name.lower()]

    def __setitem__(self, name: str, value: str) -> None:
        if not HEADER_NAME.fullmatch(name) or not (value.isascii() and value.isprintable()):
            raise ValueError(f"{name[:100]!r} and its value must be printable ASCII, on one line")
        self._values[name.lower()] = value

    def __delitem__(self, name: str) -> None:
        del self._values[name.lower()]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return repr(self._values)


class HTTPResponse(Spelled):
    """An HTTP response, which the HTTP events' handlers fill in or edit."""

    code = 200
    """The status."""
    content_type = "text/plain; charset=utf-8"
    """The media type of the body."""
    body = b""
    """The bytes to send. `content` is the same as text."""
    custom_headers: CustomHeaders
    """Further headers, by name in any case."""
    handled = False
    """Set it in `on_http_request` to send this response and skip MCP. A `code` from 400 up does so too."""
    is_given = False
    """Whether the host gave it to the handlers. The host reads no other."""

    _principal: Principal | None = None

    def __init__(self) -> None:
        self.custom_headers = CustomHeaders()

    @property
    def content(self) -> str:
        """The body as UTF-8 text."""
        return self.body.decode(errors="replace")

    @content.setter
    def content(self, text: str) -> None:
        self.body = text.encode()

    @property
    def principal(self) -> Principal | None:
        """Set it in `on_authenticate` to let the request in."""
        return self._principal

    @principal.setter
    def principal(self, caller: str | None) -> None:
        self._principal = caller if caller is None or isinstance(caller, Principal) else Principal(caller)
