"""The values of numpy, pandas and database drivers as ordinary ones of Python's, one level at a time."""

import sys
from collections.abc import Callable, Iterable, Mapping
from decimal import Decimal
from typing import Any, NamedTuple

import pybase64

from onmcp.protocol.foreign import cache_by_class, class_names
from onmcp.protocol.records import refuse

PACKAGES = ("numpy", "pandas", "sqlalchemy", "sqlite3")

_DECIMALS_OF_UNIT = {"ns": 9, "ps": 12, "fs": 15, "as": 18}


class Members(NamedTuple):
    """An object's names and values. Unlike a dict, it keeps two of the same name, so that they can be refused."""

    pairs: list[tuple[Any, Any]]


@cache_by_class
def unwrapper_of(kind: type) -> Callable[[Any], Any] | None:
    """What turns a value of this class into an ordinary one. None if it is of none of these libraries."""
    return next((_UNWRAPPERS[name] for name in class_names(kind, PACKAGES) if name in _UNWRAPPERS), None)


def is_row(kind: type) -> bool:
    """Whether it is a database's row."""
    return unwrapper_of(kind) is row_members


def row_cells(row: Any) -> list[Any]:
    """A row's values as they are, but for bytes, which are in base64."""
    cells = row.values() if isinstance(row, Mapping) else row
    return [pybase64.b64encode_as_string(cell) if isinstance(cell, bytes | memoryview) else cell for cell in cells]


def row_members(row: Any) -> Members:
    """The `row_cells` with their columns' names. SQLAlchemy's `_fields` is public, as a named tuple's is."""
    return _members(row._fields if hasattr(row, "_fields") else row.keys(), row_cells(row))


def _members(names: Iterable[Any], values: Iterable[Any]) -> Members:
    return Members(list(zip(names, values, strict=True)))


def _numpy_array(array: Any) -> Any:
    if array.dtype.kind in "MmV":  # `tolist` would give a time as a count of nanoseconds, and a record without names
        return list(array) if array.ndim else array[()]
    return array.tolist()


def _numpy_duration(duration: Any) -> Any:
    """Python's own durations have no months, and nothing shorter than a microsecond."""
    unit = sys.modules["numpy"].datetime_data(duration.dtype)[0]
    if duration != duration:
        return None
    if unit in ("Y", "M"):
        return _iso_duration(int(duration.astype("timedelta64[M]").astype("int64")), "P{}M")
    if unit in _DECIMALS_OF_UNIT and duration != duration.astype("timedelta64[us]"):
        ticks = int(duration.astype(f"timedelta64[{unit}]").astype("int64"))
        return _iso_duration(Decimal(f"{ticks}e-{_DECIMALS_OF_UNIT[unit]}"), "PT{:f}S")
    return duration.astype("timedelta64[us]").item()


def _iso_duration(amount: int | Decimal, form: str) -> str:
    return "-" * (amount < 0) + form.format(abs(amount))


def _cells(column: Any) -> list[Any]:
    return [None if missing else cell for cell, missing in zip(column.tolist(), column.isna(), strict=True)]


def _is_labelled(index: Any) -> bool:
    """Whether an index holds data, and not only the rows' positions."""
    if index.name is not None or (len(index) > 0 and index.dtype.kind not in "iu"):
        return True
    labels: list[int] = index.tolist()
    return labels != [*range(len(index))]


def _series(series: Any) -> Any:
    """A list has only positions, so any other labels make it an object."""
    return _members(series.index, _cells(series)) if _is_labelled(series.index) else _cells(series)


def _frame(frame: Any) -> list[Members]:
    columns = [(name, _cells(column)) for name, column in frame.items()]
    if _is_labelled(frame.index):
        index = frame.iloc[:, :0].set_axis([], axis="columns").reset_index()
        levels = [(name, _cells(level)) for name, level in index.items()]
        levels = [level for level in levels if level not in columns]  # one may be a column already
        if frame.index.names == [None] and "index" in dict(columns):
            levels = [("level_0", cells) for _, cells in levels]  # as pandas names it then
        columns = levels + columns
    names = [name for name, _ in columns]
    rows = zip(*(cells for _, cells in columns), strict=True)
    return [_members(names, row) for row in rows]


_UNWRAPPERS: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(("Row", "RowMapping"), row_members),
    "ndarray": _numpy_array,
    "datetime64": lambda moment: str(moment) if moment == moment else None,
    "timedelta64": _numpy_duration,
    "void": lambda record: _members(record.dtype.names, row_cells(record)) if record.dtype.names else refuse(record),
    "floating": float,
    "clongdouble": refuse,
    "generic": lambda scalar: scalar.item(),
    "DataFrame": _frame,
    "Series": _series,
    "MultiIndex": list,
    **dict.fromkeys(("Index", "ExtensionArray"), _cells),
    **dict.fromkeys(("NaTType", "NAType"), lambda _: None),
    "Timestamp": lambda moment: moment.isoformat() if moment.nanosecond else moment.to_pydatetime(),
    "Timedelta": lambda duration: duration.isoformat() if duration.nanoseconds else duration.to_pytimedelta(),
    **dict.fromkeys(("Period", "Interval", "dtype", "ExtensionDtype"), str),
}
