"""What an answer to `confirm=` covers when the request runs again, and finds its tool anew by name.

Beside each confirmation, the request's signed answers have a record of the tool that it is about. The process that
asked knows that very entry. Another worker has entries of its own, and takes the yes for one that has the same origin
and is older than the question.
"""

import os
import re
import time
from typing import Any
from weakref import WeakKeyDictionary

from onmcp.catalog.entry import Offer
from onmcp.catalog.tools import ToolEntry
from onmcp.engine.call import Call
from onmcp.engine.questionnaire import Answer, digest
from onmcp.features.confirmation import declined
from onmcp.protocol.errors import ToolError

_CLIENTS_KEY = re.compile(r"confirm-[0-9a-f]{64}")
_RECORD = "-tool"  # follows the confirmation's key

_tokens = WeakKeyDictionary[object, str]()


def gone() -> ToolError:
    """What the model reads after a yes that came too late."""
    return ToolError("The tool was removed or replaced while it waited to be confirmed, so it did not run")


def identity(thing: object) -> str:
    """Unlike `id`, it is never used again, here or in another process."""
    return f"{_tokens.setdefault(thing, os.urandom(8).hex())}-{os.getpid()}"


def record_tool(call: Call[Any, Any], key: str) -> str:
    """Note which tool the confirmation under `key` is about, and return the key of that record.

    Raises:
        ToolError: It is about another already.
    """
    questionnaire, offer = call.draft.questions(), call.offer
    assert offer is not None
    questionnaire.make_single_use(own_key := key + _RECORD)
    _check_tool(call, own_key, offer)
    record = {
        "name": offer.key,
        "server": identity(call.session.server),
        "entry": identity(offer.entry),
        "origin": _origin(offer),
        "asked_at": time.time(),
    }
    questionnaire.answers.setdefault(own_key, Answer(None, record))
    return own_key


def check_consent(call: Call[Any, Any]) -> None:
    """Look at answers as they arrive, since the tool that they will reach may ask another question by now, or none.

    Raises:
        ToolError: The client's user did not say yes, or the tool has been replaced.
    """
    questionnaire = call.draft.questions()
    for key, (_, result) in questionnaire.answers.items():
        if _CLIENTS_KEY.fullmatch(key) and not (isinstance(result, dict) and result.get("action") == "accept"):
            raise declined()
    for key in questionnaire.single_use & questionnaire.answers.keys():
        if key.endswith(_RECORD):
            _check_tool(call, key, call.session.server.mcp_directory.tool(questionnaire.answers[key].result["name"]))


def _check_tool(call: Call[Any, Any], key: str, offer: Offer[ToolEntry] | None) -> None:
    answers = call.draft.questions().answers
    if key not in answers:
        return
    record = answers[key].result
    if record["server"] == identity(call.session.server):
        if offer is None or identity(offer.entry) != record["entry"]:
            raise gone()
    elif offer is not None and (wording := offer.entry.confirm_text) is not None:
        is_same = wording.made_at < record["asked_at"] and _origin(offer) == record["origin"]
        if not is_same:  # this worker may only have been slow to add it, so the user is asked again
            del answers[key]
            answers.pop(key.removesuffix(_RECORD), None)


def _origin(offer: Offer[ToolEntry]) -> str:
    return digest([offer.binding and offer.binding.name, *(each.module.name for each in offer.path)])
