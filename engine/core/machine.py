"""`Machine`: a checked table."""

import functools
import json
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, Unpack, get_args

from stateward import diagrams
from stateward.diagrams.graph import Graph
from stateward.engine.core import export, linking
from stateward.engine.core.declarations import Declarations, Part, rows_of
from stateward.engine.core.errors import DefinitionError
from stateward.engine.core.log import Fold
from stateward.engine.core.main_path import MainPath, read_main_path
from stateward.engine.core.proof.requirements import Requirement
from stateward.engine.core.routing import anywhere
from stateward.engine.core.rows import On
from stateward.engine.core.states import State, StateHook
from stateward.engine.core.step import Stepper
from stateward.engine.core.table import Table
from stateward.engine.core.validation import Tolerable, find_faults

if TYPE_CHECKING:
    from stateward.engine.core.proof.report import Report

Rows: TypeAlias = Part | Iterable["Rows"]
"""What `Machine` takes as its table: a row, or any list of them. Use it to annotate a function that writes rows."""


class Machine:
    """What an agent may do: a table of states, and of the rows that lead from one to another.

    A machine does no I/O and holds no run, so give it to an `Agent` to run it. The table that runs is also the one
    that `check` proves things of, and that the diagrams draw.

    Args:
        name: Its name in diagrams and in the store. Stored runs belong to their machine by this name.
        *rows: The table. Write a row as `state.on(Event).to(other)`, or have `recover` write several. A state's
            rows are tried in the order written. Lists of rows are flattened, and a `Group` that no row names may be
            listed among them.
        initial: The state that each run starts in.
        on_enter: A function of `(run, event)`, or a list of them, to call whenever any state is entered.
        on_exit: The same, for whenever a row leaves any state.
        renamed: The new name of each state that has been renamed, by its old name, so that stored runs can carry
            on.
        forever: Whether runs are meant never to end, as with a monitor. The log then keeps only recent events, so
            that a run's memory stays bounded.
        keep: With `forever`: how many events of each type the log keeps.
        folds: With `forever`: the folds to keep up to date, so that their values cover events that the log has
            dropped. Annotate the return type of each.
        tolerate: Faults to let through, for a table that is generated or imported. It may list "unreachable", "dead
            end" and "shadowed".
        require: Rules, made with `only_after`, `only_if`, `at_most_once` and `followed_by`. `check` proves those on
            states. Those on tools are enforced at every call, in this machine and in its children.
        main_path: States, or their names, for diagrams to draw in one line down the page, in the order that a run
            enters them. Gaps are filled in, so one state is often enough. It changes neither the fingerprint nor
            how the machine runs.

    Raises:
        DefinitionError: If the table has faults, such as an unreachable state, a dead end, a row that an earlier
            one hides, or a row into a state that cannot take its event. The error lists them all.

    Example:
        ::

            from stateward.engine import Agent, Event, Failed, Final, Machine, Run, state

            class Order(Event):
                item: str

            class Shipped(Event): ...

            @state
            async def ship(run: Run, order: Order) -> Shipped:
                return Shipped()

            done, gave_up = Final("done"), Final("gave_up", status="failed")
            machine = Machine(
                "shipping",
                ship.on(Shipped).to(done),
                ship.on(Failed).to(gave_up),
                initial=ship,
            )
            assert machine.check(strict=True)
            assert Agent(machine).run(Order(item="lamp")).path == ["ship", "done"]
    """

    _for_one_task: "Callable[[str | None], Machine] | None" = None
    """Given a tool's name, returns the machine that a call of that tool runs, if that is not this one."""
    _assumed_in_evaluation: Collection[str] = ()
    """The states whose activities or hooks reach the world outside `run.call`, so that `evaluate` must not run them."""

    def __init__(
        self,
        name: str,
        *rows: Rows,
        initial: State[Any],
        on_enter: StateHook | Sequence[StateHook] = (),
        on_exit: StateHook | Sequence[StateHook] = (),
        renamed: Mapping[str, str] | None = None,
        forever: bool = False,
        keep: int = 1_000,
        folds: Sequence[Fold[Any]] = (),
        tolerate: Collection[Tolerable] = (),
        require: Requirement | Iterable[Requirement] = (),
        main_path: MainPath = (),
    ) -> None:
        if not isinstance(name, str):
            raise TypeError(
                'a machine\'s first argument is its name: Machine("name", row, ..., initial=...).'
            )
        if not isinstance(initial, State):
            raise DefinitionError(name, [f"initial={initial!r} is not a state. Pass the state itself."])
        if initial is anywhere:
            raise DefinitionError(name, ["anywhere is not a state that a run can start in. Name one."])
        parts = list(_flattened(rows))
        faults = [fault for part in parts if (fault := _malformed(part))]
        if not set(tolerate) <= set(get_args(Tolerable)):
            faults.append(f"tolerate= takes a list of these: {', '.join(map(repr, get_args(Tolerable)))}.")
        if not isinstance(keep, int) or keep < 1:
            faults.append(f"keep={keep!r} must be a whole number from 1.")
        self.name = name
        self._own_table = table = Table(
            name,
            Declarations([part for part in parts if not _malformed(part)], initial),
            on_enter=[on_enter] if callable(on_enter) else on_enter,
            on_exit=[on_exit] if callable(on_exit) else on_exit,
            renamed=renamed or {},
            keep=keep if forever else None,
            folds=folds,
            requirements=_flattened([require]),
        )
        linking.link_if_possible(table)
        self._main_path, path_faults = read_main_path(table, main_path)
        if faults := [*faults, *find_faults(table, tolerate), *path_faults]:
            raise DefinitionError(name, faults)
        if table.is_linked:
            table.fingerprint = export.fingerprint(table)
        self._stepper = Stepper(table)

    @functools.cached_property
    def _table(self) -> Table:
        """Its table, linked to its descendants. While those may not exist yet, read `_own_table`."""
        linking.link(self._own_table)
        return self._own_table

    @property
    def fingerprint(self) -> str:
        """A digest of the table as it is drawn. It does not cover settings or code. Every record carries it."""
        return self._table.fingerprint

    def check(self, *, strict: bool = False) -> "Report":
        """Prove that runs can end and that they meet the machine's requirements, without running anything.

        It reads only the table and those of the child machines, and assumes that any guard may say yes or no. So it
        may report a path that your guards rule out.

        Args:
            strict: Whether warnings fail the check too. Warnings are of such things as a failure that no row takes,
                a wait with no deadline, a row that can never be taken, or an `again=True` that may find no input.
                Notes never fail a check.

        Returns:
            A report, which is true if there is no fault.
        """
        from stateward.engine.core.proof.check import check

        return check(self._table, strict)

    def to_graph(self) -> Graph:
        """The table and its settings as JSON data, which `stateward.diagrams` draws and compares."""
        graph: Graph = json.loads(self._graph)
        return graph

    @functools.cached_property
    def _graph(self) -> str:
        """Cached, since settings are slow to read and every new store needs them. Text, so callers get copies."""
        from stateward.engine.core.export_settings import with_settings

        return json.dumps(with_settings(self._table, self._main_path))

    def to_dot(self, **options: "Unpack[diagrams.Options]") -> str:
        """Write the machine's diagram as Graphviz source.

        Args:
            **options: How to draw it: see `stateward.diagrams.Options`.
        """
        return diagrams.to_dot(self.to_graph(), **options)

    def to_svg(self, **options: "Unpack[diagrams.Options]") -> str:
        """Draw the machine's diagram as SVG. A machine that is the last value of a notebook cell shows this.

        Args:
            **options: How to draw it: see `stateward.diagrams.Options`.
        """
        return diagrams.to_svg(self.to_graph(), **options)

    def to_mermaid(self, **options: "Unpack[diagrams.Options]") -> str:
        """Write the machine's diagram as Mermaid source, for a `mermaid` block in Markdown.

        Args:
            **options: How to draw it: see `stateward.diagrams.Options`.
        """
        return diagrams.to_mermaid(self.to_graph(), **options)

    def _repr_svg_(self) -> str:
        return self.to_svg()

    def __repr__(self) -> str:
        return f"<Machine {self.name!r}: {len(self._own_table.nodes)} states>"


def _flattened(parts: Iterable[Any]) -> Iterator[Any]:
    for part in parts:
        if isinstance(part, Iterable) and not isinstance(part, str):
            yield from _flattened(part)
        else:
            yield part


def _malformed(part: object) -> str | None:
    if isinstance(part, On):
        row = part._row
        return f"The row {row.label!r} of {row.source.name!r} is unfinished. Add .to() or .stay()."
    if not isinstance(part, Part):
        return f"{part!r} is not a row. Write one as state.on(Event).to(other)."
    for row in rows_of(part):
        if row.action == "move" and not isinstance(row.target, State):
            return (
                f"The row {row.label!r} of {row.source.name!r} leads to {row.target!r}, which is not a state. "
                "Pass the state itself, and put @state on a function."
            )
        if row.target is anywhere:
            return f"The row {row.label!r} of {row.source.name!r} leads to anywhere. Name a state."
    return None
