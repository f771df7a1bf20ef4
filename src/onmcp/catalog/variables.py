"""From the variables of a template's match to a reader's arguments, and to the one URI that stands for them."""

import re
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from uuid import UUID

from onmcp.catalog.binding import Binding
from onmcp.catalog.templates import URITemplate
from onmcp.dispatch.base import log
from onmcp.protocol.codec import JSONObject
from onmcp.protocol.errors import InvalidArguments, ResourceNotFound
from onmcp.protocol.values import plain

# A NUL, a `..` segment, or a start at the root or at a drive.
_LEAVES_ITS_FOLDER = re.compile(r"\0|(^|[/\\])\.\.([/\\]|\Z)|^[/\\]|^[A-Za-z]:([/\\]|\.\.)").search
_ITEM_SEPARATOR = re.compile("[,&]")  # a repeated query variable is matched as its values joined by &
_SINGLE_DOT_SEGMENT = re.compile(r"(?<![^/])\./")


class Variables:
    """The variables of one template, as its reader takes them."""

    def __init__(self, template: URITemplate, binding: Binding | None, unsafe_paths: bool) -> None:
        self.unsafe_paths = unsafe_paths
        self.converter = None if binding is None or binding.takes_only_text else binding
        self.template = template
        self._warned = False

    def resolve(self, escaped: dict[str, str]) -> tuple[str, JSONObject]:
        """The canonical URI and the arguments.

        Raises:
            InvalidParams: If an escape is broken, or a query gives a variable twice.
            ResourceNotFound: If a path is unsafe, or an annotation rejects a value.
        """
        template, converter = self.template, self.converter
        lists = () if converter is None else converter.list_parameters
        texts: JSONObject = {}
        for name, value in escaped.items():
            if value.isalnum() and name not in lists:
                texts[name] = value
            elif name in lists:
                texts[name] = [self._text(name, item) for item in _ITEM_SEPARATOR.split(value)] if value else []
            else:
                texts[name] = self._text(name, value)
        if converter is None:
            return template.fill(texts), texts
        if (arguments := _converted(converter, texts)) is None:
            raise ResourceNotFound
        # Values that convert alike, such as 007 and 7, share the spelling that converts back to the same value.
        spelled = {name: _spell(arguments.get(name)) or text for name, text in texts.items()}
        if spelled != texts and _converted(converter, spelled) == arguments:
            texts = spelled
        return template.fill(texts), arguments

    def _text(self, name: str, escaped: str) -> str:
        template = self.template
        text = template.unescape(name, escaped)
        if self.unsafe_paths or name not in template.path:
            return text
        if name == template.greedy:
            text = _SINGLE_DOT_SEGMENT.sub("", text)
        if _LEAVES_ITS_FOLDER(text):
            if not self._warned:
                self._warned = True
                log.warning("Refused an unsafe path in %r of %s; unsafe_paths=True allows it", name, template.text)
            raise ResourceNotFound
        return text


def default_query(template: URITemplate, binding: Binding | None) -> str:
    """The query that a URI without one stands for."""
    if binding is None or not template.query:
        return ""
    defaults = {name: _spell(binding.default_of(name)) for name in template.query if name in binding.parameters}
    blank: JSONObject = dict.fromkeys(template.path, "")
    return template.fill(blank | defaults).removeprefix(template.fill(blank))


def _converted(converter: Binding, texts: JSONObject) -> JSONObject | None:
    try:
        return converter.read_texts(texts)
    except InvalidArguments:
        return None


def _spell(value: object) -> str | list[str] | None:
    """The usual text of a plain value. That of another object may not stand for it, or may be the server's secret."""
    match value:
        case Enum():
            return _spell(value.value)
        case bool():
            return "true" if value else "false"
        case str():
            return None if _LEAVES_ITS_FOLDER(value) else value  # a validator has made a server's path of it
        case int() | UUID():
            return str(value)
        case float():
            return repr(value + 0.0).removesuffix(".0")  # adding zero turns -0.0 into 0.0
        case Decimal() if abs(value.adjusted()) < 100:  # written out, 1e999999 would take a megabyte
            text = format(value or Decimal(), "f")
            return text.rstrip("0").removesuffix(".") if "." in text else text
        case datetime() if value.tzinfo and datetime.min.year < value.year < datetime.max.year:  # or UTC may overflow
            return str(plain(value.astimezone(UTC)))
        case date() | time() | timedelta():
            return str(plain(value))
        case list() | tuple() | set() | frozenset():
            items = [text for text in map(_spell, value) if isinstance(text, str)]
            return items if isinstance(value, list | tuple) else sorted(items)
    return None
