"""Who may talk to the endpoint: the checks of Host, Origin and peer, and of credentials."""

import re
from collections.abc import Collection, Iterator
from functools import lru_cache
from hashlib import sha256
from hmac import compare_digest
from ipaddress import ip_address
from urllib.parse import urlsplit

from onmcp.addresses import METADATA_PATH
from onmcp.dispatch.base import log
from onmcp.hosts.http.messages import Headers
from onmcp.hosts.http.statuses import HTTPError
from onmcp.options import WAYS_TO_OPEN, Authentication, Options, Principal
from onmcp.protocol.errors import MCPError

KEY_HOLDER = Principal("key holder")

_FORWARDING_HEADERS = (b"forwarded", b"x-forwarded-for", b"x-real-ip")

_LOOPBACK = rb"(localhost|127\.\d{1,3}\.\d{1,3}\.\d{1,3}|\[::1\])(:\d+)?"
_IS_LOOPBACK_HOST = lru_cache(16)(re.compile(_LOOPBACK, re.IGNORECASE).fullmatch)
_IS_LOOPBACK_ORIGIN = re.compile(rb"https?://" + _LOOPBACK, re.IGNORECASE).fullmatch


class Unauthorized(HTTPError):
    """The request has no credentials, or wrong ones."""

    def __init__(self, headers: Headers) -> None:
        self.presented = bool(_bearer_token(headers))
        super().__init__("The credentials are not valid" if self.presented else "This server needs credentials", 401)


def check_host(host: bytes, options: Options, own_names: Collection[str]) -> None:
    """Stops DNS rebinding. `own_names` is empty unless the host listens beyond loopback."""
    if _IS_LOOPBACK_HOST(host):
        return
    name = _without_port(host.decode("latin-1"))
    allowed = {*map(_without_port, options.http.allowed_hosts), *own_names}
    if name not in allowed and "*" not in allowed and not (own_names and _is_address(name)):
        log.warning("Refused the Host %.200r; to accept it, add it to options.http.allowed_hosts", name)
        raise HTTPError("This Host is not in options.http.allowed_hosts", 403)


def is_nameless(host: bytes) -> bool:
    """Whether the Host is missing or an IP address, as a load balancer's is. DNS rebinding needs a name."""
    return not host or _is_address(_without_port(host.decode("latin-1")))


def check_origin(origin: bytes, options: Options, is_preflight: bool) -> bool:
    """Whether the origin is a listed one, which gets CORS headers. A preflight needs those, even from loopback."""
    allowed = {each.lower().rstrip("/") for each in options.http.allowed_origins}
    if "*" in allowed or origin.decode("latin-1").lower() in allowed:
        return True
    if is_preflight or not _IS_LOOPBACK_ORIGIN(origin):
        log.warning("Refused the Origin %.200r; to accept it, add it to options.http.allowed_origins", origin)
        raise HTTPError("This Origin is not in options.http.allowed_origins", 403)
    return False


def check_peer(address: str | None, fields: dict[bytes, bytes]) -> None:
    """For a server with no check: refuse a peer beyond loopback, also one that a proxy says it speaks for."""
    is_local = _is_local(address)
    if is_local and not fields.keys().isdisjoint(_FORWARDING_HEADERS):
        is_local = all(map(_is_local, _forwarded_for(fields)))
    if not is_local:
        cause = f"This server has no authentication, so it serves only its own machine: {WAYS_TO_OPEN}"
        log.warning("Refused a request. %s", cause)
        raise HTTPError(cause, 403)


@lru_cache(16)
def _is_local(address: str | None) -> bool:
    """No address means a Unix socket, and `testclient` is what Starlette's in-process client calls itself."""
    if not address or address in ("localhost", "testclient"):
        return True
    try:
        parsed = ip_address(address)
    except ValueError:
        return False
    return (getattr(parsed, "ipv4_mapped", None) or parsed).is_loopback


def _forwarded_for(fields: dict[bytes, bytes]) -> Iterator[str]:
    named = re.findall(rb'(?i)\bfor="?([^",;]*)', fields.get(b"forwarded", b""))
    for header in (b"x-forwarded-for", b"x-real-ip"):
        named += fields.get(header, b"").split(b",")
    for peer in (each.strip().decode("latin-1") for each in named):
        yield _without_port(peer).strip("[]") if peer.startswith("[") or peer.count(":") == 1 else peer


def _without_port(host: str) -> str:
    return re.sub(r":\d+\Z", "", host).lower()


def _is_address(name: str) -> bool:
    try:
        ip_address(name.strip("[]"))
    except ValueError:
        return False
    return True


async def check_credentials(settings: Authentication, headers: Headers) -> Principal | None:
    """The checks that need only the headers. None if there are none."""
    token, principal = _bearer_token(headers), None
    expected = [] if settings.api_key is None else [(token, settings.api_key)]
    if (custom := settings.custom_header) is not None:
        expected.append((headers.get(custom[0], ""), custom[1]))
    if expected:
        if not all([_same(given, secret) for given, secret in expected]):  # noqa: C419 - every one is compared
            raise Unauthorized(headers)
        principal = KEY_HOLDER
    if settings.oauth is not None and not (token and (principal := await settings.oauth.verify(token))):
        raise Unauthorized(headers)
    return principal


def _bearer_token(headers: Headers) -> str:
    scheme, _, token = headers.get("authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


def _same(given: str, secret: str) -> bool:
    """Digests, so that the time taken does not show the secret's length either."""
    return compare_digest(sha256(given.encode()).digest(), sha256(secret.encode()).digest())


def challenge(options: Options, error: MCPError | None, granted: Collection[str], root_path: str) -> str:
    """The value of WWW-Authenticate, for a 401 or for a 403 that more scopes would lift."""
    fields = {"realm": "MCP"}
    needed = getattr(error, "scopes", None)
    if needed or getattr(error, "presented", False):
        fields["error"] = "insufficient_scope" if needed else "invalid_token"
    if (oauth := options.authentication.oauth) is not None:
        fields["resource_metadata"] = _metadata_url(oauth.metadata["resource"], root_path)
        supported = oauth.metadata.get("scopes_supported", [])
        if scopes := _scopes_to_ask_for(needed, granted, supported) if needed else supported:
            fields["scope"] = " ".join(scopes)
    return "Bearer " + ", ".join(f'{name}="{value}"' for name, value in fields.items())


def _metadata_url(resource: str, root_path: str) -> str:
    """A sub-application gets no request outside its root path, so its metadata is in there."""
    parts = urlsplit(resource)
    path, root = parts.path.rstrip("/"), root_path.rstrip("/")
    root = root if f"{path}/".startswith(f"{root}/") else ""
    return f"{parts.scheme}://{parts.netloc}{root}{METADATA_PATH}{path.removeprefix(root)}"


def _scopes_to_ask_for(needed: Collection[str], granted: Collection[str], supported: Collection[str]) -> list[str]:
    """Some clients ask for just these, so they include what the token has. Entra ID knows only full names."""
    full_names = {name.rpartition("/")[2]: name for name in supported if "://" in name}
    wanted = {scope if scope in supported else full_names.get(scope, scope) for scope in needed}
    return sorted(wanted | {scope for scope in supported if scope in granted})
