"""`Machine`: a checked table."""

import functools
import json
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, Unpack, get_args

from stateward import diagrams
from stateward.diagrams.graph import Graph
from stateward.engine.core import export, linking
from stateward.engine.core.errors import DefinitionError
from stateward.engine.core.log import Fold
from stateward.engine.core.main_path import MainPath, read_main_path
from stateward.engine.core.proof.requirements import Requirement
from stateward.engine.core.routing import anywhere
from stateward.engine.core.rows import On, Recovery, Row
from stateward.engine.core.states import Group, State, StateHook
from stateward.engine.core.step import Stepper
from stateward.engine.core.table import Table, rows_of
from stateward.engine.core.validation import Tolerable, find_faults

if TYPE_CHECKING:
    from stateward.engine.core.proof.report import Report

Part = Row | Recovery | Group
Rows: TypeAlias = Part | Iterable["Rows"]
"""What `Machine` takes as its table. Use it to annotate a function that writes rows."""


class Machine:
    """What an agent may do, as a table. It does no I/O: give it to an `Agent` to run it.

    Rows are tried in the order written. Lists of rows are flattened, and a `Group` that no row names may be
    listed among them. `on_enter` and `on_exit` hooks run for every state.

    `renamed={old: new}` lets stored runs carry on after a state is renamed. `forever=True` declares a run
    that never ends, such as a monitor: its log then holds the last `keep` events of each type, and the
    values of `folds`. `tolerate` lets a generated or imported table through with harmless faults.

    `require` lists rules, made with `only_after`, `only_if`, `at_most_once` and `followed_by`. `check` proves
    those on states. Those on tools are enforced on every call, in this machine and in its children.

    `main_path` lists states, or their names, that diagrams draw in a line down the page. It changes nothing else.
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
            [part for part in parts if not _malformed(part)],
            initial,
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
        """A digest of the table as it is drawn, without its settings. Every record carries it."""
        return self._table.fingerprint

    def check(self, *, strict: bool = False) -> "Report":
        """Prove, from the table alone and through its children, that runs end and meet the requirements.

        An unrouted failure or input, a wait with no deadline, a row that can never be taken and an
        `again=True` that may find no input are warnings, which `strict` makes faults. Notes never fail a check.
        It may report a run that your guards rule out.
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
        return diagrams.to_dot(self.to_graph(), **options)

    def to_svg(self, **options: "Unpack[diagrams.Options]") -> str:
        return diagrams.to_svg(self.to_graph(), **options)

    def to_mermaid(self, **options: "Unpack[diagrams.Options]") -> str:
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
    if not isinstance(part, Row | Recovery | Group):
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
