"""`confirm=`: getting a yes from the application, the person at its window or the client's user.

A yes is kept among the request's single-use answers, so it lasts while the tool asks further questions and runs again,
and ends with the run that asks none. A local yes has a key that no client is ever asked for, and that only this
process looks for.
"""

import asyncio
import threading
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import partial

from onmcp.catalog.confirm_text import ConfirmText
from onmcp.dispatch.gui import GUIThread
from onmcp.dispatch.loop import call_on
from onmcp.engine.call import Call
from onmcp.engine.questionnaire import Answer, digest
from onmcp.features.asking.consent import gone, identity, record_tool
from onmcp.features.component import ServerComponent, dispatcher_of
from onmcp.features.confirmation import Confirmation, declined
from onmcp.protocol.errors import LimitExceeded, MissingCapability, ToolError
from onmcp.protocol.params import CallParams
from onmcp.protocol.questions import ELICIT, missing_capability
from onmcp.protocol.results import ToolResult

ToolCall = Call[CallParams, ToolResult]
Present = Callable[[Confirmation], Awaitable[None]]

_MAX_TEXTS = 2  # of one call: the application's state may well change once while the user reads


class Confirming:
    """One server's confirmations."""

    def __init__(self, server: ServerComponent) -> None:
        self._server = server
        self._lock = threading.Lock()  # under ASGI, a server may be served from several loops
        self._waiting = 0

    @contextmanager
    def gate(self, call: ToolCall, wording: ConfirmText) -> Iterator[Callable[[], Awaitable[None]]]:
        """Around one run of a tool. What it yields returns after a yes or a question to the client, and else raises."""
        keys: list[str] = []

        async def confirm() -> None:
            text, details = wording.fill(call.params.arguments)
            sent = call.request.raw["params"]
            subject = f"confirm-{digest([sent['name'], sent.get('arguments') or {}])}"
            key = subject + digest(text)
            present = self._presenter(call)
            keys.append(key := key if present is None else f"{key}-{identity(self._server)}")
            keys.append(record_tool(call, key))
            questionnaire = call.draft.questions()
            questionnaire.make_single_use(key)
            _refuse_changing_text(subject, questionnaire.single_use)
            if present is None:
                _ask_client(call, key, text)
            elif (yes := questionnaire.answers.get(key)) is None or yes.result < time.time():
                await self._ask_here(call, present, text, details)
                # Each round renews the state, so the yes has an end of its own.
                questionnaire.answers[key] = Answer(None, time.time() + self._server.options.limits.answer_seconds)
            self._check_still_offered(call)

        try:
            yield confirm
        finally:
            for key in () if call.draft.has_asked() else keys:
                call.draft.questions().answers.pop(key, None)

    def _check_still_offered(self, call: ToolCall) -> None:
        """An answer may take minutes, in which the application can close a document or turn read-only."""
        assert call.offer is not None
        current = self._server.mcp_directory.tool(call.offer.key)
        if current is None or current.entry is not call.offer.entry:
            raise gone()

    def _presenter(self, call: ToolCall) -> Present | None:
        """What puts a question to somebody on this side, if there is anybody."""
        server = self._server
        if server.on_confirm.handlers or call.is_heard_inside(server.on_confirm):
            return lambda question: call.fire_inwards(server.on_confirm, lambda: not question.is_open, question)
        assert call.offer is not None
        dispatchers = [dispatcher_of(server, call.path[:depth]) for depth in range(len(call.path) + 1)]
        for dispatcher in (*dispatchers, call.offer.entry.dispatcher):
            if isinstance(dispatcher, GUIThread):
                return partial(_show_dialog, dispatcher, f"{server.title or server.name}: an assistant asks")
        return None

    async def _ask_here(self, call: ToolCall, present: Present, text: str, details: str) -> None:
        server, seconds = self._server, self._server.options.limits.answer_seconds
        answers: asyncio.Queue[bool] = asyncio.Queue()
        answered = partial(call_on, asyncio.get_running_loop(), answers.put_nowait)
        dispatcher = dispatcher_of(server, call.path)
        question = Confirmation(text, details, answered, dispatcher, server.observer_backlog, call.path)
        try:
            with self._place(), _waiting_for_answer(call):
                async with asyncio.timeout(seconds) as deadline:
                    await present(question)
                    is_yes = await answers.get()
        except TimeoutError:
            if not deadline.expired():
                raise
            raise ToolError(f"Nobody confirmed the call within {seconds:g} seconds, so it did not run") from None
        finally:
            question.withdraw()
        if not is_yes:
            raise declined()

    @contextmanager
    def _place(self) -> Iterator[None]:
        with self._lock:
            if self._waiting >= (limit := self._server.options.limits.confirmations):
                raise LimitExceeded("Too many calls are waiting to be confirmed", "confirmations", limit)
            self._waiting += 1
        try:
            yield
        finally:
            with self._lock:
                self._waiting -= 1


def _refuse_changing_text(subject: str, keys: set[str]) -> None:
    """A yes is to one text. Each round validates the arguments anew, so a default of the time would ask for ever."""
    if len({key.removeprefix(subject).partition("-")[0] for key in keys if key.startswith(subject)}) > _MAX_TEXTS:
        raise ToolError(
            "The question changed each time that it was confirmed, so the tool did not run. It shows a value that the "
            "server makes anew, such as a default of the time or a random id. Give that value in the arguments"
        )


@contextmanager
def _waiting_for_answer(call: ToolCall) -> Iterator[None]:
    """Have the wait end at once when the host stops or the caller hangs up, in any revision."""
    while call.outer is not None:
        call = call.outer
    link, began = call.link, call.began
    if call in link.load.calls:  # detached work outlives its connection
        if link.is_gone:
            raise declined()
        link.on_gone += (call.cancel,)
    call.waits_for_client = True
    call.began = None if call.inner is None else began  # or a refusal would say that the tool may have run
    try:
        yield
    finally:
        call.began, call.waits_for_client = began, False
        link.on_gone = tuple(each for each in link.on_gone if each != call.cancel)


async def _show_dialog(dispatcher: GUIThread, title: str, question: Confirmation) -> None:
    def show() -> None:  # in one job, so that a caller who gives up meanwhile leaves no dialog behind
        question.on_withdrawn.connect(dispatcher.show_question(title, question), dispatcher=dispatcher)

    await dispatcher.call(show)


def _ask_client(call: ToolCall, key: str, text: str) -> None:
    missing = missing_capability(ELICIT, {}, call.request.client_capabilities, call.revision)
    if missing:
        raise MissingCapability(
            f"The tool {call.params.name} runs only after a confirmation, and nobody can be asked: "
            "the client has not declared elicitation, and the server has no window and no on_confirm handler",
            {"requiredCapabilities": missing},
        )
    answer = call.response.ask.elicit(key, text)
    if answer is not None and answer.action != "accept":
        raise declined()
