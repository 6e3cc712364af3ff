"""The states in which a call runs a machine as its child, and what the model is told of how that went."""

from collections.abc import Iterator, Sequence
from typing import Any

from pydantic import JsonValue

from stateward.engine import (
    Each,
    Event,
    Failed,
    Failure,
    FinalResponseReady,
    Hook,
    Joined,
    Log,
    Rows,
    Run,
    State,
    Timeout,
    Tool,
    ToolCallPaused,
    fold,
    state,
)
from stateward.machines.assistants.child_call import ChildCall
from stateward.machines.assistants.events import (
    DegradedAnswer,
    Delegated,
    DoubtSettled,
    HandedOver,
    ToolAnswered,
)
from stateward.machines.assistants.run_internals import Effect, internals

_MAX_EFFECTS = 20
"""How many of a sub-agent's effects are listed for the model or for a person."""
_EXTENTS = {"done": "done", "begun": "begun and not finished", "in doubt": "may or may not have taken effect"}


def subagent_rows(call: ChildCall, starts: Sequence[State[Any]], hooks: Sequence[Hook]) -> Iterator[Rows]:
    """`starts` are the states that begin a call."""

    @state(repeatable=True, hooks=hooks)
    async def report(run: Run[Any], end: Joined | Timeout) -> ToolAnswered | Failed:
        """Gives the model the sub-agent's result, or says why there is none and what it had done."""
        tool, result = call.tool(run.log), _result(end)
        if (why := _why_no_result(end, tool)) is not None:
            result = await _failure(run, tool, why)
        if not (isinstance(result, Failure) and result.kind == "unknown"):
            run.emit(DoubtSettled(calls=(run.log.last(ToolCallPaused).call,)))
        return await call.finish(run, result)

    for tool in call.toolbox.tools:
        if tool._machine is not None:
            running = _running(tool)
            yield [start.on(Delegated).when(_is(tool.name), tool.name).to(running) for start in starts]
            yield running.on(Joined).to(report), running.on(Failed).to(call.failed)
            yield [] if tool.timeout is None else running.after(tool.timeout).to(report)
    yield call.ends(report)


async def doubt_about(run: Run[Any], tool: Tool[..., Any]) -> str:
    """Why a person must agree to any new call of this sub-agent, or "". A model may word the same task in any way.

    An earlier call that ended in doubt, or was cancelled, counts if it had any effect, until a person has agreed.
    """
    effects = []
    for key, id in _unsettled_calls(run, tool.name).items():
        effects += (found := await internals(run)._effects_below(id))
        if not found:
            run.emit(DoubtSettled(calls=(key,)))
    return f"An earlier call of {tool.name} did not finish: {_listed(effects)}." if effects else ""


def settle_doubts(run: Run[Any], tool: str) -> None:
    """A person has approved this run's call, having been told of the calls from earlier replies."""
    this_reply = run.id.rpartition(".")[0]
    earlier = [key for key, id in _unsettled_calls(run, tool).items() if id.rpartition(".")[0] != this_reply]
    if earlier:
        run.emit(DoubtSettled(calls=tuple(earlier)))


def _unsettled_calls(run: Run[Any], tool: str) -> dict[str, str]:
    """By key: the runs of the sub-agent's calls whose end the model has not been told for certain."""
    return {key: paused.run for key, paused in run.log.fold(_unsettled).items() if paused.name == tool}


@fold(ToolCallPaused, DoubtSettled, start={})
def _unsettled(
    calls: dict[str, ToolCallPaused], event: ToolCallPaused | DoubtSettled
) -> dict[str, ToolCallPaused]:
    if isinstance(event, DoubtSettled):
        return {key: paused for key, paused in calls.items() if key not in event.calls}
    return calls if event.question else {**calls, event.call: event}


def _running(tool: Tool[..., Any]) -> State[Delegated]:
    given = tool._machine
    assert given is not None

    def its_first_event(log: Log, _: Delegated) -> list[Event]:
        return [given.stored_event(log.last(ToolCallPaused).data)]

    return Each(f"subagent.{tool.name}", given.machine, over=its_first_event)


def _is(name: str) -> Any:
    return lambda log, delegated: delegated.name == name


def _result(end: Joined | Timeout) -> JsonValue | Failure:
    if not isinstance(end, Joined):
        return None
    child, last = end.children[0], end.result(0, Event)
    if isinstance(last, DegradedAnswer):
        return {"degraded": True, "did_not_pass_its_check": last.content, "feedback": last.feedback}
    if isinstance(last, FinalResponseReady):
        return last.content
    data = {} if last is None else last.model_dump(mode="json", by_alias=True)
    return {"event": child.type, "data": data, **({"degraded": True} if child.degraded else {})}


def _why_no_result(end: Joined | Timeout, tool: Tool[..., Any]) -> tuple[str, str] | None:
    """The kind of failure, and the rest of a sentence that begins with the sub-agent's name."""
    if not isinstance(end, Joined):
        return "timeout", f"was stopped after {tool.timeout:g} s."
    child, last = end.children[0], end.result(0, Event)
    if (
        isinstance(last, HandedOver | Failed) and last.kind == "bug"
    ):  # what was raised is not for a model to see
        return last.kind, "broke, through no fault of the call."
    if isinstance(last, HandedOver):
        return last.kind, f"stopped with no answer: {last.reason}"
    if isinstance(last, Failed) and last.state.endswith("drafting.check"):  # it may quote the answer
        return last.kind, "failed while its answer was being checked."
    if isinstance(last, Failed):
        return last.kind, f"failed: {last.message}"
    if child.status == "cancelled":
        return "cancelled", "was cancelled."
    if child.status == "failed":
        return "failed", f"failed in {child.state!r}, after {child.type} {child.payload}."
    return None


async def _failure(run: Run[Any], tool: Tool[..., Any], why: tuple[str, str]) -> Failure:
    kind, told = why
    effects = await internals(run)._effects_below(run.id)
    told = f"{tool.name} {told}"
    if not effects:
        return Failure("permanent", told, code=kind)
    told = f"{told.rstrip('.')}. It had got this far, which a new call would not know: {_listed(effects)}."
    is_in_doubt = kind == "unknown" or any(effect.extent == "in doubt" for effect in effects)
    return Failure("unknown" if is_in_doubt and not tool.repeatable else "soft", told, code=kind)


def _listed(effects: Sequence[Effect]) -> str:
    """Those in doubt come first, so that a long list does not lose them."""
    in_order = sorted(effects, key=lambda effect: effect.extent != "in doubt")
    shown = [f"{effect.what} ({_EXTENTS[effect.extent]})" for effect in in_order[:_MAX_EFFECTS]]
    more = len(effects) - len(shown)
    return "; ".join(shown) + (f"; and {more:,} more" if more else "")
