"""What the entries of all four catalogs share.

An `Entry` is the application's view, and shows only documented members. The package keeps the rest in its
`EntryState`. Clients see neither: they are served from an `Offer`, the snapshot that a catalog takes when it publishes.
"""

import threading
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from copy import deepcopy
from types import MappingProxyType
from typing import Any, ClassVar, Generic, NamedTuple, Self, TypedDict, TypeVar, overload

from blinker import Signal
from pydantic import ValidationError

from onmcp.catalog.binding import Binding
from onmcp.catalog.route import Route
from onmcp.dispatch.base import Dispatcher
from onmcp.options import as_scopes
from onmcp.protocol.codec import JSONObject
from onmcp.protocol.listings import Icon, ToolAnnotations
from onmcp.protocol.model import Model, wire_name
from onmcp.spelling import Spelled, members_of

T = TypeVar("T")
E = TypeVar("E", bound="Entry")
E_co = TypeVar("E_co", bound="Entry", covariant=True)
M_co = TypeVar("M_co", covariant=True)

Scopes = frozenset[str]
NO_SCOPES = Scopes()

EditableFields = tuple[JSONObject, Scopes, bool]
"""An entry's listing, its scopes and whether it is enabled, as the application sees them."""

SOURCE_MARK = " source"  # ends a source's key, so that a template of the same shape has a key of its own
DISABLED = " "  # starts the key of a disabled resource, template or source, as it starts no URI

_editing = threading.RLock()


def allows(granted: Scopes | None, needed: Scopes) -> bool:
    """`granted` is None for a caller who started the process, and so may see all."""
    return granted is None or needed <= granted


class EntryFields(TypedDict, total=False):
    """Keywords that every `add` and every decorator takes."""

    icons: Sequence[Icon] | None
    meta: Mapping[str, Any] | None
    scopes: Iterable[str] | str
    dispatcher: Dispatcher | None
    tags: Iterable[str] | str
    enabled: bool


class Inclusion(NamedTuple, Generic[M_co]):
    """How one module includes another."""

    module: M_co
    """The module that is included."""
    prefix: str | None
    """What goes, with `_`, before the names of its tools and prompts."""
    scopes: Scopes
    """What a caller needs for any of its entries, beside the entry's own."""


Path = tuple[Inclusion[Any], ...]
"""The way from a server to a module, from the outermost inclusion inwards."""


class Offer(NamedTuple, Generic[E_co]):
    """An entry as clients are offered it. A change makes a new one."""

    entry: E_co
    key: str
    """What it is filed and sorted under: the name of a tool or a prompt, else a normal form of the URI or template."""
    listing: JSONObject
    """In wire form. Never change it."""
    scopes: Scopes
    binding: Binding | None
    route: Route | None
    """For a template or a source."""
    enabled: bool
    path: Path
    """The way to the entry's module. `key`, `listing` and `scopes` have taken in its prefixes and scopes."""


class EntryState:
    """The package's side of an entry."""

    __slots__ = ("binding", "draft", "edited", "enabled", "key", "listing", "route", "scopes", "slot", "tags")

    def __init__(self, key: str, slot: str, binding: Binding | None, route: Route | None) -> None:
        self.key = key
        self.slot = slot  # the same for keys that mean the same
        self.binding = binding
        self.route = route
        self.draft: JSONObject  # replaced, never changed
        self.listing: JSONObject  # the draft as last published, which lags during a batch
        self.scopes = NO_SCOPES
        self.enabled = True
        self.tags: set[str] | None = None
        self.edited: tuple[Signal, ...] = ()  # of each catalog that the entry has joined; a signal holds it weakly


class Listed(Generic[T]):
    """A field that clients see. It lives in the entry's listing, and reads as a value that cannot be changed."""

    def __init__(self, load: Callable[[Any], T] | None = None) -> None:
        self._load = load

    def __set_name__(self, owner: type, name: str) -> None:
        self._key = wire_name(name)

    @overload
    def __get__(self, entry: None, owner: type) -> Self: ...
    @overload
    def __get__(self, entry: "Entry", owner: type) -> T: ...
    def __get__(self, entry: "Entry | None", owner: type) -> Any:
        if entry is None:
            return self
        value = entry._draft.get(self._key)
        return value if value is None or self._load is None else self._load(value)

    def __set__(self, entry: "Entry", value: T) -> None:
        entry._edit(lambda draft: entry._validated(draft | {self._key: value}))


class Entry(Spelled):
    """Something that a server offers. Assign to a field, and it is checked and clients are told."""

    _model: ClassVar[type[Model]]
    _entry_state: EntryState

    dispatcher: Dispatcher | None = None
    """Where the bound function runs, if not on the server's dispatcher."""
    needs: frozenset[str] = frozenset()
    """The names of onmcp's own extensions that a server declares while it offers this entry, such as `tasks`."""
    title = Listed[str | None]()
    """A name for people to read."""
    description = Listed[str | None]()
    """What it is, for people and for models."""
    icons = Listed[Sequence[Icon] | None](lambda icons: tuple(map(Icon.from_wire, icons)))
    """Pictures that a client may show beside it."""
    meta = Listed[Mapping[str, Any] | None](lambda meta: MappingProxyType(deepcopy(meta)))
    """Listed as `_meta`. To change it, assign a new dict."""

    def __init__(
        self, key: str, slot: str, fields: JSONObject, binding: Binding | None = None, route: Route | None = None
    ) -> None:
        state = EntryState(key, slot, binding, route)
        object.__setattr__(self, "_entry_state", state)  # without the spelling check, which start-up would notice
        if scopes := fields.pop("scopes", None):
            state.scopes = as_scopes(scopes)
        if dispatcher := fields.pop("dispatcher", None):
            self.dispatcher = dispatcher
        if "tags" in fields:
            self.tags = fields.pop("tags")
        if "enabled" in fields:
            state.enabled = bool(fields.pop("enabled"))
        try:
            state.draft = state.listing = self._validated(fields)
        except ValidationError as error:
            for fault in error.errors():
                if fault["type"] == "extra_forbidden" and len(fault["loc"]) == 1:
                    name = str(fault["loc"][0])
                    given = wire_name(name) if wire_name(name) in fields else name  # which may have displaced ours
                    taker = f"{type(self).__name__} {key!r}"
                    raise ValueError(unknown_keyword(taker, given, self._keywords())) from None
            raise

    @property
    def key(self) -> str:
        """The URI, the URI template or the name, as it was added. A catalog's `get` and `remove` take it."""
        return self._entry_state.key

    @property
    def name(self) -> str:
        """What clients call it, after the prefixes of the modules that it is in."""
        return self._entry_state.key

    @property
    def function(self) -> Callable[..., Any] | None:
        """The function that was bound to it, or None if events serve it."""
        return None if self._binding is None else self._binding.function

    @property
    def scopes(self) -> frozenset[str]:
        """A caller needs all of them to list, use or watch this entry."""
        return self._entry_state.scopes

    @scopes.setter
    def scopes(self, scopes: Iterable[str] | str) -> None:
        self._edit(lambda draft: draft, as_scopes(scopes))

    @property
    def enabled(self) -> bool:
        """False makes it absent for clients, who are told.

        Raises:
            ValueError: On enabling, if another module has taken its key meanwhile. It then stays disabled.
        """
        return self._entry_state.enabled

    @enabled.setter
    def enabled(self, enabled: bool) -> None:
        if bool(enabled) != self.enabled:
            self._edit(lambda draft: draft, enabled=bool(enabled))

    @property
    def tags(self) -> set[str]:
        """Labels for the application's own use. Clients never see them."""
        state = self._entry_state
        if state.tags is None:
            state.tags = set()
        return state.tags

    @tags.setter
    def tags(self, tags: Iterable[str] | str) -> None:
        self._entry_state.tags = {tags} if isinstance(tags, str) else set(tags or ())

    @property
    def _draft(self) -> JSONObject:
        return self._entry_state.draft

    @property
    def _listing(self) -> JSONObject:
        return self._entry_state.listing

    @property
    def _binding(self) -> Binding | None:
        return self._entry_state.binding

    def _keywords(self) -> set[str]:
        """What can be assigned to an entry can also be given when it is added."""
        kind: type = type(self)
        members = {name: getattr(kind, name, None) for name in members_of(kind)}
        assignable = (name for name, each in members.items() if isinstance(each, Listed) or getattr(each, "fset", None))
        return {*assignable, *EntryFields.__optional_keys__}

    def _validated(self, fields: JSONObject) -> JSONObject:
        return self._model.build(fields).to_wire()

    def _need(self, extension: str, is_needed: bool) -> None:
        self.needs = self.needs | {extension} if is_needed else self.needs - {extension}
        self._edit(lambda draft: draft)

    def _edit(
        self, revise: Callable[[JSONObject], JSONObject], scopes: Scopes | None = None, enabled: bool | None = None
    ) -> None:
        state = self._entry_state
        with _editing:
            former = (state.draft, state.scopes, state.enabled)
            state.draft, state.scopes = revise(state.draft), state.scopes if scopes is None else scopes
            state.enabled = state.enabled if enabled is None else enabled
        for index, edited in enumerate(state.edited):
            try:
                edited.send(self, former=former)
            except ValueError:  # a clash
                restore(self, former, state.edited[:index])
                raise

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.key}>"


def unknown_keyword(taker: str, name: str, known: Collection[str]) -> str:
    """The message for a keyword that `taker` does not have. It names the one that was probably meant."""
    from difflib import get_close_matches

    if "input_schema" in known and name in ToolAnnotations.model_fields.keys() - known:
        hint = f"use annotations=ToolAnnotations({name}=...)"
    elif meant := get_close_matches(name.lower(), known, 1, 0.7):
        hint = f"use {meant[0]!r}"
    else:
        hint = f"its keywords include {', '.join(sorted(known))}"
    return f"{taker} takes no keyword {name!r}; {hint}"


def state_of(entry: Entry) -> EntryState:
    return entry._entry_state


def edit(entry: Entry, revise: Callable[[JSONObject], JSONObject]) -> None:
    """Replace the entry's listing with what `revise` makes of it, and tell its catalogs."""
    entry._edit(revise)


def restore(entry: Entry, former: EditableFields, catalogs: Iterable[Signal]) -> None:
    """Undo an edit, and tell the catalogs that have taken it, by their signals."""
    state = entry._entry_state
    undone = (state.draft, state.scopes, state.enabled)
    state.draft, state.scopes, state.enabled = former
    for edited in catalogs:
        edited.send(entry, former=undone)


def publish(entry: E) -> Offer[E]:
    """A snapshot of the entry as it is now, for clients."""
    state = entry._entry_state
    state.listing = listing = state.draft
    fields = (entry, state.slot, listing, state.scopes, state.binding, state.route, state.enabled, ())
    return tuple.__new__(Offer, fields)  # twice as quick as the constructor, which start-up notices
