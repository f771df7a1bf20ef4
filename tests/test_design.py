"""The shape of the package: its layers, and its public names."""

import ast
import inspect
import re
from graphlib import TopologicalSorter
from importlib import import_module

import onmcp
import onmcp.dispatch
from tests.wire import ROOT

LAYERS = [
    {"windows"},
    {"addresses", "collector", "files", "spelling", "extras", "portability"},
    {"protocol", "switch"},
    {"options"},
    {"dispatch"},
    {"events", "ipc"},
    {"catalog"},
    {"sources"},
    {"engine"},
    {"features"},
    {"hosts", "resources_list", "marks"},
    {"module"},
    {"extension"},
    {"extensions"},
    {"server"},
    {"client", "config", "oauth", "redis", "telemetry"},
    {"cli"},
    {"freezing", "pyinstaller"},
    {"__init__"},
    {"__main__", "gui"},
]
RANK = {name: rank for rank, layer in enumerate(LAYERS) for name in layer}


PACKAGE = ROOT / "src" / "onmcp"
MODULES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): ast.parse(
        path.read_bytes()
    )
    for path in PACKAGE.rglob("*.py")
}
BACK_REFERENCES = ("onmcp.engine.session", "onmcp.engine.request", "onmcp.hosts")  # .server and .module


def imports_of(module):
    """The package's own modules that this one imports anywhere, for annotations too."""
    for node in ast.walk(MODULES[module]):
        if isinstance(node, ast.ImportFrom):
            assert node.level == 0, "imports are absolute"
            for name in (alias.name for alias in node.names):
                if not (name in ("MCPServer", "MCPModule") and module.startswith(BACK_REFERENCES)):
                    yield from [each for each in (f"{node.module}.{name}", node.module) if each in MODULES][:1]
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names if alias.name in MODULES)


def layer_of(module):
    return [*module.split("."), "__init__"][1]


def test_imports_point_down_the_layers():
    def is_upward(importer, imported):
        return imported != importer and RANK[imported] >= RANK[importer]

    upward = [(own, other) for own in MODULES for other in imports_of(own) if is_upward(layer_of(own), layer_of(other))]
    assert upward == []


def test_the_window_stands_on_the_public_api_alone():
    public = ("onmcp", "onmcp.client", "onmcp.config", "onmcp.dispatch")
    nodes = [node for name, tree in MODULES.items() if layer_of(name) == "gui" for node in ast.walk(tree)]
    plain = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    named = [(node.module, alias.name) for node in nodes if isinstance(node, ast.ImportFrom) for alias in node.names]
    ours = [(module, name) for module, name in named if re.match(r"onmcp(?!\.gui)", module)]
    assert [name for name in plain if name.startswith("onmcp")] == []
    assert [(at, name) for at, name in ours if at not in public or name not in import_module(at).__all__] == []
    assert {node.attr for node in nodes if isinstance(node, ast.Attribute)}.isdisjoint(
        {"mcp_engine", "mcp_directory", "channel"}
    )


def test_no_imports_form_a_cycle():
    assert len(list(TopologicalSorter({name: set(imports_of(name)) for name in MODULES}).static_order())) == len(
        MODULES
    )


def test_no_module_reaches_into_anothers_private_members():
    reaches = []
    for module, tree in MODULES.items():
        nodes = list(ast.walk(tree))
        own = {getattr(node, "name", None) or getattr(node, "id", None) for node in nodes} | {
            "_asdict",
            "_fields",
            "_replace",
        }
        members = [node for node in nodes if isinstance(node, ast.Attribute) and re.match("_[a-z]", node.attr)]
        own |= {node.attr for node in members if ast.unparse(node.value) in ("self", "cls", "super()")}
        reaches += [f"{module}: {ast.unparse(node)}" for node in members if node.attr not in own]
        subscripts = (ast.unparse(node) for node in nodes if isinstance(node, ast.Subscript))
        reaches += [f"{module}: {text}" for text in subscripts if text.startswith("vars(")]
    assert reaches == []


def is_documented(body, name):
    """Whether the definition of a name among these statements has the text that an editor shows. None if absent."""
    found = None
    for node, following in zip(body, [*body[1:], None], strict=True):
        if getattr(node, "name", None) == name:
            found = found or bool(ast.get_docstring(node))
        elif name in map(ast.unparse, getattr(node, "targets", None) or [getattr(node, "target", ast.Pass())]):
            found = found or isinstance(getattr(getattr(following, "value", None), "value", None), str)
    return found


def test_every_public_name_member_and_event_has_help():
    exports = {name: getattr(package, name) for package in (onmcp, onmcp.dispatch) for name in package.__all__}
    missing = [name for name in exports if not any(is_documented(tree.body, name) for tree in MODULES.values())]
    for name, kind in exports.items():
        bases = [base for base in getattr(kind, "__mro__", ()) if base.__module__ in MODULES]
        bodies = [
            node.body
            for base in bases
            for node in MODULES[base.__module__].body
            if getattr(node, "name", "") == base.__name__
        ]
        members = {member for base in bases for member in (*vars(base), *inspect.get_annotations(base))}
        for member in sorted(each for each in members if not each.startswith(("_", "model_"))):
            verdicts = {is_documented(body, member) for body in bodies}
            missing += [f"{name}.{member}"] if False in verdicts and True not in verdicts else []
    assert missing == []


def test_the_public_names_are_these():
    assert sorted(onmcp.__all__) == sorted(PUBLIC.split())
    assert all(hasattr(onmcp, name) for name in onmcp.__all__)
    assert sorted(onmcp.dispatch.__all__) == [
        "Dispatcher",
        "Inline",
        "MainThread",
        "QtThread",
        "ThreadPool",
        "TkThread",
    ]


def test_the_reference_covers_every_public_name():
    reference = (ROOT / "docs" / "reference.md").read_text(encoding="utf-8")
    assert [name for name in onmcp.__all__ + onmcp.dispatch.__all__ if f"`{name}`" not in reference] == []


PUBLIC = """
Annotations AsyncMCPClient AudioContent BlobContents CancelledNotification Changes CompletionRequest
CompletionResponse ElicitationRequest ElicitationResponse EmbeddedResource HTTPHost HTTPRequest HTTPResponse Icon
ImageContent InitializeRequest InitializeResponse InvalidParams ListRequest MCPClient MCPError MCPServer Options
Principal ProgressNotification PromptEntry PromptMessage PromptRequest PromptResponse PromptsList
PromptsListResponse Request Resource ResourceEntry ResourceLink ResourceNotFound ResourceRequest ResourceResponse
ResourceTemplatesList ResourceTemplatesListResponse ResourcesList ResourcesListResponse Response RootsRequest
RootsResponse SamplingMessage SamplingRequest SamplingResponse Schema Session SetLevelRequest Source StdioHost
TemplateEntry TextContent TextContents ToolAnnotations ToolEntry ToolError ToolRequest ToolResponse ToolResult
ToolsList ToolsListResponse link
Component Event event Host Service
AppHost freeze_support
Confirmation
WireMessage
Call Connection Method Notification Params Result
MCPModule Inclusion Entry Extension DetachedCall current_request
prompt resource tool
"""
