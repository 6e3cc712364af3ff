"""`Explorer`: what a notebook cell shows for a run."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from stateward.diagrams.themes import ThemeName, theme_named
from stateward.engine.explorer.protocols import AgentLike, OutcomeLike
from stateward.engine.explorer.saved import widget_bundle

_NO_WIDGET = (
    "This is only a picture. To act on the run, the explorer needs a notebook, and the `notebook` extra: "
    "pip install 'stateward[notebook]'."
)


@dataclass(eq=False)
class Explorer:
    """Shows itself in a notebook: as a widget with the `notebook` extra, and always as a picture too."""

    _outcome: OutcomeLike
    _agent: AgentLike | None
    _actor: str | None
    _theme: ThemeName | None
    _height: int
    _metadata: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        if self._theme is not None:
            theme_named(self._theme)
        if not isinstance(self._height, int) or self._height < 300:
            raise ValueError(f"height={self._height!r} must be a whole number of pixels, 300 or more.")
        if (agent := self._agent) is not None:
            if not hasattr(agent, "send"):
                raise TypeError(f"explore() acts through an Agent, not {agent!r}. Leave it out to only read.")
            agent.get(self._outcome.id)  # raises if the agent's store lacks the run

    def _repr_mimebundle_(self, **_: Any) -> dict[str, Any]:
        from stateward.engine.explorer.follower import Follower, can_show_widget

        outcome, agent = self._outcome, self._agent
        bundle: dict[str, Any] = {"image/svg+xml": outcome.to_svg(theme=self._theme or "light")}
        if can_show_widget():
            store = outcome._store if agent is None else agent._store
            viewer = Follower(
                store, outcome.id, agent, self._actor, self._theme, self._height, self._metadata
            ).viewer
            note = "Run the cell again to explore this run."
            bundle |= widget_bundle(viewer.model_id, note, bundle["image/svg+xml"])
        elif agent is not None:
            print(_NO_WIDGET, file=sys.stderr)  # a notebook shows only one format of the bundle
        return bundle

    def __repr__(self) -> str:
        return repr(self._outcome)
