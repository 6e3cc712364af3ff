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
    patience: int | None = 2,
    degrade: bool = False,
) -> Machine:
    """Make a machine in which a model answers queries, and calls tools to do so.

    Use it when you need no states of your own; otherwise put a `Turn` in your machine. A chat is one run. Start it
    with a `UserQueryReceived`, and send each later query to the same run. The work from a query to its answer is a
    turn. After each, look at `outcome.state` before you read an answer:

    - "answered": `outcome.event` is a `FinalResponseReady` with the answer.
    - "approvals": tool calls wait for a person. They are in `outcome.pending`.
    - "handed_over": the turn stopped with no answer, and `outcome.event` is a `HandedOver` that says why. Send the
      next query, or `RetryTurn`.
    - "interrupted": the turn was stopped by `Interrupt`. Send the next query.
    - "failed": a bug ended the run, and `outcome.event` is the `Failed`.
    - "closed": the run ended because nobody wrote for `idle`.

    Args:
        model: The model to ask: a name such as "ollama:qwen3", or a `Model`.
        tools: The tools that the model may call. Give a list of `@tool` functions, plain typed functions, or
            machines to run as sub-agents. Or give a function of the `Run`, plain or async, that returns the tools
            to offer at that moment.
        system: The system prompt: text, or a function of the `Run`, plain or async, that returns it.
        output: A type for the answer, such as a pydantic model. The answer's `output` is then an instance of it.
        fallback: A second model, which takes over the rest of the turn when the first fails and `retry` allows no
            more tries. The run is then marked as degraded.
        chat: Whether the run waits for another query after each turn. If False it ends after one turn, as "done" if
            there was an answer and as "failed" if not.
        idle: How long a chat waits for the next query before it ends in "closed", in seconds or as a `timedelta`.
        retry: How a failed call to a model is tried again. The default is `Retry()`. Its `attempts` also limits how
            many replies in a row may have invalid tool calls, though to no fewer than 2.
        rounds: The most replies with tool calls that each model may give in one turn. One more hands the turn over.
        repeats: How many times in a row a call may give the same result in one turn. If the model then asks only
            for such calls, the turn is handed over. Raise this for a tool that polls.
        max_result: The most characters of one tool result that the model is sent. A longer result loses its middle,
            and says so.
        approval_timeout: How long a call waits for approval before it is rejected, in seconds or as a `timedelta`.
            It is also the timeout of a tool's question that has none of its own.
        withdraw_on_query: Whether a new query withdraws the calls that wait for a person, whatever it says, and
            even if some of a call's approvers have agreed. If False, the query is kept until the calls are answered.
        hand_over_on_bug: Whether a bug, such as an unexpected exception in a tool, hands the turn over and keeps
            the chat. If False, it ends the run as "failed".
        stream: Whether the model's replies are streamed. With a `check` they never are.
        dependency: A name for the model's circuit breaker. While the breaker is open, turns go straight to
            `fallback`.
        hooks: Hooks for the assistant's own calls. They run inside the agent's hooks.
        name: The machine's name, which is "assistant" by default. If given, it also prefixes the names of the
            turn's working states, as in "billing.think".
        require: Rules on the tools, made with `only_after`, `only_if` and `at_most_once`.
        check: A function of `(run, answer)`, plain or async, that is given a `DraftAnswer` and returns a `Verdict`.
            No answer is given until one passes, and the model is told the feedback on each that does not.
        attempts: The most answers that `check` is given in one turn. If none passes, the turn is handed over with
            the code "not_passed".
        patience: Stop early after this many scored answers in a row with no new best score. None turns that off.
        degrade: Whether to give the best answer as a `DegradedAnswer`, instead of handing over, when none passes
            `check`.

    Raises:
        TypeError: If `tools` is not a list or a function that gives one, if `check` does not take two arguments, or
            if `attempts`, `patience` or `degrade` is given without `check`.
        ValueError: If two tools have the same name, or `rounds`, `repeats` or `max_result` is not a whole number
            from 1.

    Example:
        ::

            from stateward.engine import Agent, Approve, UserQueryReceived, tool
            from stateward.engine.testing import ScriptedModel, tool_call
            from stateward.machines import assistant

            @tool(approval=True)
            def refund(order: str) -> str:
                "Pay an order back."
                return "Refunded."

            model = ScriptedModel(tool_call(refund, order="7"), "Order 7 is refunded.")
            with Agent(assistant(model, tools=[refund])) as agent:
                outcome = agent.run(UserQueryReceived(content="Refund order 7"), id="chat-1")
                assert outcome.state == "approvals"

                outcome = agent.send("chat-1", Approve(call=outcome.pending[0].id))
                assert outcome.event.content == "Order 7 is refunded."
    """
    tools, require = (list(given) if isinstance(given, Iterator) else given for given in (tools, require))
    options = dict(locals())
    turn = Turn(
        model, tools=tools, system=system, output=output, fallback=fallback, retry=retry, rounds=rounds,
        repeats=repeats, approval_timeout=approval_timeout, stream=stream, dependency=dependency, hooks=hooks,
        name=name, max_result=max_result, withdraw_on_query=withdraw_on_query, hand_over_on_bug=hand_over_on_bug,
        check=check, attempts=attempts, patience=patience, degrade=degrade,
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
