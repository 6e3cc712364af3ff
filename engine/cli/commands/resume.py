"""`stateward resume`."""

from stateward.engine.cli.agents import reopen_agent
from stateward.engine.cli.options import (
    BaseUrlOption,
    IdArgument,
    JsonOption,
    ModelOption,
    SetOption,
    StoreOption,
    TargetOption,
)
from stateward.engine.cli.outcomes import drive


def command(
    id: IdArgument,
    store: StoreOption = None,
    target: TargetOption = None,
    model: ModelOption = None,
    base_url: BaseUrlOption = None,
    settings: SetOption = None,
    as_json: JsonOption = False,
) -> None:
    """Carry a run on after a crash, a timer or a fork."""
    with reopen_agent(id, store, target, model, base_url, settings) as opened:
        drive(opened, id, as_json, lambda: opened.agent.resume(id))
