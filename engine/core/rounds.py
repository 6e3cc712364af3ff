"""What a run remembers of work that is checked and sent back.

A *round* is all the attempts at one input. The row that sends work back counts `per="target"`, and its record
names that work in `detail["revises"]`. Like the rest of the run state, rounds are folded from the records. They
are kept apart from the log, which may be compacted, and does not say which work a model's reply was for.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple

from stateward.engine.core.attempts import pack
from stateward.engine.core.codec import EventRegistry
from stateward.engine.core.events import Event
from stateward.engine.core.joins import ChildEnded, ChildInput
from stateward.engine.core.keys import derive_key
from stateward.engine.core.passes import WHOLE_RUN
from stateward.engine.core.records import Record, how_it_came
from stateward.engine.core.table import Node, Table
from stateward.engine.core.verdicts import Verdict
from stateward.engine.core.vocabulary import LLMResponseReceived
from stateward.engine.core.work_fold import scope_key

if TYPE_CHECKING:
    from stateward.engine.core.run_state import RunState


class Attempt(NamedTuple):
    """A result that has been checked."""

    result: Event
    verdict: Verdict


class Answer(NamedTuple):
    """A model's reply within an attempt. `run` and `seq` are what the key of its call derives from."""

    state: str
    text: str
    calls_tools: bool
    run: str = ""
    seq: int = 0

    @classmethod
    def of(cls, event: LLMResponseReceived, state: str, run: str = "", seq: int = 0) -> "Answer":
        calls_tools = bool(event.reply.message.tool_calls)
        return cls(state, "" if calls_tools else event.reply.text, calls_tools, run, seq)


@dataclass(slots=True)
class Round:
    """The attempts at one input."""

    attempts: list[Attempt] = field(default_factory=list)
    answers: dict[str, Answer] = field(default_factory=dict)
    """Of the attempt under way, by the keys of their calls."""
    last_answers: dict[str, Answer] = field(default_factory=dict)
    """Of the attempt before."""
    children: dict[str, str] = field(default_factory=dict)
    """The ids of the child runs of the attempt under way, by `child_keys`."""
    last_children: dict[str, str] = field(default_factory=dict)
    ended_at: int = 0
    """The `seq` of the verdict that ended it, if one has."""
    tells: bool = True
    """Whether `run.ask` passes on the feedback."""
    is_inherited: bool = False
    """Whether it is that of a parent run, whose work this run does a part of."""
    input: Event | None = None
    """What the work began with. A group's first state may have been given others since."""

    @property
    def pending(self) -> Verdict | None:
        """The verdict that the attempt under way is to answer."""
        return self.attempts[-1].verdict if self.attempts and not self.ended_at else None

    def before(self, result: Event) -> list[Attempt]:
        """The attempts before the one with this result. A result that is checked once more is no new attempt."""
        is_checked_again = self.ended_at and self.attempts[-1].result == result
        return self.attempts[:-1] if is_checked_again else self.attempts[:]

    def to_data(self, registry: EventRegistry) -> dict[str, Any]:
        return {
            "attempts": [[pack(event, registry) for event in attempt] for attempt in self.attempts],
            "answers": {key: list(answer) for key, answer in self.answers.items()},
            "last_answers": {key: list(answer) for key, answer in self.last_answers.items()},
            "input": self.input and pack(self.input, registry),
            **{name: getattr(self, name) for name in _PLAIN},
        }

    @classmethod
    def from_data(cls, data: dict[str, Any], registry: EventRegistry, run: str) -> "Round":
        decode: Any = registry.decode
        return cls(
            [Attempt(decode(run, *result), decode(run, *verdict)) for result, verdict in data["attempts"]],
            {key: Answer(*answer) for key, answer in data["answers"].items()},
            {key: Answer(*answer) for key, answer in data["last_answers"].items()},
            input=data["input"] and decode(run, *data["input"]),
            **{name: data[name] for name in _PLAIN},
        )


_PLAIN = ("children", "last_children", "ended_at", "tells", "is_inherited")


class Rounds:
    """The latest round of each piece of work in one run, by its name.

    In a child of an `Each` that has been sent back, `WHOLE_RUN` has the parent's verdict.
    """

    __slots__ = ("by_work",)

    def __init__(self) -> None:
        self.by_work: dict[str, Round] = {}

    def around(self, node: Node | None, table: Table) -> list[Round]:
        """The rounds that a state does the work of, innermost first. Checking and verifying are not work."""
        if node is None or node.recovers or node.name in table.checked:
            return []
        names = (*(each.name for each in node.self_and_ancestors), WHOLE_RUN)
        return [self.by_work[name] for name in names if name in self.by_work]

    def take_note(self, run_state: "RunState", record: Record, event: Event) -> None:
        table = run_state.table
        state = table.name_now(record.source or "")
        if state != run_state.state:  # a thread has outlasted its visit
            return
        work = run_state.work[state]
        if isinstance(event, Verdict) and event.state and state in table.checked:
            self._add(table.checked[state], work.input, event).ended_at = record.seq
        elif type(event) is LLMResponseReceived:
            for each in self.around(table.nodes.get(state), table):
                each.answers[event.call] = Answer.of(event, state, work.run or run_state.run, work.seq)
        elif type(event) is ChildEnded and run_state.child_count is not None:
            index = event.child.index
            keys = child_keys(state, work.batches[-1].inputs[index], index)
            for each in self.around(table.nodes.get(state), table):
                each.children |= dict.fromkeys(keys, event.child.id)

    def leave(self, run_state: "RunState", record: Record, event: Event, target: str) -> None:
        """A row has left a state, and the target's work is about to begin."""
        table, source = run_state.table, run_state.state
        checked, left = table.checked.get(source), run_state.work[source]
        if "revises" in record.detail:
            last = self.by_work.get(table.name_now(record.detail["revises"]))
            _begin_afresh(run_state, _entered(table, record), target, last.input if last else None)
            if checked and isinstance(event, Verdict):
                sent_back = self._add(checked, left.input, event)
                sent_back.last_answers, sent_back.answers = sent_back.answers, {}
                sent_back.last_children, sent_back.children = sent_back.children, {}
                sent_back.ended_at = 0
        elif left.finished and record.origin == "activity":
            for edge in table.nodes[source].edges if source in table.sends_back else ():
                if edge.row.per == "target":
                    scope, counter = run_state.counter_for(edge)
                    run_state.counts.get(scope, {}).pop(counter, None)

    def gives_up(self, run_state: "RunState") -> bool:
        """Whether the state being left is a check that hands on a result which did not pass."""
        ended = self.by_work.get(run_state.table.checked.get(run_state.state, ""))
        is_in_vain = ended is not None and ended.ended_at > 0 and not ended.attempts[-1].verdict.ok
        return is_in_vain and run_state.work[run_state.state].finished

    def enter(self, run_state: "RunState", record: Record) -> None:
        """The target's work has begun. Each piece of work that was entered carries on its round, or has a new one."""
        table, detail = run_state.table, record.detail
        revised = table.name_now(detail.get("revises", ""))
        entered = _entered(table, record)
        for name in entered:
            if name not in table.sent_back or name == revised:
                continue
            is_new = "again" not in detail or bool(revised)
            if is_new or how_it_came(record) == "rested":
                run_state.counts.pop(scope_key("target", name), None)
            last = self.by_work.get(name)
            if last and last.ended_at and not is_new and "retry" in detail:
                # A group's retry redoes the last attempt, which must be told what it was told before.
                last.attempts, last.ended_at = last.attempts[:-1], 0
            elif last is None or last.ended_at or is_new:
                first = table.start_of(table.nodes[name]).name
                given = run_state.work[first].input if first == entered[-1] else None
                self.by_work[name] = Round(tells=table.sent_back[name], input=given)

    def to_data(self, registry: EventRegistry) -> dict[str, Any]:
        return {name: each.to_data(registry) for name, each in self.by_work.items()}

    def restore(self, data: dict[str, Any], table: Table, run: str) -> None:
        for name, each in data.items():
            self.by_work[name] = Round.from_data(each, table.registry, run)
            self.by_work[name].tells = table.sent_back.get(name, each["tells"])

    def _add(self, work: str, result: Event, verdict: Verdict) -> Round:
        found = self.by_work.setdefault(work, Round())
        found.attempts = [*found.before(result), Attempt(result, verdict)]
        return found


def child_keys(state: str, given: ChildInput, index: int) -> tuple[str, str]:
    """How a child is matched with one of the last attempt: by its input and its place, or else by its input."""
    return derive_key(state, *given[:2], index), derive_key(state, *given[:2])


def _entered(table: Table, record: Record) -> Sequence[str]:
    return [table.name_now(name) for name in record.detail.get("enters", (record.target,))]


def _begin_afresh(run_state: "RunState", entered: Sequence[str], target: str, given: Event | None) -> None:
    """Work that is sent back is new work, with its own keys and retries, however it was last left."""
    for name in entered:
        run_state.counts.pop(scope_key("input", name), None)
        if last_pass := run_state.passes.by_group.get(name):
            last_pass.cut_short = False
    if work := run_state.work.get(target):  # copied, since a group's pass keeps the earlier work
        run_state.work[target] = replace(work, finished=True, input=given or work.input)
