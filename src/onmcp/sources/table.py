"""The rows of a SQL table or view as resources."""

import ast
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from operator import itemgetter
from typing import Any, Unpack
from urllib.parse import quote

import orjson
import sqlalchemy as sql
from sqlalchemy.exc import NoSuchTableError

from onmcp.catalog.route import Instances
from onmcp.catalog.source import Changes, Source, SourceFields
from onmcp.protocol.codec import JSONObject
from onmcp.protocol.errors import BadResult, InvalidParams
from onmcp.sources.columns import Expression, cell
from onmcp.sources.database import Database, Rows
from onmcp.sources.keys import KeyColumn, SQLiteKeyColumn, escaped, spell

MAX_KEY_LENGTH = 1 << 16
_TEXT_OR_INFINITY = re.compile(r"""(['"])(?:\\.|(?!\1).)*+\1?|inf""")
_SQLITE_TYPES = {int: "integer", float: "real", str: "text", bytes: "blob"}

Names = str | Iterable[str]


class Table(Source):
    """The rows of a table or view, as resources. `resources.add_table` makes one, and describes the arguments."""

    _is_exclusive = True
    _may_stop_early = False

    _changes: Changes | None = None

    def __init__(
        self,
        database: str | sql.URL | sql.Engine,
        table: str,
        *,
        uri: str | None,
        columns: Names | None,
        key: Names | None,
        schema: str | None,
        **fields: Unpack[SourceFields],
    ) -> None:
        self._database = Database(database)
        try:
            kinds, primary = _describe(self._database.engine, table, schema)
        finally:
            self._database.close()
        keys = primary if key is None else _listed(key)
        fields.setdefault("name", table)
        super().__init__(uri or _default_uri(table, keys), mime_type="application/json", **fields)
        if uri and key is None:
            keys = self.template.variables
        self._names = list(kinds) if columns is None else _listed(columns)
        self._check(table, kinds, keys)
        self._literals = re.split(r"\{[^{}]*\}", self.key)
        self._prepare(sql.table(table, *map(sql.column, kinds), schema=schema), kinds, keys, primary)

    def uri_of(self, *key: object) -> str:
        """Return the URI of a row.

        Args:
            *key: The values of the row's key, in the URI's order.

        Raises:
            TypeError: There is not one value for each column of the key.
        """
        if len(key) != len(self.template.variables):
            raise TypeError(f"A row of {self.key} is named by: {', '.join(self.template.variables)}")
        return self._uris([[column.as_selected(value) for column, value in zip(self._keys, key, strict=True)]])[0]

    def row_changed(self, *key: object) -> None:
        """Tell the row's subscribers. Call it from any thread, once the change is committed.

        Args:
            *key: The values of the row's key, in the URI's order.

        Raises:
            TypeError: There is not one value for each column of the key.
        """
        uri = self.uri_of(*key)
        if changes := self._changes:
            changes.updated(uri)

    def list_changed(self) -> None:
        """Tell clients that rows came or went."""
        if changes := self._changes:
            changes.list_changed()

    def page(self, after: str | None, limit: int) -> Iterable[tuple[object, JSONObject]]:
        """Return the positions and listings of up to `limit` rows, in the key's order.

        Raises:
            InvalidParams: `after` is not a position in this table.
        """
        listings, positions = self._fetch(after, limit)
        return zip(positions, listings, strict=True)

    def read(self, variables: dict[str, str]) -> str | None:
        """Return a row as a JSON object, or None if there is no row with this key.

        Raises:
            BadResult: Several rows have the key.
        """
        texts = [variables[name] for name in self.template.variables]
        rows = self._spelled(texts, self._select_row, self._select_rows)
        if len(rows) > 1:
            raise BadResult(self._why_shared(*rows[:2]))
        if not rows:
            return None
        cells = zip(self._names, self._writers, rows[0][len(texts) :], strict=True)
        return orjson.dumps({name: None if value is None else write(value) for name, write, value in cells}).decode()

    def watch(self, changes: Changes) -> Callable[[], None]:
        """Send announcements to `changes`. The function returned ends that, and closes the connections."""

        def stop() -> None:
            self._changes = None
            self._database.close()

        self._changes = changes
        return stop

    def _why_shared(self, first: tuple[Any, ...], second: tuple[Any, ...]) -> str:
        for name, one, other in zip(self._key_names, map(type, first), map(type, second), strict=False):
            if one is not other:
                types = " and as ".join(label for kind, label in _SQLITE_TYPES.items() if kind in (one, other))
                return f"Several rows have this URI, because {name!r} holds this value as {types}; use one type for it"
        return "Several rows have this key; the URI's variables must name columns that are unique"

    def _fetch(self, after: str | None, limit: int) -> Instances:
        """What a listing calls in place of `page`, whose pairs it would only take apart again."""
        start, rows = -len(self._keys), list[tuple[Any, ...]]()
        while room := limit - len(rows):
            found = (
                self._database.fetch(self._select_keys.limit(room)) if after is None else self._rows_after(after, room)
            )
            rows += self._first_of_each_uri(found)
            if len(found) < room:
                break
            after = str(found[-1][start:])
        if any(self._tidies):
            rows = [self._tidied(row) for row in rows]
        listings = [{"uri": uri, "name": uri, "mimeType": "application/json"} for uri in self._uris(rows)]
        return listings, [row[start:] for row in rows]  # a slice is a tuple, whatever class of row the driver has

    def _first_of_each_uri(self, rows: Rows) -> Rows:
        """To SQLite, 1 and '1' are two keys. They have one URI, and may be many pages apart."""
        for index, key in enumerate(self._keys):
            values = [*map(itemgetter(index), rows)]
            if (earlier := key.earlier_types(values)) is None:
                continue
            # A twin on an earlier page has the first row's leading columns, so one seek in the index finds it.
            same = [
                each.column == each.bind_position(value)
                for each, value in zip(self._keys[:index], rows[0], strict=False)
            ]
            if len(set(map(type, values))) > 1 or self._database.fetch(
                self._select_keys.where(*same, earlier).limit(1)
            ):
                return [row for row in rows if self._is_first(row)]
        return rows

    def _is_first(self, row: tuple[Any, ...]) -> bool:
        if all(key.earlier_types([value]) is None for key, value in zip(self._keys, row, strict=True)):
            return True
        return self._spelled([*map(spell, row)], self._select_key, self._select_keys)[:1] == [row]

    def _spelled(self, texts: list[str], query: sql.Select[Any], unfiltered: sql.Select[Any]) -> Rows:
        """The rows whose key has this spelling in a URI."""
        values: dict[str, object] = {}
        try:
            for index, key in enumerate(self._keys):
                values |= key.lookup_values(f"key{index}", texts[index])
        except ValueError:
            return []
        found = self._database.fetch_filtered(query, unfiltered, values) or ()
        # The database takes 007 for 7, and perhaps BOB for bob. A guard does not, so a row has one URI only.
        return [row for row in found if [*map(spell, self._tidied(row[: len(texts)]))] == texts]

    def _uris(self, keys: Sequence[Sequence[object]]) -> list[str]:
        """Column by column, which is several times faster than filling the template row by row."""
        uris = self._literals[:1] * len(keys)
        for index, literal in enumerate(self._literals[1:]):
            values = escaped([key[index] for key in keys])
            uris = [f"{uri}{value}{literal}" for uri, value in zip(uris, values, strict=True)]
        return uris

    def _check(self, table: str, kinds: JSONObject, keys: list[str]) -> None:
        if unknown := [name for name in (*keys, *self._names) if name not in kinds]:
            raise ValueError(f"{table!r} has no column {unknown[0]!r}; it has {', '.join(kinds)}")
        if not self._names:
            raise ValueError("columns= names no column")
        if len(keys) != len(self.template.variables):
            raise ValueError(f"{self.key!r} needs one variable for each column of the key: {', '.join(keys)}")
        if not re.match(r"[A-Za-z][A-Za-z0-9+.-]*:", self.key) or re.search(r"\{[+?]", self.key):
            raise ValueError(f"A table's uri has a scheme and plain variables, as in 'crm://a/{{id}}': {self.key!r}")
        if re.search(r"\}[\w.~%-]*\{", self.key):
            raise ValueError(f"A key could hold what separates the variables of {self.key!r}; put / between them")

    def _prepare(self, table: sql.TableClause, kinds: JSONObject, keys: list[str], primary: list[str]) -> None:
        dialect = self._database.engine.name
        key_column = SQLiteKeyColumn if dialect == "sqlite" else KeyColumn
        self._key_names = keys
        self._keys = [key_column(table.c[name], kinds[name], dialect) for name in keys]
        shown, order = [key.shown.label(None) for key in self._keys], [key.column for key in self._keys]

        # A row of the listing starts with what the URI shows and ends with its position. Mostly those are the same.
        positions = [key.position.label(None) for key in self._keys]
        if all(key.position is key.shown for key in self._keys):
            positions = []
        self._tidies = [key.tidy for key in self._keys] * (2 if positions else 1)
        self._select_keys = (
            sql.select(*shown, *positions).where(*(key.is_not_null() for key in self._keys)).order_by(*order)
        )
        if not primary or not set(primary) <= set(keys):
            self._select_keys = self._select_keys.group_by(*order)

        values, self._writers = zip(*(cell(table.c[name], kinds[name], dialect) for name in self._names), strict=True)
        self._select_rows = sql.select(*shown, *(value.label(None) for value in values)).limit(2)
        lookups = [key.lookup(f"key{index}") for index, key in enumerate(self._keys)]
        self._select_row, self._select_key = self._select_rows.where(*lookups), self._select_keys.where(*lookups)

    def _tidied(self, row: Sequence[object]) -> tuple[object, ...]:
        return tuple(tidy(value) if tidy else value for tidy, value in zip(self._tidies, row, strict=False))

    def _rows_after(self, after: str, limit: int) -> Rows:
        """For the key (a, b): the rest of this a, and then the later ones.

        Each of those is one seek in the key's index. Firebird and SQL Server have no `(a, b) > (?, ?)`, and its
        equivalent with OR reads all the earlier rows of this a again for every page.
        """
        pairs, rows = self._parse(after), list[tuple[Any, ...]]()
        while pairs and len(rows) < limit:
            column, value = pairs.pop()
            conditions = [*(outer == same for outer, same in pairs), column > value]
            query = self._select_keys.where(*conditions).limit(limit - len(rows))
            if (found := self._database.fetch_filtered(query, self._select_keys)) is None:
                raise InvalidParams("Invalid cursor")
            rows += found
        return rows

    def _parse(self, after: str) -> list[tuple[Expression, Expression]]:
        """Each column of the key, with its value in the cursor."""
        with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            position = _literal(after) if len(after) <= MAX_KEY_LENGTH else None
            if type(position) is tuple:
                return [(key.column, key.bind_position(value)) for key, value in zip(self._keys, position, strict=True)]
        raise InvalidParams("Invalid cursor")


def _literal(text: str) -> object:
    """What `repr` wrote. It writes infinity, which SQLite can store, as a name."""
    return ast.literal_eval(_TEXT_OR_INFINITY.sub(lambda found: "1e999" if found[0] == "inf" else found[0], text))


def _describe(engine: sql.Engine, table: str, schema: str | None) -> tuple[JSONObject, list[str]]:
    """Each column's type, and the primary key."""
    inspector = sql.inspect(engine)
    try:
        kinds = {str(column["name"]): column["type"] for column in inspector.get_columns(table, schema)}
        return kinds, inspector.get_pk_constraint(table, schema)["constrained_columns"]
    except NoSuchTableError:
        known = ", ".join([*inspector.get_table_names(schema), *inspector.get_view_names(schema)][:50])
        raise ValueError(f"The database has no table or view {table!r}; it has {known or 'none'}") from None


def _default_uri(table: str, keys: list[str]) -> str:
    if not keys:
        raise ValueError(f"{table!r} has no primary key; name its unique columns in key=, or in uri= as variables")
    return "/".join([f"db://{quote(table, '')}", *("{" + re.sub(r"\W", "_", name) + "}" for name in keys)])


def _listed(names: Names) -> list[str]:
    return [names] if isinstance(names, str) else list(names)
