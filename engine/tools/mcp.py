"""The tools of an MCP server, as ordinary tools."""

import os
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypedDict, Unpack

import anyio
from pydantic import JsonValue

from stateward.engine.core.durations import Duration, in_seconds
from stateward.engine.core.errors import StatewardError
from stateward.engine.core.messages import Schema, legal_name
from stateward.engine.core.run import Run
from stateward.engine.core.states import HasId
from stateward.engine.tools.headers import call_headers
from stateward.engine.tools.options import Approval, Verify
from stateward.engine.tools.parameters import parameters_of
from stateward.engine.tools.schema_parameters import SchemaParameters
from stateward.engine.tools.tool import Tool

if TYPE_CHECKING:
    from stateward.engine.tools.mcp_connection import Connection

_PER_TOOL = {"approval": False, "repeatable": False, "timeout": 60.0, "verify": None}
"""The options that may differ from tool to tool, and their defaults."""


class ToolOptions(TypedDict, total=False):
    """The keyword arguments of `MCPServer.tools`."""

    only: Collection[str]
    prefix: str
    approval: Approval | Collection[str] | Mapping[str, Approval]
    repeatable: bool | Collection[str]
    timeout: Duration | Mapping[str, Duration]
    verify: Mapping[str, Verify]
    hooks: Sequence[HasId]


class MCPServer:
    """A Model Context Protocol server, whose tools a model can call like any others. It needs the `mcp` extra.

    It connects when it is first needed, and again if the server dies. Any thread or event loop may use it. Close it
    with `close`, or use it in `with` or `async with`. Resources, prompts, sampling, elicitation and OAuth flows are
    not supported.

    Args:
        server: A command as a list of words, which is started and spoken to over stdio. Or the URL of a server that
            speaks streamable HTTP.
        name: What to call the server. It is the `dependency` of its tools. By default it comes from the command or
            the URL.
        env: Environment variables for a command. It gets these and a few safe ones such as `PATH`, not your whole
            environment.
        cwd: The working folder for a command.
        headers: HTTP headers for a URL. For each user's own, use `InjectHeaders`.
        connect_timeout: How long connecting may take, as seconds or a `timedelta`.

    Attributes:
        name: The name that was given or worked out.

    Raises:
        StatewardError: The `mcp` extra is not installed.
        ValueError: `server` is neither a list nor a URL, or an option belongs to the other kind of server.

    Usage:
        ::

            from stateward.engine import Agent, UserQueryReceived
            from stateward.engine.tools import MCPServer
            from stateward.machines import assistant

            with MCPServer(["python", "shop.py"]) as shop:
                tools = shop.tools(repeatable=["stock"], approval=["reorder"])
                agent = Agent(assistant("ollama:qwen3:8b", tools=tools))
                agent.run(UserQueryReceived(content="How much tea is there?"))
    """

    def __init__(
        self,
        server: str | Sequence[str | os.PathLike[str]],
        *,
        name: str | None = None,
        env: Mapping[str, str] | None = None,
        cwd: str | Path | None = None,
        headers: Mapping[str, str] | None = None,
        connect_timeout: Duration = 30.0,
    ) -> None:
        try:
            from stateward.engine.tools.mcp_connection import HTTPConnection, StdioConnection
        except ImportError as error:
            raise StatewardError(
                f'MCP servers need version 2 of the MCP SDK ({error}). Install "stateward[mcp]".'
            ) from None
        seconds = in_seconds(connect_timeout, "connect_timeout")
        self._connection: Connection
        if isinstance(server, str) and re.match(r"https?://[^/]", server) and env is None and cwd is None:
            self._connection = HTTPConnection(name, seconds, server, dict(headers or {}))
        elif isinstance(server, list | tuple) and server and headers is None:
            command = [os.fspath(word) for word in server]
            self._connection = StdioConnection(name, seconds, command, dict(env or {}), cwd)
        else:
            raise ValueError(
                'write MCPServer(["program", "argument", ...], env=, cwd=) or MCPServer("https://...", headers=).'
            )
        self.name = self._connection.name

    async def atools(self, **terms: Unpack[ToolOptions]) -> list[Tool[..., Any]]:
        """The async form of `tools`."""
        return self._tools(await self._connection.run(self._connection.list_tools), terms)

    def tools(self, **terms: Unpack[ToolOptions]) -> list[Tool[..., Any]]:
        """Ask the server for its tools. This blocks, so in async code use `atools`.

        The server's own hints about which tools are safe are not trusted, so say that here.

        Args:
            **terms: Any of these options. They name tools by the server's names, without the prefix.

                - `only`: The names of the tools to keep.
                - `prefix`: Text to put before each name.
                - `approval`: A value as for `@tool`, which applies to all the tools; a list of the names that need
                  approval; or a dict from a name to such a value.
                - `repeatable`: True for all the tools, or a list of names.
                - `timeout`: A duration for all the tools, or a dict from a name to a duration. It is 60 seconds by
                  default.
                - `verify`: A dict from a name to a function of `(args, result)`, as for `@tool`.
                - `hooks`: Hooks for all the tools.

        Raises:
            Failure: The server could not be started or reached, or did not answer.
            ValueError: An option names a tool that the server does not have, or two tools would get the same name.
            TypeError: An option is not known, or is of the wrong type.
        """
        return self._tools(self._connection.run_blocking(self._connection.list_tools, "tools"), terms)

    async def aclose(self) -> None:
        """The async form of `close`."""
        await self._connection.run(self._connection.close)

    def close(self) -> None:
        """Disconnect, and end the server if it is a command. A later call connects again."""
        self._connection.run_blocking(self._connection.close, "close")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        with anyio.CancelScope(shield=True):
            await self.aclose()

    def __repr__(self) -> str:
        return f"<MCPServer {self.name!r}>"

    def _tools(self, listed: list[Schema], options: ToolOptions) -> list[Tool[..., Any]]:
        known = ToolOptions.__annotations__.keys()
        if unknown := options.keys() - known:
            raise TypeError(f"there is no option {min(unknown)!r}. They are: {', '.join(known)}.")
        names = [schema.name for schema in listed]
        for option, given in options.items():
            if option in ("prefix", "hooks") or not isinstance(given, Collection):
                continue
            if isinstance(given, str):
                raise TypeError(f"write {option}=[{given!r}].")
            if missing := set(given) - set(names):  # a typo here would leave a tool without its approval
                raise ValueError(
                    f"{option}= names {min(missing)!r}, and the tools of {self.name} are: {', '.join(names)}."
                )
        tools: dict[str, Tool[..., Any]] = {}
        for schema in listed:
            own = schema.name
            if own not in options.get("only", names):
                continue
            name = legal_name(options.get("prefix", "") + own)
            if name in tools:
                raise ValueError(f"two tools of {self.name} would be called {name!r}. Choose one with only=.")
            chosen = {
                key: _option(options.get(key, default), own, default) for key, default in _PER_TOOL.items()
            }
            tools[name] = _remote_tool(
                self._connection,
                schema,
                name=name,
                dependency=self.name,
                hooks=options.get("hooks", ()),
                **chosen,
            )
        return list(tools.values())


def _option(given: Any, name: str, default: object) -> Any:
    """One tool's value of an option that may be a mapping by name, a list of names, or one value for all."""
    if isinstance(given, Mapping):
        return given.get(name, default)
    return name in given if isinstance(given, Collection) else given


def _remote_tool(connection: "Connection", schema: Schema, **options: Any) -> Tool[..., Any]:
    async def call(run: Run[Any], /, **arguments: Any) -> JsonValue:
        key, headers = run.key, call_headers(run)
        return await connection.run(lambda: connection.call_tool(schema.name, arguments, key, headers))

    try:
        parameters = SchemaParameters(parameters_of(call), schema.json_schema)
    except ValueError:  # the server still checks, and its other tools are still of use
        parameters = SchemaParameters(parameters_of(call), schema.json_schema, checked=False)
    made = Tool(call, **options)
    made._describe(schema, parameters)
    return made
