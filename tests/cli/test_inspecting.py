"""list, read, call and watch, in pipes."""

import json
import subprocess
import sys
from typing import Literal

import pytest
from pydantic import create_model

from onmcp import ToolResponse
from tests.cli.running import ONMCP, SHOP, environment, failure, onmcp, output, started
from tests.cli.shop import BYTES, HOSTILE, TEXT
from tests.client.scripted import command
from tests.client.test_child import SECRETS
from tests.portable import command_line, interrupt
from tests.wire import PATIENCE, eventually


def test_list_gives_a_pipe_one_line_for_each_entry():
    rows = [" ".join(line.split()) for line in output("list", SHOP).decode().splitlines()]
    assert rows[0] == "Shop 2.1 (MCP 2026-07-28)"
    assert "shop://logo image/png 1.02 kB" in rows
    assert "add a=integer b?=integer Add two integers." in rows
    assert "greet name tone? Greet a customer." in rows
    assert any(row.startswith("shop://orders/{id}") and row.endswith("needs to know.") for row in rows)
    assert "".join(rows).isprintable()


def test_json_holds_the_servers_text_in_escapes(host):
    text = output("list", host.url, "--json").decode()
    listed = json.loads(text)
    assert text.replace("\n", "").isprintable()
    assert listed["serverInfo"]["name"] == "Shop"
    assert {each["uri"]: each.get("description") for each in listed["resources"]}["shop://text"] == HOSTILE
    assert [len(listed[key]) for key in ("resourceTemplates", "tools", "prompts")] == [1, 9, 1]
    assert json.loads(output("read", host.url, "shop://text", "--json"))["contents"][0]["text"] == TEXT


def test_pipes_and_files_get_text_and_bytes_unchanged(host, tmp_path):
    assert output("read", host.url, "shop://text", env={"PYTHONIOENCODING": "ascii"}) == TEXT.encode()
    assert output("read", host.url, "shop://logo") == BYTES
    assert output("read", host.url, "shop://logo", "-o", tmp_path / "logo") == b""
    assert (tmp_path / "logo").read_bytes() == BYTES


def test_a_failed_read_leaves_the_file_as_it_was(host, tmp_path):
    (kept := tmp_path / "kept").write_text("before")
    assert "shop://none: Resource not found" in failure("read", host.url, "shop://none", "-o", kept)
    assert kept.read_text() == "before"


def test_a_folder_is_a_target_and_its_code_is_not_run(tmp_path):
    (tmp_path / "click.py").write_text("raise SystemExit(3)")
    command = json.loads(output("config", tmp_path, "--client", "cursor"))["mcpServers"].popitem()[1]
    uri = f"file:///{tmp_path.name}/click.py"
    assert output("read", tmp_path, uri) == b"raise SystemExit(3)"
    assert subprocess.run([command["command"], *command["args"]], cwd=tmp_path, input=b"").returncode == 0


@pytest.mark.slow
def test_a_command_may_start_the_official_sdks_server(tmp_path):
    (script := tmp_path / "official server.py").write_text(
        "from mcp.server.mcpserver import MCPServer\n"
        "server = MCPServer('official')\n"
        "@server.tool()\n"
        "def double(n: int) -> int: return 2 * n\n"
        "server.run()"
    )
    assert output("call", command_line(sys.executable, script), "double", "n=21") == b"42"


def test_arguments_take_their_types_from_the_schema(host, server):
    server.options.strict_arguments = True
    words = ["text=007=x", "number=1.5", "flag=true", "items=[1, 2]", 'other:={"a": null}']
    sent = json.loads(output("call", host.url, "echo", *words, "--json"))["structuredContent"]
    assert sent == {"text": "007=x", "number": 1.5, "flag": True, "items": [1, 2], "other": {"a": None}}


def test_a_tools_image_goes_to_the_file_and_its_text_to_the_pipe(host, tmp_path):
    assert output("call", host.url, "picture", "-o", tmp_path / "logo") == b"The logo"
    assert (tmp_path / "logo").read_bytes() == BYTES
    done = onmcp("call", host.url, "picture")
    assert (done.returncode, done.stdout) == (0, b"The logo")
    assert b"image/png" in done.stderr


def test_a_failed_tool_still_gives_scripts_its_result(host):
    done = onmcp("call", host.url, "refuse", "--json")
    assert (done.returncode, json.loads(done.stdout)["isError"]) == (1, True)
    assert done.stderr.startswith(b"onmcp: refuse failed: Out of stock a\\x1b") and done.stderr.count(b"\n") == 1


def test_a_childs_exception_is_named_without_its_traceback():
    assert "ZeroDivisionError: the divisor was zero" in failure("call", SHOP, "crash")


@pytest.mark.parametrize(
    ("answers", "outcome"),
    [(b"large\n2\n\n", b"accept size='large' count=2 gift=False"), (b"", b"cancel None"), (b"x\n", b"cancel None")],
)
def test_a_script_answers_on_standard_input(host, answers, outcome):
    assert output("call", host.url, "buy", input=answers) == outcome


@pytest.mark.parametrize(
    ("mark", "encoding", "is_understood"),
    [
        ("", "utf-8", True),
        *(("\ufeff", each, True) for each in ("utf-8", "utf-16-le", "utf-16-be")),
        ("", "cp1252", False),
    ],
)
def test_piped_answers_arrive_as_written_or_not_at_all(host, server, mark, encoding, is_understood):
    @server.tool
    def greet(response: ToolResponse) -> str | None:
        answer = response.ask.elicit("who", "Who?", create_model("Name", first=str, last=str))
        return answer and f"{answer.action} {answer.content}"

    done = onmcp("call", host.url, "greet", input=f"{mark}Zoë\r\nMüller\r\n".encode(encoding))
    assert done.stdout.decode() == ("accept first='Zoë' last='Müller'" if is_understood else "cancel None")
    assert (b"UTF-8" in done.stderr) != is_understood


def test_a_choice_among_several_may_hold_a_comma(host, server):
    cities = list[Literal["Paris", "Paris, Texas", "Rome (Italy)"]]

    @server.tool
    def tour(response: ToolResponse) -> str | None:
        answer = response.ask.elicit("where", "Where?", create_model("Tour", cities=cities))
        return answer and "|".join(answer.content.cities)

    answers = b"Paris, Texas ,Paris, Rome (Italy)\n"
    assert output("call", host.url, "tour", input=answers) == b"Paris, Texas|Paris|Rome (Italy)"


def test_lines_left_by_a_cancelled_form_do_not_answer_the_next_question(host, server):
    @server.tool
    def tidy(response: ToolResponse) -> str | None:
        form = response.ask.elicit("form", "How?", create_model("Plan", days=int, keep_backup=bool))
        consent = response.ask.elicit("consent", "Erase everything?")
        return form and consent and f"{form.action} {consent.action}"

    assert output("call", host.url, "tidy", input=b"seven\ny\nn\n") == b"cancel cancel"


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        ("list URL --wrong", 2, "--wrong"),
        ("call URL add a", 2, "NAME=VALUE"),
        ("call URL add a=x", 1, "add failed"),
        ("call URL missing", 1, "missing"),
        ("call URL add a=1 -o nowhere/out", 1, "Cannot write nowhere/out"),
        ("call URL count pause=30 --timeout 1.5", 1, "timeout of 1.5 s"),
        ("list URL/wrong", 1, "404"),
        ("list CLOSED", 1, "connection refused"),
        ("list acme.stock", 1, "write app:NAME"),
        ("list missing.py", 1, "'missing.py' is not a URL, a folder"),
        ("list localhost:8000/mcp", 1, "Begin a URL with http://"),
        ("run .", 1, "use onmcp serve"),
        ("bridge acme.stock", 1, "write app:NAME"),
        ("bridge .", 2, "use onmcp install"),
        ("bridge ftp://127.0.0.1/", 1, "not an HTTP URL"),
    ],
)
def test_a_failure_is_one_line(host, closed_url, arguments, status, cause):
    words = arguments.replace("CLOSED", "\0").replace("URL", host.url).replace("\0", closed_url).split()
    assert cause in failure(*words, status=status)


def test_credentials_come_from_the_environment(host, server):
    server.options.authentication.api_key = "sesame"
    server.options.authentication.custom_header = ("X-Tenant", "seven")
    assert "ONMCP_API_KEY" in failure("list", host.url)
    env = {"ONMCP_API_KEY": "sesame", "ONMCP_HEADERS": "X-Tenant: seven"}
    assert output("call", host.url, "add", "a=2", env=env) == b"3"
    assert "sesame" not in failure("list", host.url, env={"ONMCP_API_KEY": "sesame\nmore"})


def test_a_closed_pipe_ends_it_silently(host):
    command, pipe = [*ONMCP, "read", host.url, "shop://big"], subprocess.PIPE
    with subprocess.Popen(command, stdout=pipe, stderr=pipe, env=environment()) as process:
        assert process.stdout.readline() == b"line\n"
        process.stdout.close()
        assert (process.stderr.read(), process.wait(PATIENCE)) == (b"", 141)


def test_ctrl_c_cancels_the_call_silently(host, tmp_path):
    (mark := tmp_path / "mark").touch()
    with started("call", host.url, "hang", f"mark={mark}") as process:
        eventually(mark.read_text)
        interrupt(process)
        assert (process.wait(PATIENCE), process.next_error()) == (130, "")
    eventually(lambda: "cancelled" in mark.read_text())


def test_watch_reports_catalogs_and_their_resources(host, server):
    def change():
        event = json.loads(process.next_output())
        return event["event"], event["catalog"], event.get("uri") or event.get("name")

    with started("watch", host.url, "--json") as process:
        assert "Watching the catalogs and 3 resources" in process.next_error()
        server.resources.add("shop://new", read=lambda: "new")
        assert change() == ("added", "resources", "shop://new")
        server.send_resources_updated("shop://new")
        assert change() == ("updated", "resources", "shop://new")
        server.tools.remove("add")
        assert change() == ("removed", "tools", "add")
        interrupt(process)
        assert (process.wait(PATIENCE), process.next_error()) == (0, "")


def test_watch_outlives_a_restart(host, server):
    with started("watch", host.url, "shop://text") as process:
        assert "Watching shop://text" in process.next_error()
        host.stop()
        assert "lost" in process.next_error()
        host.start()
        assert "Connected again" in process.next_error()
        assert process.next_output().split()[1:] == ["updated", "shop://text"]


def test_a_started_program_gets_the_shells_environment_without_our_credentials(tmp_path):
    (app := tmp_path / "app.py").write_text(SECRETS)
    env = dict.fromkeys(("SHOP_PASSWORD", "ONMCP_API_KEY", "ONMCP_HEADERS"), "marked")
    assert output("call", app, "marked", env=env) == b"SHOP_PASSWORD"


def test_schemas_as_php_writes_them_are_listed_and_called():
    tools = [{"name": "a", "inputSchema": {"type": "object", "properties": [], "required": None}}]
    tools += [{"name": "b", "inputSchema": {"properties": {"x": [], "y": True}}}]
    script = {"tools/list": {"result": {"tools": tools}}, "tools/call": {"result": {"content": ["done"]}}}
    target = command_line(*command(script))
    assert b"x?" in output("list", target)
    assert output("call", target, "a", "x=1") == output("call", target, "b", "x=1", "y=2") == b"done"


def test_a_misspelt_argument_is_not_sent_to_a_server_that_would_ignore_it():
    tools = [{"name": "edit", "inputSchema": {"properties": {"dryRun": {"type": "boolean"}, "path": {}}}}]
    script = {"tools/list": {"result": {"tools": tools}}, "tools/call": {"result": {"content": ["done"]}}}
    target = command_line(*command(script))
    for name in ("dry_run", "dry-run", "dryRn"):
        assert "did you mean dryRun?" in failure("call", target, "edit", f"{name}=true", status=2)
    assert output("call", target, "edit", "dry_run:=true", "path=a", "other=1") == b"done"
