"""Write docs/reference.md from the docstrings: `uv run python docs/make_reference.py`.

The source is read, not imported, so the page is the same on every system and needs neither Tk nor any extra.
"""

import inspect
import re
from pathlib import Path

import griffe

ROOT = Path(__file__).resolve().parent.parent
PAGE = ROOT / "docs" / "reference.md"
COMMAND = "uv run python docs/make_reference.py"
MODULES = [
    "onmcp",
    *(
        f"onmcp.{name}"
        for name in ("dispatch", "client", "client.auth", "config", "oauth", "redis", "telemetry", "gui")
    ),
]
SECTIONS = {
    "Servers and modules": ("server", "module", "extension", "marks", "options", "freezing"),
    "Hosts": ("hosts",),
    "Catalogs": ("catalog", "resources_list"),
    "What handlers are given": ("engine", "features", "extensions"),
    "Events": ("events",),
    "Models and errors": ("protocol",),
}
"""The sections for the names of `onmcp` itself, each with the parts of the package that define them."""
REACHED = [
    *(f"options.{name}" for name in ("Authentication", "HTTPOptions", "Limits")),
    "engine.ask.Ask",
    "engine.sessions.Sessions",
    "extensions.tasks.TaskList",
    "extensions.tasks.TaskState",
]
"""Classes that are not exported, but that users reach through a member such as `response.ask`."""
INTERNAL = {
    "Authentication": "watchers",
    "Call": """caller outer inner offer page_size job began is_opening waits_for_client ending queued_for
        forecast_key is_abandoned refusal size path stops_in_modules speak match enter accept take_task release
        count_as_stream give_up fire_inwards fire_in_modules is_heard_inside obey_status has_failed is_interrupted
        preparing waits_for_application waits_for_memory link revision with_room""",
    "Connection": """granted outbox load loop address is_stateless has_status is_gone on_gone caller headers verify
        verify_arguments stay_open""",
    "Entry": "needs",
    "Event": "vetoes before_connect on_connect declaration notify_in",
    "event": "by_position check",
    "HTTPResponse": "is_given",
    "MCPModule": "sees_requests managed_lifespan",
    "MCPServer": "http_routes",
    "ServerWindow": "report_callback_exception",
    "Session": """phase agreed channel running begin_handshake end_handshake wait_for_handshake confirm assume
        go_stateless cancel_all""",
    "Sessions": "open resume touch end",
    "TaskState": "detail moved_to answered failed",
    "ToolEntry": "confirm_text mirrored_arguments finish_result",
    "ToolResult": "filled set_plain_structure",
    "*": "handler_position read_arguments params_type result_type from_wire to_wire build empty serve_while_blocked",
}
"""Members that have no underscore only because another part of onmcp uses them."""
GIVEN = """Ask Call Changes ClientRequest ClientResponse Component Confirmation Entry Event Handshake HTTPRequest
    PromptEntry Receiver Request ResourceEntry Response Session Sessions TaskList TaskState TemplateEntry ToolEntry"""
"""Classes whose instances onmcp makes, so that their constructors are not shown."""
INTRODUCTION = f"""\
<!-- Do not edit. Change the docstrings, and run: {COMMAND} -->

# API reference

Every public name, with the first paragraph of its docstring. Your editor and `help()` show the rest: each argument, and
what is raised. A name is imported from `onmcp`, unless its section is named after another module.

`**fields` stands for the [keywords of every entry](catalogs.md#keywords-of-every-entry), and for the further ones of
[tools](tools.md#from-a-function) and [resources](resources.md#entries).

A class also has the members of the classes that it extends. Each event `on_x` has a method `do_x` with the same
parameters, which a subclass can [override](events.md#wiring). Models take their fields by keyword.
"""


def cell(text):
    return " ".join(text.split()).replace("|", "\\|")


def summary(thing):
    return " ".join(thing.docstring.value.partition("\n\n")[0].split()) if thing and thing.docstring else ""


def anchor(heading):
    return "#" + re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-")


def link(name):
    return f"[`{name}`]({anchor(title(name))})"


def title(name):
    """`resource` and `Resource` need different anchors."""
    return f"`{name}` function" if name.islower() else f"`{name}`"


def resolved(thing):
    return thing.final_target if thing.is_alias else thing


def parameters_of(function):
    """As Python prints them, without `self` and the annotations."""
    parameters = []
    for each in function.parameters:
        kind = getattr(inspect.Parameter, each.kind.name.upper())
        is_required = each.default is None or each.kind.name.startswith("var_")
        default = inspect.Parameter.empty if is_required else Verbatim(each.default)
        if each.name not in ("self", "cls"):
            parameters.append(inspect.Parameter(each.name, kind, default=default))
    return str(inspect.Signature(parameters)).replace(", /", "")


class Verbatim(str):
    __repr__ = str.__str__


def ancestry(kind):
    return [kind, *kind.mro()]


def definitions(kind, name):
    return [resolved(each.members[name]) for each in ancestry(kind) if name in each.members]


def call_of(function):
    return f"{'await ' if 'async' in function.labels else ''}{function.name}{parameters_of(function)}"


def default_of(attribute):
    """The default of a model's field, where it is a plain value."""
    value = attribute.value
    if isinstance(value, griffe.ExprCall) and str(value.function) == "Field":
        given = [each.value for each in value.arguments if getattr(each, "name", None) == "default"]
        value = next(iter(given), None)
    is_plain = re.fullmatch(r"True|False|\d[\d.]*( \* \w+)?|-\d+|'.+'", str(value))
    return f" = {value}" if is_plain else ""


def row(kind, name, found):
    """A member's line in the table. A definition without a docstring has that of the one that it overrides."""
    member, text = found[0], next(filter(None, map(summary, found)), "")
    if member.is_function:
        label = call_of(member)
    elif name.startswith("on_") and (virtual := definitions(kind, f"do_{name[3:]}")):
        label, text = name + parameters_of(virtual[0]), without_parameters(text)
    elif wrapped := re.fullmatch(r"\w+\(AsyncMCPClient\.(\w+)\)", str(member.value)):  # a method of MCPClient
        label = name + parameters_of(member.package["client.AsyncMCPClient"][wrapped[1]])
    else:
        label = name + (default_of(member) if member.is_attribute else "")
    return text and f"| `{cell(label)}` | {cell(text)} |"


def without_parameters(text):
    """An event's docstring names its parameters for editors, but here its label does."""
    text = re.sub(r" Handlers take `\(.*?\)`\.", "", text)
    text = re.sub(r"`\([\w, ]*\)`(:)? ", lambda found: "" if found[1] else "fires ", text)
    return text[:1].upper() + text[1:]


def members_of(kind, bases):
    """The definitions of each member that the page does not show under one of these bases."""
    covered = {each.path for base in bases for each in ancestry(base)}
    own = [each for each in ancestry(kind) if each.path not in covered]
    left_out = {*INTERNAL["*"].split(), *INTERNAL.get(kind.name, "").split()}
    left_out |= {name for base in bases for name, member in base.all_members.items() if member.is_function}
    for name in dict.fromkeys(name for each in own for name in each.members):
        if name not in left_out and not name.startswith(("_", "model_", "do_")):
            yield name, [resolved(each.members[name]) for each in own + kind.mro() if name in each.members]


def describe_class(kind, listed):
    bases = [base for base in kind.mro() if base.path in listed]
    members = dict(members_of(kind, bases))
    text = summary(kind) + (f" Extends {link(bases[0].name)}." if bases else "")
    if kind.name == "AsyncMCPClient":
        members = {name: found for name, found in members.items() if "async" in found[0].labels}
        text += f" It has the settings and events of {link('MCPClient')}."

    constructors = definitions(kind, "__init__") or definitions(kind, "__new__")
    if constructors and kind.name not in GIVEN.split() and (parameters := parameters_of(constructors[0])) != "()":
        yield f"`{kind.name}{parameters}`"
    yield text
    if rows := list(filter(None, (row(kind, name, found) for name, found in members.items()))):
        yield "\n".join(["| Member | Meaning |", "| --- | --- |", *rows])


def describe(thing, listed):
    yield f"### {title(thing.name)}"
    if thing.is_class:
        yield from describe_class(thing, listed)
    else:
        yield from [f"`{call_of(thing)}`"] if thing.is_function else []
        yield summary(thing)


def sections_of(package):
    """The page's sections by their headings, each with its public objects."""
    sections, seen = {heading: [] for heading in SECTIONS}, set()
    heading_of = {part: heading for heading, parts in SECTIONS.items() for part in parts}
    for name in reversed(MODULES):  # `onmcp` comes last, so that a name which it shares stands under its own module
        module = package.modules_collection[name]
        members = [resolved(module[str(each)]) for each in module.exports]
        for thing in members + ([resolved(package[path]) for path in REACHED] if module is package else []):
            if thing.path not in seen:
                seen.add(thing.path)
                heading = heading_of[thing.path.split(".")[1]] if module is package else f"`{name}`"
                sections.setdefault(heading, []).append(thing)
    return {heading: sections[heading] for heading in [*SECTIONS, *(f"`{name}`" for name in MODULES[1:])]}


def render():
    sections = sections_of(griffe.load("onmcp", search_paths=[ROOT / "src"], allow_inspection=False))
    listed = {thing.path for things in sections.values() for thing in things}
    index, body = ["| Section | Names |", "| --- | --- |"], []
    for heading, things in sections.items():
        things.sort(key=lambda thing: (not thing.name.startswith("MCP"), thing.name.islower(), thing.name.lower()))
        index.append(f"| [{heading}]({anchor(heading)}) | {', '.join(link(thing.name) for thing in things)} |")
        body += [f"## {heading}", *(paragraph for thing in things for paragraph in describe(thing, listed))]
    return "\n\n".join([INTRODUCTION.rstrip(), "\n".join(index), *filter(None, body)]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8", newline="\n")
