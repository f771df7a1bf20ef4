"""Splits a docstring into its description and what it says of each parameter.

Only the parameter and return sections are taken out, in the Google, NumPy, Sphinx and Epydoc styles. All the rest
stays as it was written, which no parser that rebuilds the text from its sections can promise.
"""

import inspect
import re
from textwrap import dedent
from typing import NamedTuple

_PARAMETERS = r"(?:(?:keyword|other) )?(?:args|arguments|params|parameters)|kwargs"
_HEADING = rf"(?:(?P<parameters>{_PARAMETERS})|returns?|yields?)"
_GOOGLE_HEADING = re.compile(rf"\s*{_HEADING}:(?P<rest>\s.*|)", re.IGNORECASE).fullmatch
_NUMPY_HEADING = re.compile(rf"\s*{_HEADING}:?", re.IGNORECASE).fullmatch
_UNDERLINE = re.compile(r"\s*-{3,}").fullmatch
_FIELD = re.compile(
    r"\s*[:@](?:(?:param|parameter|arg|argument|key|keyword)\s(?:[^:]*\s)?(?P<name>[\\*\w]+)\s*"
    r"|type\s[^:]+|returns?|rtype|yields?|ytype):(?P<text>.*)"
).fullmatch
_NAME = r"[`*\\]*\w+[`*]*"
_GOOGLE_ITEM = re.compile(
    rf"\s*(?:[-*] )?(?P<names>{_NAME}(?:, {_NAME})*)\s*(?:\(.*?\))?\s*(?::|--?\s)(?P<text>.*)"
).fullmatch
_BULLET = re.compile(r"\s*[-*] ").match
_REMARK = re.compile(
    r"\s*\**(?=[A-Z])(?i:notes?|warnings?|important|caution|danger|attention|tip|examples?|raises|see also)\**:"
).match
_NUMPY_ITEM = re.compile(rf"\s*(?P<names>{_NAME}(?:, {_NAME})*)\s*(?::.*)?(?P<text>)").fullmatch


class Docstring(NamedTuple):
    """The description, and the text of each documented parameter by its name."""

    description: str | None
    parameters: dict[str, str]


def read_docstring(text: str) -> Docstring:
    """Split a docstring of several lines, as it stands in `__doc__`."""
    whole = inspect.cleandoc(text).strip()
    lines = [line.rstrip() for line in whole.splitlines()]
    kept: list[str] = []
    parameters: dict[str, str] = {}
    start = 0
    while start < len(lines):
        end = _read_section(lines, start, parameters, kept)
        if end == start:
            kept.append(lines[start])
            end += 1
        elif not kept or not kept[-1]:  # a removed section leaves one blank line, not two
            while end < len(lines) and not lines[end]:
                end += 1
        start = end
    description = "\n".join(kept).strip() or ("" if parameters else whole)
    return Docstring(description or None, {name: text for name, text in parameters.items() if text})


def _read_section(lines: list[str], start: int, parameters: dict[str, str], kept: list[str]) -> int:
    """Where the parameter or return section that begins at `start` ends. That is `start` if none begins there.

    A remark among the parameters, such as `Warning: …`, is added to `kept`.
    """
    if field := _FIELD(lines[start]):
        end = _block_end(lines, start)
        if field["name"]:
            parameters[field["name"].strip("\\*")] = _joined(field["text"], lines[start + 1 : end])
        return end
    if (heading := _NUMPY_HEADING(lines[start])) and _is_underlined(lines, start):
        return _read_numpy_section(lines, start + 2, parameters if heading["parameters"] else None)
    if heading := _GOOGLE_HEADING(lines[start]):
        if heading["parameters"]:
            return _read_google_parameters(lines, start, parameters, kept) if not heading["rest"] else start
        end = _block_end(lines, start)
        return end if end > start + 1 or heading["rest"] else _returns_end(lines, start)
    return start


def _read_google_parameters(lines: list[str], start: int, parameters: dict[str, str], kept: list[str]) -> int:
    end = _block_end(lines, start)
    if end == start + 1:  # the items are not indented
        end = _paragraph_end(lines, start)
    position, items_end = start + 1, start
    while position < end:
        if not lines[position]:
            position += 1
            continue
        if not (item := _GOOGLE_ITEM(lines[position])):
            break  # prose, which the description keeps
        items_end = _block_end(lines, position)
        while items_end < end and lines[items_end] and not _is_next_item(lines[items_end], lines[position]):
            items_end += 1  # a continuation that is not indented
        if _REMARK(lines[position]):
            kept += dedent("\n".join(lines[position:items_end])).splitlines()
        else:
            _record(item, lines[position + 1 : items_end], parameters)
        position = items_end
    return items_end


def _is_next_item(line: str, item: str) -> bool:
    """Bullets under an item that has none are a list in its text, as of its choices."""
    return bool(_GOOGLE_ITEM(line) and (_BULLET(item) or not _BULLET(line)))


def _read_numpy_section(lines: list[str], position: int, parameters: dict[str, str] | None) -> int:
    end = position
    while position < len(lines) and not _is_underlined(lines, position):
        if not lines[position]:
            position += 1
            continue
        item, item_end = _NUMPY_ITEM(lines[position]), _block_end(lines, position)
        follows_gap = position > end
        has_text = item_end > position + 1 and lines[position + 1] and not _REMARK(lines[position])
        if (follows_gap and not has_text and not (item and " :" in item[0])) or (parameters is not None and not item):
            break  # prose, which the description keeps
        if item and parameters is not None:
            _record(item, lines[position + 1 : item_end], parameters)
        position = end = item_end
    return end


def _record(item: re.Match[str], continuation: list[str], parameters: dict[str, str]) -> None:
    for name in re.findall(r"\w+", item["names"]):
        parameters[name] = _joined(item["text"], continuation)


def _joined(first: str, continuation: list[str]) -> str:
    return "\n".join([first.strip(), dedent("\n".join(continuation))]).strip()


def _block_end(lines: list[str], start: int) -> int:
    """The end of the line at `start` and of those that are indented under it, without trailing blank lines."""
    indent, end = _indent(lines[start]), start + 1
    for position in range(start + 1, len(lines)):
        if lines[position]:
            if _indent(lines[position]) <= indent:
                break
            end = position + 1
    return end


def _paragraph_end(lines: list[str], start: int) -> int:
    """The next blank line, or the next heading such as `Raises:`."""
    for position in range(start + 1, len(lines)):
        if not lines[position] or re.fullmatch(r"\s*[A-Z]\w+( \w+)?:", lines[position]):
            return position
    return len(lines)


def _returns_end(lines: list[str], start: int) -> int:
    """The end of a return section that is not indented."""
    end = _paragraph_end(lines, start)
    return next((position for position in range(start + 1, end) if _REMARK(lines[position])), end)


def _is_underlined(lines: list[str], position: int) -> bool:
    return position + 1 < len(lines) and bool(_UNDERLINE(lines[position + 1]))


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())
