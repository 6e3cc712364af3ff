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
    """A server of the Model Context Protocol: a command as a list, to talk to over stdio, or an HTTP URL.

    It is connected when first needed and again after it dies, from any thread or event loop. `name` is its
    tools' dependency. A command gets `env` and a few safe variables such as PATH, not the whole environment.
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
        """Ask the server for its tools, or for `only` some, with `prefix` before their names.

        `approval` and `repeatable` are for all of them, or list the names that they are for; `approval`,
        `timeout` (60 s) and `verify` may map names to values. The server's own hints are not trusted.
        """
        return self._tools(await self._connection.run(self._connection.list_tools), terms)

    def tools(self, **terms: Unpack[ToolOptions]) -> list[Tool[..., Any]]:
        """`atools`, blocking."""
        return self._tools(self._connection.run_blocking(self._connection.list_tools, "tools"), terms)

    async def aclose(self) -> None:
        """Disconnect, and end the server if it is a command. A later call connects again."""
        await self._connection.run(self._connection.close)

    def close(self) -> None:
        """`aclose`, blocking."""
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
