"""`assistant`: a turn, and what lies between one turn and the next."""

import functools
from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import Any

from stateward.engine import Final, Hook, Machine, Model, Retry
from stateward.machines.assistants.asking import System
from stateward.machines.assistants.chat import BetweenTurns
from stateward.machines.assistants.checking import Check
from stateward.machines.assistants.offers import Tools
from stateward.machines.assistants.results import MAX_RESULT
from stateward.machines.assistants.turn import Turn


def assistant(
    model: str | Model,
    *,
    tools: Tools = (),
    system: System | None = None,
    output: Any = None,
    fallback: str | Model | None = None,
    chat: bool = True,
    idle: float | timedelta = timedelta(days=30),
    retry: Retry | None = None,
    rounds: int = 100,
    repeats: int = 4,
    max_result: int = MAX_RESULT,
    approval_timeout: float | timedelta = timedelta(days=7),
    withdraw_on_query: bool = False,
    hand_over_on_bug: bool = False,
    stream: bool = True,
    dependency: str | None = None,
    hooks: Sequence[Hook] = (),
    name: str | None = None,
    require: Any = (),
    check: Check | None = None,
    attempts: int = 3,
    degrade: bool = False,
) -> Machine:
    """A model that answers `UserQueryReceived`, using tools. Use it when you need no table of your own.

    After a turn the run waits in "answered", "handed_over" or "interrupted" for the next query, and closes
    after `idle`. With `chat=False` it ends after one turn. `RetryTurn` tries a handed-over turn again. Only a bug
    ends a chat as "failed", and with `hand_over_on_bug` that hands over too.

    `tools` is a list and `system` is text, or either is a function of the run. `output` is a type for the answer
    to have. `fallback` takes over the turn when `retry` is spent on the model. A turn is handed over after
    `rounds` rounds of tool calls, or when a call that gave the same result `repeats` times is made again. A call
    that is not approved within `approval_timeout` is rejected, and with `withdraw_on_query` the user's next query
    withdraws it. `dependency` names a breaker for the model. The model is sent at most `max_result` characters of
    a tool's result, with a note that it was cut. `require` lists rules on the tools, made with `only_after`,
    `only_if` and `at_most_once`.

    `check(run, answer)` is given a `DraftAnswer` and returns a `Verdict`. Nothing is streamed or answered until one
    passes, and the model is told the feedback. If none does in `attempts`, the turn is handed over with the code
    "not_passed", or with `degrade` it gives the best as a `DegradedAnswer`.
    """
    tools, require = (list(given) if isinstance(given, Iterator) else given for given in (tools, require))
    options = dict(locals())
    turn = Turn(
        model, tools=tools, system=system, output=output, fallback=fallback, retry=retry, rounds=rounds,
        repeats=repeats, approval_timeout=approval_timeout, stream=stream, dependency=dependency, hooks=hooks,
        name=name, max_result=max_result, withdraw_on_query=withdraw_on_query, hand_over_on_bug=hand_over_on_bug,
        check=check, attempts=attempts, degrade=degrade,
    )  # fmt: skip
    failed = Final("failed", status="failed")
    if not chat:
        gave_up = Final("handed_over", status="failed", role="escalate")
        rows = turn.rows(answered=Final("answered"), handed_over=gave_up, failed=failed)
        return _as_a_tool_too(Machine(name or "assistant", rows, initial=turn, require=require), options)

    turn.between_turns = BetweenTurns("")  # whatever the name, `outcome.state` is plain "answered"
    rows = turn.chat_rows(closed=Final("closed"), failed=failed, idle=idle)
    return _as_a_tool_too(Machine(name or "assistant", rows, initial=turn, require=require), options)


def _as_a_tool_too(machine: Machine, options: dict[str, Any]) -> Machine:
    """A sub-agent must end after its one task, and have a name that its parent does not."""

    @functools.cache
    def called(name: str) -> Machine:
        return assistant(**{**options, "chat": False, "name": name})

    if options["chat"] or options["name"] is None:
        machine._for_one_task = lambda tool: called(options["name"] or tool or "subagent")
    return machine
