"""`stateward resume`."""

from stateward.engine.cli import options
from stateward.engine.cli.agents import reopen_agent
from stateward.engine.cli.reporting import run_and_report


def command(
    id: options.RunId,
    store: options.Store = None,
    target: options.RunTarget = None,
    model: options.Model = None,
    base_url: options.BaseUrl = None,
    settings: options.Settings = None,
    as_json: options.Json = False,
) -> None:
    """Carry a run on after a crash, a timer or a fork."""
    with reopen_agent(id, store, target, model, base_url, settings) as opened:
        run_and_report(opened, id, as_json, lambda: opened.agent.resume(id))
