"""JSON in and out."""

import json
import re
from typing import Any

import orjson
import pybase64
from pydantic_core import from_json, to_json

from onmcp.protocol.errors import BadResult, ParseError
from onmcp.protocol.explaining import explain
from onmcp.protocol.finite import NotFinite, check_finite
from onmcp.protocol.values import plain

JSONObject = dict[str, Any]

SMALL_BYTES = 1 << 16
"""A message up to this size is served however much a host holds for others."""
MAX_NESTING = 200  # fixed by pydantic's parser


def decode(data: bytes | bytearray | str) -> Any:
    """Parse strict JSON. Raises ParseError."""
    try:
        return from_json(data, allow_inf_nan=False)
    except ValueError as error:
        cause = str(error).replace("recursion limit exceeded", f"nested deeper than the limit of {MAX_NESTING} levels")
        raise ParseError(f"Invalid JSON: {cause}") from None


def encode(values: Any) -> bytes:
    """One line of UTF-8, from values that are JSON already."""
    try:
        data = orjson.dumps(values)
    except orjson.JSONEncodeError:  # an integer past 64 bits, or a lone surrogate
        text = json.dumps(values, ensure_ascii=False, separators=(",", ":"))
        return without_surrogates(text).encode()
    return data if len(data) <= SMALL_BYTES else trimmed(data)


def trimmed(data: bytes) -> bytes:
    """For what may have to wait: orjson's bytes keep 4 KiB at least, and up to 16 times their size, allocated."""
    return bytes(memoryview(data))


def serialize(value: object) -> tuple[Any, str]:
    """An application's value as plain JSON values, and as their text.

    Raises:
        BadResult: It has no JSON, or holds NaN or infinity. The message names the type and the place.
    """
    try:
        copy = plain(value)
    except (RecursionError, ValueError, TypeError) as error:
        raise BadResult(explain(value, error)) from error
    return copy, result_text(copy, is_finite=True)


def to_plain(value: object) -> Any:
    """The plain JSON values of `serialize`."""
    return serialize(value)[0]


def result_text(values: Any, is_finite: bool = False) -> str:
    """The JSON text of plain values that the application produced. Raises BadResult as `serialize` does."""
    try:
        return encode_finite(values, is_finite).decode()
    except NotFinite as error:
        raise BadResult(explain(values, error)) from None
    except ValueError as error:
        raise BadResult("The result cannot be written as JSON: it is nested too deep") from error


def encode_finite(values: Any, is_finite: bool = False) -> bytes:
    """Like `encode`, but raises NotFinite where that would write null for a number, and ValueError for deep nesting.

    Args:
        values: Plain values.
        is_finite: Their numbers have been checked already.
    """
    try:
        data = orjson.dumps(values)
        is_finite = is_finite or data.rfind(b"null") < 0  # on Python 3.11, up to four times as quick as `in`
    except orjson.JSONEncodeError:  # an integer past 64 bits, a lone surrogate, or deep nesting
        try:
            data = to_json(values)
        except ValueError as error:
            if "surrogate" not in str(error):
                raise
            data = encode(values)
    if not is_finite:
        check_finite(values)
    return data


def to_base64(data: bytes | bytearray | memoryview) -> str:
    """Standard base64, with padding."""
    return pybase64.b64encode_as_string(data.tobytes() if isinstance(data, memoryview) else data)


def without_surrogates(text: str) -> str:
    """With U+FFFD for each half of a surrogate pair, which UTF-8 cannot hold."""
    return re.sub("[\ud800-\udfff]", "\ufffd", text)
