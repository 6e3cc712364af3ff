"""Running the user's code for a visit: its state hooks, and its activity."""

import functools
from collections.abc import Awaitable, Callable
from typing import Any

from stateward.engine.core.errors import NotStorable
from stateward.engine.core.events import Event, Failed
from stateward.engine.core.interpreter import Interpreter
from stateward.engine.core.introspect import name_of
from stateward.engine.core.keys import derive_key
from stateward.engine.core.shared_log import StackedLog
from stateward.engine.core.states import Final, StateHook
from stateward.engine.core.table import Node
from stateward.engine.core.vocabulary import FinalResponseReady
from stateward.engine.loop import threads
from stateward.engine.loop.cancellation import failure_or_raise
from stateward.engine.runtime.activity import children, log_sharing, sibling_lock, thread_marks
from stateward.engine.runtime.activity.environment import Environment
from stateward.engine.runtime.activity.relatives import stopping_on_error
from stateward.engine.runtime.activity.run import RunContext, context_for
from stateward.engine.runtime.backend import ActivityHost, Mode
from stateward.engine.runtime.envelope import Envelope


def due_hooks(interpreter: Interpreter) -> list[tuple[Node, str, StateHook]]:
    """The hooks with which this visit begins, in order, each with its state and "exit" or "enter"."""
    table, (exits, enters) = interpreter.run_state.table, interpreter.hooks_due
    due = [(n, "exit", h) for n in exits for h in (*n.on_exit, *(table.on_exit if n.kind != "group" else ()))]
    due += [
        (n, "enter", h) for n in enters for h in (*(table.on_enter if n.kind != "group" else ()), *n.on_enter)
    ]
    return due


def hook_key(run: str, visit: int, node: Node, when: str, hook: StateHook) -> str:
    return derive_key(run, visit, node.name, when, name_of(hook))


async def run_hooks(environment: Environment) -> list[Failed]:
    """Run exit hooks from the inside out, then entry hooks from the outside in. A failure does not skip the rest."""
    host = environment.host
    run_state = host.interpreter.run_state
    event, due = run_state.entry_event, due_hooks(host.interpreter)
    if host.journal.parent is not None:
        await environment.find_root(host.journal.parent)
    if log_sharing.is_due(host):
        await log_sharing.refresh(host)
    failures = []
    for node, when, hook in due:
        name = name_of(hook)
        key = hook_key(host.id, run_state.entry_record.seq, node, when, hook)
        run = context_for(environment, node, key)
        try:
            await environment.update_deps()
            await threads.call(hook, run, event)
            run.require_awaited()
        except BaseException as error:
            failures.append(run.to_failed(await failure_or_raise(error, even_if_stopped=False), "hook", name))
    return failures


async def run_activity(environment: Environment) -> object:
    """Return the activity's result, or its failure as an event, or `children.SUSPENDED`."""
    host = environment.host
    run_state, services = host.interpreter.run_state, host.services
    node = run_state.node
    run, state, given = context_for(environment, node), node.state, run_state.work[node.name].input
    try:
        if host.journal.parent is not None:
            await environment.find_root(host.journal.parent)
        if services.deps_for is not None:
            await environment.update_deps()
        if services.machine._table.sharers and log_sharing.is_due(host):
            await _read_shared_log(run)
        if services.verifiers and node in services.verifiers and isinstance(given, Failed):
            with stopping_on_error(host):
                if too_soon := await thread_marks.wait_for_threads(run, given):
                    return too_soon
        if "state" in services.points or state._dependency is not None:
            result = await run.call_with_hooks(
                "state", node.name, given, functools.partial(_invoke, run), run.key,
                dependency=state._dependency, repeatable=state._repeatable,
            )  # fmt: skip
        elif node.is_async and not services.verifiers:
            result = await state._activity(run, given)  # type: ignore[misc]
        else:
            result = await _activity(run, given)
        if "output" in services.points and isinstance(result, Event) and _is_output(run, result):
            result = await run.call_with_hooks("output", node.name, result, _unchanged, run.key)
        run.require_awaited()
    except BaseException as error:
        # Clean-up after a cancellation may raise. If the run has moved on, that error is recorded as late. If not, the
        # cancellation is raised in its place, since routing the error could get interrupted work retried.
        return run.failure_of(await failure_or_raise(error, even_if_stopped=run.is_stale))
    return result


async def inside_run_hooks(
    environment: Environment, event: Event, label: str, proceed: Callable[[RunContext], Awaitable[object]]
) -> Failed | None:
    """Call `proceed` inside the hooks at the point "run", and return their failure. `label` goes into their keys."""
    host = environment.host
    run_state = host.interpreter.run_state
    run = context_for(environment, run_state.node, derive_key(host.id, run_state.entry_record.seq, label))
    try:
        if host.journal.parent is not None:
            await environment.find_root(host.journal.parent)
        if log_sharing.is_due(host) and not run_state.ended:
            await log_sharing.refresh(host)
        await run.call_with_hooks("run", run.machine, event, lambda _: proceed(run), host.id)
        run.require_awaited()
    except Exception as error:
        return run.to_failed(error, "hook", run.machine)
    return None


async def _read_shared_log(run: RunContext) -> None:
    """Refresh the shared log, having first waited for any sibling whose calls should be in it."""
    host = run.host
    await log_sharing.refresh(host)
    log, parent = host.interpreter.shared_log, host.journal.parent
    if isinstance(log, StackedLog) and log._has_siblings and parent and sibling_lock.is_needed(run):
        with stopping_on_error(host):
            await sibling_lock.acquire(run, parent)
        await log_sharing.refresh(host)


def _invoke(run: RunContext, event: Event) -> Awaitable[Any]:
    return run.host.services.invoke("state", run.state, lambda: _activity(run, event))


async def _activity(run: RunContext, event: Event) -> Any:
    state = run.node.state
    if state._activity is None:
        return await children.join(run, event)
    if run.node in run.host.services.verified and not state._repeatable:
        with thread_marks.marking(run, run.key):
            return await _call(run, state._activity, event)
    return await _call(run, state._activity, event)


async def _call(run: RunContext, activity: Callable[..., Any], event: Event) -> Any:
    if run.node.is_async:
        return await activity(run, event)

    def on_late_result(result: object) -> None:
        if run.is_stale and isinstance(result, Event | Exception):
            late = result if isinstance(result, Event) else run.to_failed(result, "activity", run.state)
            run.host.services.loop.call_soon(lambda: _record_late(run.host, late))

    return await threads.resolved(await threads.in_thread(lambda: activity(run, event), on_late_result))


def _record_late(host: ActivityHost, event: Event) -> None:
    """A thread cannot be cancelled, so its result may come after the run has moved on or been released."""
    services = host.services
    try:
        envelope = Envelope.of(event, services.limits.payload, kind="late")
    except NotStorable as error:
        return _record_late(host, services.definitions.to_failed(error, "activity", ""))
    services.loop.spawn(
        lambda: host.backend.run_until_idle(host.id, envelope=envelope, mode=Mode.RECORD_ONLY)
    )


def _is_output(run: RunContext, result: Event) -> bool:
    """Whether this is an answer to a user, or what ends a top-level run as done."""
    if run.is_stale or isinstance(result, Failed):
        return False
    if isinstance(result, FinalResponseReady):
        # A check passes on one that has been through the hooks.
        return run.state not in run.run_state.table.checked
    match = run.host.interpreter.would_take(result, run.now()) if run.host.journal.parent is None else None
    target = match.edge.target.state if match and match.edge.target else None
    return isinstance(target, Final) and target.status == "done"


async def _unchanged(event: Event) -> Event:
    return event
