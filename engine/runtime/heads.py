"""What a write stores beside a run's records: its head, and now and then a snapshot."""

from stateward.engine.core import doubts, export
from stateward.engine.core.interpreter import Interpreter
from stateward.engine.core.phases import StoredPhase
from stateward.engine.core.records import Status
from stateward.engine.core.run_state import RunState
from stateward.engine.core.table import Table
from stateward.engine.journal.roles import Roles, roles_of
from stateward.engine.journal.store import Head
from stateward.engine.loop.loops import logger


def make_head(
    interpreter: Interpreter,
    root: str,
    parent: str | None,
    status: Status,
    phase: StoredPhase,
    owner: str | None,
    updated: float,
) -> Head:
    """The head of a run as its interpreter has it now. `updated` is the time of its last record."""
    run_state = interpreter.run_state
    takes: tuple[str, ...] = ()
    awaits = 0
    if status == "waiting" and phase != "held":
        takes = tuple(event.__tag__ for event in run_state.node.takes)
        if run_state.child_count and interpreter.has_work:
            awaits = run_state.child_count - len(run_state.children)
        elif run_state.spawned is not None:
            awaits = -run_state.spawned.alive if takes else run_state.spawned.alive
    elif status == "waiting" and not interpreter.has_work:
        # A held fork still takes the answer that it waits for.
        takes = tuple(event.__tag__ for event in run_state.node.takes)
    deadline = interpreter.deadline if run_state.timers else None
    # Keywords here would cost 6% of a step in memory.
    head = Head(
        run_state.run, interpreter.machine.name, root, parent, status, run_state.state, phase, run_state.seq, owner,
        deadline, run_state.created, updated, run_state.degraded, takes, awaits,
    )  # fmt: skip
    if takes or phase == "held":
        _roles(run_state.table).mark(head, bool(doubts.unchecked(run_state.log)))
    return head


def _roles(table: Table) -> Roles:
    return roles_of(table.fingerprint, lambda _: export.to_graph(table))


def gives_up_place(run_state: RunState, status: Status) -> bool:
    """Whether this is a spawned child that has come to wait, and so must tell its parent, which may have a queue."""
    return run_state.is_spawned and status == "waiting" and run_state.turn == 0


def snapshot_if_due(interpreter: Interpreter, may_be_whole: bool = False) -> str | None:
    try:
        return interpreter.snapshot_if_due(may_be_whole)
    except Exception as error:  # a fold is the user's code, and the journal is whole without a snapshot
        logger.warning(
            "run %r has no snapshot, and will be slow to resume: %s", interpreter.run_state.run, error
        )
        return None
