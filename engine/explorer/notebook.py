"""`Explorer`: what a notebook cell shows for a run."""

from typing import Any

from stateward.diagrams.themes import ThemeName, theme_named
from stateward.engine.explorer.protocols import AgentLike, OutcomeLike

_WIDGET = "application/vnd.jupyter.widget-view+json"


class Explorer:
    """Shows itself in a notebook: as a widget with the `notebook` extra, and always as a picture too."""

    def __init__(
        self,
        outcome: OutcomeLike,
        agent: AgentLike | None,
        actor: str | None,
        theme: ThemeName | None,
        height: int,
    ) -> None:
        if theme is not None:
            theme_named(theme)
        if not isinstance(height, int) or height < 300:
            raise ValueError(f"height={height!r} must be a whole number of pixels, 300 or more.")
        if agent is not None:
            if not hasattr(agent, "send"):
                raise TypeError(f"explore() acts through an Agent, not {agent!r}. Leave it out to only read.")
            agent.get(outcome.id)  # raises if the agent's store lacks the run
        self._outcome, self._agent, self._actor = outcome, agent, actor
        self._theme, self._height = theme, height

    def _repr_mimebundle_(self, **_: Any) -> dict[str, Any]:
        from stateward.engine.explorer.follower import Follower, can_show_widget

        outcome, agent = self._outcome, self._agent
        bundle: dict[str, Any] = {"image/svg+xml": outcome.to_svg(theme=self._theme or "light")}
        if can_show_widget():
            store = outcome._store if agent is None else agent._store
            viewer = Follower(store, outcome.id, agent, self._actor, self._theme, self._height).viewer
            bundle[_WIDGET] = {"version_major": 2, "version_minor": 1, "model_id": viewer.model_id}
        return bundle

    def __repr__(self) -> str:
        return repr(self._outcome)
