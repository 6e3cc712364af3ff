"""`ConsoleCell`: what a notebook cell shows for an archive or an agent."""

import json
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from stateward.diagrams.themes import ThemeName, theme_named
from stateward.engine.console.protocols import AgentLike, ArchiveLike, Json, Operator
from stateward.engine.explorer.follower import can_show_widget
from stateward.engine.explorer.saved import widget_bundle

_NO_WIDGET = "The console needs a notebook, and the `notebook` extra: pip install 'stateward[notebook]'."


@dataclass(eq=False)
class ConsoleCell:
    """Shows itself in a notebook as the console. It acts through `_agent`, and without one only reads."""

    _archive: ArchiveLike
    _agent: AgentLike | None
    _theme: ThemeName | None
    _height: int
    _actor: str | None = None
    _metadata: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        if self._theme is not None:
            theme_named(self._theme)
        if not isinstance(self._height, int) or self._height < 400:
            raise ValueError(f"height={self._height!r} must be a whole number of pixels, 400 or more.")

    def _repr_mimebundle_(self, **_: Any) -> dict[str, Any]:
        if not can_show_widget():
            return {}
        return widget_bundle(self._widget().model_id, "Run the cell again to open the console.")

    def _widget(self) -> Any:
        """Each request gets a thread, since the kernel's event loop may be the one that the agent lives on."""
        from stateward.diagrams.console.widget import ConsoleWidget
        from stateward.engine.console.service import Console

        console = Console(self._archive, self._agent)
        widget = ConsoleWidget(theme=self._theme or "", height=self._height)

        def answer(message: Json) -> None:
            try:
                reply = console.reply(message.get("request"), Operator(self._actor, self._metadata))
            except Exception as error:
                reply = {"error": f"{type(error).__name__}: {error}"}
            widget.send({"ticket": message.get("ticket"), "done": True, "reply": json.dumps(reply)})

        def receive(_: object, message: Json, __: object) -> None:
            widget.send({"ticket": message.get("ticket")})
            threading.Thread(target=answer, args=[message], name="stateward console", daemon=True).start()

        widget.on_msg(receive)
        return widget

    def __repr__(self) -> str:
        return f"<The console, of {self._archive._root or 'all runs'}>" if can_show_widget() else _NO_WIDGET
