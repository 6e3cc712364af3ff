"""Running the user's code for a visit: its state hooks, and its activity."""

import functools
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

from stateward.engine.core.codec import encode
from stateward.engine.core.errors import NotStorable
from stateward.engine.core.events import Event, Failed
from stateward.engine.core.introspect import name_of
from stateward.engine.core.records import Sender
from stateward.engine.core.shared_log import StackedLog
from stateward.engine.core.states import Final
from stateward.engine.core.table import Node
from stateward.engine.core.vocabulary import FinalResponseReady
from stateward.engine.correction.scrub import Scrubber
from stateward.engine.loop import threads
from stateward.engine.loop.cancellation import own_failure
from stateward.engine.runtime.activity import children, log_sharing, sibling_lock, thread_marks
from stateward.engine.runtime.activity.context import RunContext, derive_key
from stateward.engine.runtime.envelope import Envelope

if TYPE_CHECKING:
    from stateward.engine.runtime.runner import Runner


async def run_hooks(driver: "Runner") -> list[Failed]:
    """Exits from the inside out, then entries from the outside in. One that fails does not skip the rest."""
    run_state, (exits, enters) = driver.run_state, driver.interpreter.hooks_due
    table, event = run_state.table, run_state.entry_event
    due = [
        (n, "exit", hook)
        for n in exits
        for hook in (*n.on_exit, *(table.on_exit if n.kind != "group" else ()))
    ]
    due += [
        (n, "enter", h) for n in enters for h in (*(table.on_enter if n.kind != "group" else ()), *n.on_enter)
    ]
    if log_sharing.is_due(driver):
        await log_sharing.refresh(driver)
    failures = []
    for node, when, hook in due:
        name = name_of(hook)
        run = RunContext(
            driver, node, derive_key(run_state.run, run_state.entry_record.seq, node.name, when, name)
        )
        try:
            await _make_deps(driver)
            await threads.call(hook, run, event)
        except BaseException as error:
            failures.append(run.to_failed(await own_failure(error, even_if_stopped=False), "hook", name))
    return failures


async def perform(driver: "Runner") -> object:
    """The activity's result, or its failure as an event."""
    run_state, services = driver.run_state, driver.services
    node = run_state.node
    run, state, given = RunContext(driver, node), node.state, run_state.work[node.name].input
    try:
        if services.deps_for is not None:
            await _make_deps(driver)
        if services.machine._table.sharers and log_sharing.is_due(driver):
            await _take_turn(driver, run)
        if services.verifiers and node in services.verifiers and isinstance(given, Failed):
            with log_sharing.stopping_on_error(driver):
                if too_soon := await thread_marks.wait_for_threads(run, given):
                    return too_soon
        if "state" in services.points or state._dependency is not None:
            result = await run.call_with_hooks(
                "state", node.name, given, functools.partial(_hooked, driver, run, node), run.key,
                dependency=state._dependency, repeatable=state._repeatable,
            )  # fmt: skip
        elif node.is_async and not services.verifiers:
            result = await state._activity(run, given)  # type: ignore[misc]
        else:
            result = await _activity(driver, run, node, given)
        if "output" in services.points and isinstance(result, Event) and _is_output(driver, run, result):
            result = await run.call_with_hooks("output", node.name, result, _unchanged, run.key)
    except BaseException as error:
        # Routed, an error from clean-up could get interrupted work retried. Recorded as late, it does no harm.
        return run.failure_of(await own_failure(error, even_if_stopped=run.is_stale))
    return result


async def _take_turn(driver: "Runner", run: RunContext) -> None:
    """Read the shared log, having first waited for any sibling whose calls should be in it."""
    await log_sharing.refresh(driver)
    log, parent = driver.interpreter.shared_log, driver.ledger.parent
    if isinstance(log, StackedLog) and log._has_siblings and parent and sibling_lock.is_needed(run):
        with log_sharing.stopping_on_error(driver):
            await sibling_lock.acquire(run, parent)
        await log_sharing.refresh(driver)


def _hooked(driver: "Runner", run: RunContext, node: Node, event: Event) -> Awaitable[Any]:
    return driver.services.invoke("state", node.name, lambda: _activity(driver, run, node, event))


async def _activity(driver: "Runner", run: RunContext, node: Node, event: Event) -> Any:
    activity = node.state._activity
    if activity is None:
        return await children.join(driver, run, event)
    if node in driver.services.verified and not node.state._repeatable:
        with thread_marks.marking(run, run.key):
            return await _call_activity(driver, run, node, activity, event)
    return await _call_activity(driver, run, node, activity, event)


async def _call_activity(
    driver: "Runner", run: RunContext, node: Node, activity: Callable[..., Any], event: Event
) -> Any:
    if node.is_async:
        return await activity(run, event)

    def late(result: object) -> None:
        if run.is_stale and isinstance(result, Event | Exception):
            outcome = result if isinstance(result, Event) else run.to_failed(result, "activity", node.name)
            driver.services.loop.call_soon(lambda: _record_late(driver, outcome))

    return await threads.resolved(await threads.in_thread(lambda: activity(run, event), late))


def _record_late(driver: "Runner", event: Event) -> None:
    from stateward.engine.runtime.local import attend  # it makes drivers, so it stands above this module

    services = driver.services
    try:
        envelope = Envelope(event, encode(event, services.limits.payload), Sender(), "late")
    except NotStorable as error:
        return _record_late(driver, services.to_failed(error, "activity", ""))
    services.loop.spawn(lambda: attend(services, driver.id, envelope=envelope, only_deliver=True))


async def _make_deps(driver: "Runner") -> None:
    services, requester = driver.services, driver.run_state.requester
    if services.deps_for is not None and driver.deps_actor != requester:
        driver.deps = await threads.call(services.deps_for, driver.id, requester)
        driver.deps_actor, driver.scrub = requester, Scrubber(driver.deps, services.hooks)
        driver.interpreter.to_failed = RunContext(driver, driver.run_state.node).to_failed


def _is_output(driver: "Runner", run: RunContext, result: Event) -> bool:
    """Whether this is an answer to a user, or what ends a top-level run as done."""
    if run.is_stale or isinstance(result, Failed):
        return False
    if isinstance(result, FinalResponseReady):
        return True
    choice = (
        driver.interpreter.would_take(result, driver.services.now()) if driver.ledger.parent is None else None
    )
    target = choice.edge.target.state if choice and choice.edge.target else None
    return isinstance(target, Final) and target.status == "done"


async def _unchanged(event: Event) -> Event:
    return event
