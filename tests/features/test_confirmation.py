"""`confirm=` and `on_confirm`. The dialogs are in tests/desktop."""

import asyncio
import json
import queue
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from enum import Enum
from typing import Annotated

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import Field, SecretStr

import onmcp
from onmcp import DetachedCall, Extension, HTTPHost, MCPModule, MCPServer, Response, ToolError
from onmcp.engine.call import current_call
from onmcp.protocol import methods
from tests.features.talk import ASKABLE, accept, converse, failure, text, wait
from tests.wire import ERAS, LEGACY, MODERN, PATIENCE, Http, eventually

CALL = {"name": "delete", "arguments": {"sku": "A-1"}}
YES, NO = accept(), {"action": "decline"}


@pytest.fixture(params=ERAS)
def client(request, connect):
    return connect(request.param, capabilities=ASKABLE)


@pytest.fixture
def modern(connect):
    return connect(capabilities=ASKABLE)


@pytest.fixture
def deleted(server):
    deleted = []

    @server.tool(confirm="Delete {sku}?")
    def delete(sku: str):
        deleted.append(sku)
        return "Deleted"

    @server.tool(confirm="Archive {sku}?")
    def archive(sku: str, response: Response):
        if response.ask.elicit("first", "First?") and response.ask.elicit("second", "Second?"):
            deleted.append(sku)
        return "Archived"

    return deleted


@pytest.fixture
def asked(server):
    """Gives the next question of `on_confirm`."""
    questions = queue.Queue()
    server.on_confirm = lambda session, request, question: questions.put(question)
    return lambda: questions.get(timeout=PATIENCE)


@pytest.fixture
def agreed(server):
    """The questions of an `on_confirm` that accepts them all."""
    questions = []
    server.on_confirm = lambda session, request, question: (questions.append(question), question.accept())
    return questions


def resume(client, result, answer, call=CALL):
    answers = dict.fromkeys(result["inputRequests"], answer)
    return client.result("tools/call", **call, inputResponses=answers, requestState=result["requestState"])


def message_of(result):
    (question,) = result["inputRequests"].values()
    return question["params"]["message"]


def test_the_call_waits_for_a_yes_while_others_are_served(server, client, deleted, asked):
    server.tools.add("count", call=lambda: len(deleted))
    id, question = client.begin("tools/call", **CALL), asked()
    assert (question.text, question.details, question.is_open) == ("Delete A-1?", "", True)
    assert text(client.tool("count")) == "0"
    question.accept()
    question.accept()
    question.decline()
    assert text(client.reply(id)["result"]) == "Deleted"
    assert deleted == ["A-1"]
    assert not question.withdrawn


def test_a_no_is_final_and_keeps_the_handlers_from_running(server, client, deleted, asked):
    server.on_request_tool = lambda *_: deleted.append("handler")
    id, question = client.begin("tools/call", **CALL), asked()
    question.decline()
    question.accept()
    assert "declined" in failure(client.reply(id)["result"])
    assert deleted == []


def test_validation_and_guards_come_first(server, client, deleted, agreed):
    assert "sku" in failure(client.tool("delete"))

    @server.on_request
    def refuse(session, request, response):
        raise ToolError("Not today")

    assert failure(client.result("tools/call", **CALL)) == "Not today"
    assert agreed == []


def test_a_failing_handler_is_no_yes(server, client, deleted):
    server.on_confirm = lambda session, request, question: (question.accept(), 1 / 0)
    assert "Internal error" in failure(client.result("tools/call", **CALL))
    assert deleted == []


@pytest.mark.parametrize("cause", ["cancel", "answer_seconds", "handler_seconds", "stop"])
def test_a_withdrawn_question_takes_no_late_yes(server, host, connect, deleted, asked, cause):
    client, limits = connect(LEGACY), server.options.limits
    limits.stop_seconds = 3 * PATIENCE
    if cause.endswith("seconds"):
        setattr(limits, cause, 0.5)
    id, question = client.begin("tools/call", **CALL), asked()
    question.on_withdrawn = (withdrawn := threading.Event()).set
    if cause == "cancel":
        client.notify("notifications/cancelled", requestId=id)
    else:
        host.active = cause != "stop"
        assert "may have run" not in json.dumps(client.reply(id))
    wait(withdrawn)
    question.accept()
    question.on_withdrawn.connect((late := threading.Event()).set)
    wait(late)
    host.stop()
    assert question.withdrawn
    assert deleted == []


def test_hanging_up_withdraws_the_question(host, client, deleted, asked):
    id, question = client.begin("tools/call", **CALL), asked()
    client.hang_up(id)
    question.on_withdrawn = (withdrawn := threading.Event()).set
    wait(withdrawn)
    question.accept()
    host.stop()
    assert deleted == []


def test_waiting_questions_are_bounded(server, client, deleted, asked):
    server.options.limits.confirmations = 1
    id, question = client.begin("tools/call", **CALL), asked()
    assert "confirmations" in client.error("tools/call", **CALL)["message"]
    question.decline()
    client.reply(id)
    id = client.begin("tools/call", **CALL)
    asked().accept()
    assert text(client.reply(id)["result"]) == "Deleted"


@pytest.mark.parametrize("answer", [YES, NO, {"action": "cancel"}])
def test_the_clients_user_is_asked_where_nobody_else_is(client, deleted, answer):
    reply, (question,) = converse(client, [answer], **CALL)
    assert question["params"]["message"] == "Delete A-1?"
    assert (deleted, reply["result"]["isError"]) == ((["A-1"], False) if answer is YES else ([], True))


@pytest.mark.parametrize("version", [*ERAS, "2025-03-26"])
def test_with_nobody_to_ask_the_call_is_refused(connect, deleted, version):
    assert "nobody can be asked" in connect(version).error("tools/call", **CALL)["message"]
    assert deleted == []


def test_further_questions_need_no_second_yes_from_the_client(client, deleted):
    _, questions = converse(client, [YES] * 3, **CALL | {"name": "archive"})
    assert [each["params"]["message"] for each in questions] == ["Archive A-1?", "First?", "Second?"]
    assert deleted == ["A-1"]


def test_further_questions_need_no_second_local_yes(client, deleted, agreed):
    converse(client, [YES] * 2, **CALL | {"name": "archive"})
    assert (len(agreed), deleted) == (1, ["A-1"])


@pytest.mark.parametrize("first", [YES, NO])
def test_a_state_that_is_sent_again_brings_a_new_question(modern, deleted, first):
    question = modern.result("tools/call", **CALL)
    resume(modern, question, first)
    assert message_of(resume(modern, question, YES)) == "Delete A-1?"
    assert len(deleted) == (first is YES)


def test_no_round_of_a_local_yes_can_be_sent_again(server, modern, deleted, agreed):
    call = CALL | {"name": "archive"}
    first = modern.result("tools/call", **call)
    second = resume(modern, first, YES, call)
    assert text(resume(modern, second, YES, call)) == "Archived"
    server.on_confirm = lambda session, request, question: question.decline()
    assert all("declined" in failure(resume(modern, each, YES, call)) for each in (first, second))
    assert deleted == ["A-1"]


def test_an_answer_that_was_not_asked_for_is_no_yes(modern, deleted):
    answers = dict.fromkeys(modern.result("tools/call", **CALL)["inputRequests"], YES)
    assert message_of(modern.result("tools/call", **CALL, inputResponses=answers)) == "Delete A-1?"
    assert deleted == []


def test_a_clients_yes_never_stands_in_for_a_local_one(server, modern, deleted):
    question = modern.result("tools/call", **CALL)
    server.on_confirm = lambda session, request, question: question.decline()
    assert "declined" in failure(resume(modern, question, YES))
    assert deleted == []


def test_a_local_yes_counts_on_no_other_worker(server, modern, deleted, agreed):
    worker = MCPServer()
    server.options.signing_key = worker.options.signing_key = "k" * 32
    worker.tools.add("archive", call=lambda sku: deleted.append(sku), confirm="Archive {sku}?")
    worker.on_confirm = lambda session, request, question: question.decline()
    call = CALL | {"name": "archive"}
    with HTTPHost(worker, port=0) as host, Http(host.url, capabilities=ASKABLE) as other:
        assert "declined" in failure(resume(other, modern.result("tools/call", **call), YES, call))


def test_a_modules_handler_is_asked_for_its_own_tools_by_their_own_names(server, client, deleted):
    server.include(module := MCPModule(), prefix="old")
    module.tools.add("delete", call=lambda sku: "Gone", confirm="Drop {sku}?")
    seen = []
    module.on_confirm = lambda session, request, question: (seen.append(request.params.name), question.accept())
    assert text(client.tool("old_delete", sku="B")) == "Gone"
    converse(client, [NO], **CALL)
    assert seen == ["delete"]


def test_a_marked_method_is_confirmed(server, client, agreed):
    class Stock:
        @onmcp.tool(confirm="Drop {sku}?")
        def drop(self, sku: str):
            return "Gone"

    server.publish(Stock(), prefix="stock")
    assert text(client.tool("stock_drop", sku="B")) == "Gone"
    assert [each.text for each in agreed] == ["Drop B?"]


def test_a_handler_that_returns_its_yes_is_told_how_to_give_it(server, client, deleted, caplog):
    server.on_confirm = lambda session, request, question: True
    failure(client.result("tools/call", **CALL))
    assert "question.accept()" in caplog.text
    assert deleted == []


def test_a_client_cannot_keep_a_local_yes_by_renewing_its_state(server, modern, deleted, agreed, monkeypatch):
    call, clock = CALL | {"name": "archive"}, time.time
    result = modern.result("tools/call", **call)
    for later in (400, 800):
        monkeypatch.setattr(time, "time", lambda later=later: clock() + later)
        result = resume(modern, result, None, call)
    assert len(agreed) == 2


@pytest.mark.anyio
@pytest.mark.parametrize("mode", ["legacy", MODERN])
async def test_the_official_clients_user_confirms(host, deleted, mode):
    from mcp import Client, types

    async def answer(context, params):
        return types.ElicitResult(action="accept" if params.message == "Delete A-1?" else "decline")

    async with Client(host.url, mode=mode, elicitation_callback=answer) as client:
        assert [(await client.call_tool("delete", {"sku": sku})).is_error for sku in ("A-1", "B")] == [False, True]
    assert deleted == ["A-1"]


def test_a_tool_that_a_handler_answers_is_confirmed(server, client, agreed):
    entry = server.tools.add("wipe")
    entry.input_schema.properties.add("disk", False, "string")
    entry.confirm = "Wipe {disk}?"
    server.on_request_tool = lambda session, request, response: response.result.content.add_text("Wiped")
    assert text(client.tool("wipe", disk="C")) == text(client.tool("wipe")) == "Wiped"
    entry.confirm = None
    client.tool("wipe")
    assert [each.text for each in agreed] == ["Wipe C?", "Wipe (not given)?"]


def test_each_call_of_a_batch_needs_its_own_yes(connect, deleted, asked):
    client = connect("2025-03-26")
    with ThreadPoolExecutor() as elsewhere:
        response = elsewhere.submit(client.post, [client.message("tools/call", **CALL) for _ in range(2)])
        first, second = asked(), asked()
        first.accept()
        second.decline()
    assert sorted(reply["result"]["isError"] for reply in json.load(response.result())) == [False, True]
    assert deleted == ["A-1"]


def test_each_inner_call_needs_its_own_yes(server, client, deleted, agreed):
    @server.tool
    async def twice():
        for _ in range(2):
            await server.mcp_engine.perform_inner(current_call(), methods.CALL_TOOL, CALL)

    client.tool("twice")
    assert len(agreed) == len(deleted) == 2


class Detaching(Extension):
    """Answers at once, and then runs the call, saying yes to whatever the client is asked."""

    id = "test/detaching"

    def __init__(self):
        super().__init__()
        self.outcomes = queue.Queue()

    async def intercept(self, call, proceed):
        self.task = asyncio.create_task(self.finish(DetachedCall(call, proceed)))
        call.answer({"content": []})

    async def finish(self, detached):
        outcome = await detached.run()
        while questions := outcome["result"].get("inputRequests"):
            outcome = await detached.run(dict.fromkeys(questions, YES))
        self.outcomes.put(outcome["result"])


def test_a_detached_call_is_confirmed_once_after_its_client_has_left(server, host, deleted, asked):
    server.include(extension := Detaching())
    with Http(host.url, MODERN, capabilities=ASKABLE) as client:
        client.tool("archive", sku="A-1")
    question = asked()
    assert deleted == []
    question.accept()
    assert text(extension.outcomes.get(timeout=PATIENCE)) == "Archived"
    assert deleted == ["A-1"]


class Colour(Enum):
    RED = "red"


def test_the_text_has_the_validated_arguments(server, modern, agreed):
    @server.tool(confirm="{{{count}}} {colour} {price:.2f} {tags} {key} {note!r} {size}")
    def paint(
        count: int,
        colour: Colour,
        price: Decimal,
        tags: list[str],
        key: SecretStr,
        size: Annotated[int, Field(alias="Size")],
        note: str = "none",
    ): ...

    arguments = {"count": "07", "colour": "red", "tags": ["é", "b"], "key": "hush", "Size": 1}
    for price in ("1.5", "1e999999"):
        modern.tool("paint", price=price, **arguments)
    assert agreed[0].text == """{7} red 1.50 ["é", "b"] ********** 'none' 1"""
    assert "1E+999999" in agreed[1].text


@pytest.mark.parametrize(
    "wording",
    ["{skew}", "{}", "{0}", "{sku.upper}", "{sku[0]}", "{sku:>1000}", "{sku:{sku}}", "{response}", "{sku", "}", " "],
)
def test_a_text_that_cannot_be_filled_is_refused_at_registration(server, wording):
    def delete(sku: str, response: Response): ...

    with pytest.raises(ValueError, match="confirm="):
        server.tools.add("delete", call=delete, confirm=wording)
    with pytest.raises(TypeError, match="text of a question"):
        server.tools.add("delete", call=delete, confirm=True)
    assert "delete" not in server.tools


def test_awkward_arguments_stay_text(modern, deleted, agreed):
    for sku in ("<b>{sku}</b>\n\u202e\x00", "e" + "\u0301" * 6, "x" * 1_000_000):
        modern.tool("delete", sku=sku)
    markup, accents, long = agreed
    assert markup.text == r"Delete <b>{sku}</b>\n\u202e\x00?"
    assert accents.text == "Delete e" + "\u0301" * 4 + r"\u0301\u0301?"
    assert long.text == f"Delete {'x' * 200}… (1,000,000 characters)?"
    assert long.details == f"sku:\n{'x' * 20_000}… (1,000,000 characters)"


@pytest.mark.parametrize(
    ("change", "runs"),
    [
        pytest.param(lambda module: module.tools.remove("wipe"), False, id="removed"),
        pytest.param(lambda module: module.tools.add("wipe", call=lambda: "Other"), False, id="replaced"),
        pytest.param(lambda module: setattr(module.tools.get("wipe"), "enabled", False), False, id="disabled"),
        pytest.param(lambda module: setattr(module, "enabled", False), False, id="module disabled"),
        pytest.param(lambda module: setattr(module.tools.get("wipe"), "title", "Wipe"), True, id="edited"),
    ],
)
def test_a_yes_does_not_run_a_tool_that_has_gone_meanwhile(server, client, asked, change, runs):
    module, wiped = MCPModule("disk"), []
    module.tools.add("wipe", call=lambda: wiped.append(True), confirm="Wipe?")
    server.include(module, prefix="disk")
    id = client.begin("tools/call", name="disk_wipe")
    question = asked()
    change(module)
    question.accept()
    assert client.reply(id)["result"]["isError"] != runs
    assert bool(wiped) == runs


def answer_after(change, client, answer, call=CALL):
    """Call a tool, make the change while the client is asked, and return the result of answering."""
    if client.version == MODERN:
        question = client.result("tools/call", **call)
        change()
        return resume(client, question, answer, call)
    id, question = client.begin("tools/call", **call), client.heard()
    change()
    client.answer(question, answer)
    return client.reply(id)["result"]


@pytest.mark.parametrize("answer", [NO, {"action": "cancel"}, {"action": "reject"}])
@pytest.mark.parametrize(
    "change",
    [
        pytest.param(lambda server: setattr(server.tools.get("delete"), "confirm", None), id="no question"),
        pytest.param(lambda server: setattr(server.tools.get("delete"), "confirm", "Sure?"), id="another text"),
        pytest.param(lambda server: server.tools.add("delete", call=server.tools.get("delete").function), id="new"),
        pytest.param(lambda server: server.on_confirm(lambda _, __, question: question.accept()), id="a handler"),
    ],
)
def test_a_clients_no_holds_whatever_has_changed(server, client, deleted, change, answer):
    assert "declined" in failure(answer_after(lambda: change(server), client, answer))
    assert deleted == []


def test_a_no_holds_when_it_is_sent_again_or_without_its_state(server, modern, deleted):
    question = modern.result("tools/call", **CALL)
    server.tools.get("delete").confirm = None
    results = [resume(modern, question, NO) for _ in range(2)]
    results.append(modern.result("tools/call", **CALL, inputResponses=dict.fromkeys(question["inputRequests"], NO)))
    assert all("declined" in failure(each) for each in results)
    assert deleted == []


def test_a_no_to_a_tools_own_question_reaches_the_tool(server, client):
    @server.tool(confirm="Tidy?")
    def tidy(response: Response):
        return (answer := response.ask.elicit("confirm-all", "All of it?")) and answer.action

    assert text(converse(client, [YES, NO], name="tidy")[0]["result"]) == "decline"


@pytest.mark.parametrize("field", ["confirm", "title"])
def test_a_clients_yes_runs_a_tool_that_was_only_edited(server, client, deleted, field):
    assert text(answer_after(lambda: setattr(server.tools.get("delete"), field, None), client, YES)) == "Deleted"


@pytest.mark.parametrize("wording", ["Delete {sku}?", "Drop {sku}?", None])
def test_a_clients_yes_does_not_run_a_replacement(server, client, deleted, wording):
    def replace():
        server.tools.add("delete", call=server.tools.get("delete").function, confirm=wording)

    assert "replaced" in failure(answer_after(replace, client, YES))
    assert deleted == []


def test_a_local_yes_does_not_pass_to_a_replacement_between_questions(server, client, deleted, agreed):
    def replace():
        server.tools.add("archive", call=lambda sku: deleted.append(sku), confirm="Archive {sku}?")

    assert "replaced" in failure(answer_after(replace, client, YES, CALL | {"name": "archive"}))
    assert deleted == []


def let_the_clock_advance():
    before = time.time()
    eventually(lambda: time.time() > before)


@pytest.mark.parametrize("change", [None, "replaced", "another module"])
def test_a_clients_yes_counts_on_another_worker_unless_the_tool_is_another(server, modern, change):
    def document(name):
        module = MCPModule(name)
        module.tools.add("delete", call=lambda sku: "Deleted", confirm="Delete {sku}?")
        return module

    worker, first, second = MCPServer(), document("first"), document("second")
    server.options.signing_key = worker.options.signing_key = "k" * 32
    server.include(document("first"))
    worker.include(first)
    let_the_clock_advance()
    question = modern.result("tools/call", **CALL)
    if change:
        first.enabled = False
        worker.include(document("first") if change == "replaced" else second)
    with HTTPHost(worker, port=0) as host, Http(host.url, capabilities=ASKABLE) as other:
        result = resume(other, question, YES)
        if change:
            assert message_of(result) == "Delete A-1?"
            result = resume(other, result, YES)
        assert text(result) == "Deleted"


def test_a_published_method_is_confirmed_through_its_entry(server, client, asked):
    class Disk:
        def wipe(self):
            return "Wiped"

    module = server.publish(disk := Disk(), tools=["wipe"])
    with pytest.raises(ValueError, match="leave one of them out"):
        server.tools.add("wipe", call=disk.wipe, confirm="Wipe?")
    module.tools.get("wipe").confirm = "Wipe?"
    id = client.begin("tools/call", name="wipe")
    asked().decline()
    assert client.reply(id)["result"]["isError"]


def test_a_blank_argument_can_be_seen(modern, deleted, agreed):
    for sku in ("", "  "):
        modern.tool("delete", sku=sku)
    assert [question.text for question in agreed] == ['Delete ""?', 'Delete "  "?']


def test_a_handler_that_returns_false_has_declined(server, client, deleted):
    server.on_confirm = lambda session, request, question: False
    assert "declined" in client.tool("delete", sku="A-1")["content"][0]["text"]
    assert deleted == []


def test_any_argument_leaves_the_question_short_and_printable(modern, deleted, agreed):
    @settings(max_examples=40)
    @given(st.text(max_size=8), st.integers(1, 100))
    def check(piece, times):
        modern.tool("delete", sku=piece * times)
        shown = agreed[-1].text
        assert shown.isprintable()
        assert len(shown) < 240
        assert (shown[:7], shown[-1]) == ("Delete ", "?")

    check()


@pytest.mark.parametrize(("numbers", "result"), [([1, 2, 2], "Saved 2"), ([1, 2, 3], "The question changed each time")])
def test_a_text_that_changes_is_asked_once_more_and_no_more(server, client, numbers, result):
    @server.tool(confirm="Save {number}?")
    def save(number: int = Field(default_factory=iter(numbers).__next__)):
        return f"Saved {number}"

    reply, questions = converse(client, [YES, YES], name="save")
    assert [each["params"]["message"] for each in questions] == ["Save 1?", "Save 2?"]
    assert reply["result"]["content"][0]["text"].startswith(result)
