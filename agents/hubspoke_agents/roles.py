"""What users say about a role, in a team file or in Python."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

Count = Annotated[int, Meta(ge=1)]
Seconds = Annotated[float, Meta(gt=0)]


class Role(Struct, kw_only=True, forbid_unknown_fields=True):
    model: Any = None  # a name, or a Model
    instructions: str = ""
    replicas: Count = 1
    concurrency: Count | None = None
    max_steps: Count = 20
    timeout_seconds: Seconds | None = None
    output_type: Any = None  # a class, or "module:Class"


class Supervisor(Role, kw_only=True):
    """How a boss decides: the root, or a lead."""

    fanout: Count | None = None
    escalate_to: Any = None  # a name, or a Model
    min_confidence: Annotated[float, Meta(ge=0, le=1)] | None = None
    stop_on_complete: bool = False
    direct_answers: bool = False


class WebSearch(Struct, kw_only=True, forbid_unknown_fields=True):
    provider: Literal["searxng", "brave", "tavily"]
    url: str = ""
    api_key_env: str = ""


class McpServer(Struct, kw_only=True, forbid_unknown_fields=True):
    name: str = ""  # for logs and health output
    command: list[str] = []
    env: dict[str, str] = {}
    url: str = ""
    headers: dict[str, str] = {}
    allow: list[str] | None = None  # None takes every tool

    def __post_init__(self) -> None:
        if bool(self.command) == bool(self.url):
            raise ValueError("an MCP server needs either `command` or `url`")


class Worker(Supervisor):
    """A role below the supervisor. With `workers` it is a lead, and decides as a supervisor does."""

    name: str
    description: str
    tools: list[Any] = []  # built-in names, "module:function" or functions
    data: list[str] = []
    workers: list[str] = []
    function: Any = None  # a function or "module:function", in place of a model
    approve: list[str] = []
    repeatable: list[str] = []
    tool_timeout_seconds: Seconds = 600
    mcp: list[McpServer] = []
    sandbox: Literal["auto", "bubblewrap", "monty", "none"] = "auto"
    python_seconds: Seconds = 60
    python_megabytes: Annotated[int, Meta(ge=128)] = 2048
    allow_hosts: list[str] = []  # private ones that fetch may reach: "host" or "host:port"
    web_search: WebSearch | None = None
