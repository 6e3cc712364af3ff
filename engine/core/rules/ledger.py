"""What a chat's events add up to, for `only_after` and `at_most_once`. No question of it grows with the chat.

The events of one run come in order, but those of different runs need not: clocks differ, and times tie. So a call
does not use up "the events before it". Its `CallAllowed` says how many there had been, and an event is fresh while
more have been seen than that.

A run's *place* is "." for the run that keeps the ledger, and "./4.0" for the child whose id adds "/4.0" to that run's.
"""

import hashlib
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any, NamedTuple

from pydantic import BaseModel, JsonValue

from stateward.engine.core.class_paths import ClassPath, counts_as
from stateward.engine.core.doubts import CallChecked
from stateward.engine.core.events import MAX_EVENT_CLASSES, Event, Failed, NotDone
from stateward.engine.core.rules.events import CallAllowed, CallInDoubt, How
from stateward.engine.core.rules.kinds import CalledAtMostOnce, CalledOnlyAfter, ToolRule
from stateward.engine.core.rules.rulebook import Rulebook
from stateward.engine.core.vocabulary import Approve, ToolCallFailed, ToolCallRequested, ToolCallSucceeded

OWN = "."
ANYWHERE = ""
"""In place of a run's place, for events that any call in the chat may use. Only approvals are kept by place."""
NO_EFFECT = ("transient", "invalid", "permanent", "unavailable", "denied")
"""The kinds of failure that say that a call had no effect."""
MAX_TRIES = 200
"""How many calls that have ended are remembered in case they are tried again."""
_DIGEST_LENGTH = 16
_CALLS = (ToolCallRequested, ToolCallSucceeded, ToolCallFailed)
_READ = (*_CALLS, CallAllowed, CallInDoubt, CallChecked, NotDone, Failed)
"""The events that `take` reads whatever the rules are."""


class Try(NamedTuple):
    """How far a call has got."""

    was_requested: bool = False
    is_running: bool = False
    may_have_acted: bool = False
    """In a try that has ended."""
    is_repeatable: bool = False
    allowances: tuple[str, ...] = ()


@dataclass(slots=True, eq=False)
class Ledger:
    """The fold of a chat's events under the rules of one table."""

    book: Rulebook
    seen: dict[str, dict[str, int]] = field(default_factory=dict)
    """By rule, then by place: how many of the events or successes that it waits for there have been."""
    spent: dict[str, dict[str, int]] = field(default_factory=dict)
    """In the same way: how many there had been when a call last used them."""
    met: set[str] = field(default_factory=set)
    """The rules that have had what they wait for, at least once."""
    holders: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """By allowance: the keys of the calls that count as made, and have not succeeded."""
    tries: dict[str, Try] = field(default_factory=dict)
    failed: dict[str, str] = field(default_factory=dict)
    """By place: the key of the last failure that the run took, for a `NotDone` that names none."""
    returned: set[str] = field(default_factory=set)
    """The tags of the events that tools have returned and no row has taken yet. They must not count twice."""
    stored: str = ""
    """As `made`, for the calls before the last snapshot. It is searched as text, so that loading it costs nothing."""
    made: dict[str, str] = field(default_factory=dict)
    """By allowance: a digest of the key of the call that used it and succeeded."""
    allowed: dict[str, CallAllowed] = field(default_factory=dict)
    """Each is written together with its request, so none is in a snapshot."""
    version: int = 0
    """Changes whenever an answer could."""
    level: int = 0
    """How many runs of its machine are above its run."""

    def take(self, place: str, how: How, kind: type[Event], event: Event | None) -> None:
        """Fold in one event. `event` may be None unless it is a call's or a failure."""
        if not (self.returned or self._is_concerned_with(kind)):
            return
        if isinstance(event, _CALLS):
            allowed = self.allowed.pop(event.call, None)
            if rules := self.book.by_tool.get(event.name):
                self.version += 1
                if isinstance(event, ToolCallRequested):
                    self._requested(event, rules, allowed)
                else:
                    self._ended(event, rules)
            if isinstance(event, ToolCallSucceeded) and event.event_class is not None:
                self._returned(*event.event_class)
        elif isinstance(event, CallAllowed):
            self.allowed[event.call] = event
        elif isinstance(event, CallInDoubt) and event.call in self.tries:
            self.tries[event.call] = self.tries[event.call]._replace(may_have_acted=True)
        elif isinstance(event, CallChecked) and not event.happened:
            # `tries` may have forgotten the call by now, but `holders` has not.
            held = tuple(allowance for allowance, keys in self.holders.items() if event.key in keys)
            if held:
                self.tries[event.key] = Try(was_requested=True, allowances=held)
                self._release(event.key)
        elif isinstance(event, NotDone) and how == "taken":
            self._release(event.key or self.failed.get(place, ""))
        elif isinstance(event, Failed) and how == "taken":
            self.failed[place] = event.key or ""
        if how == "taken" and kind.__tag__ in self.returned:
            self.returned.remove(kind.__tag__)
            return
        for rule in self.book.on_events:
            if counts_as(kind, rule.events):
                self._happened(rule, place, how, issubclass(kind, Approve))

    def forget_children(self) -> None:
        """Drop what is kept by place for descendants that have ended."""
        kept: list[dict[str, Any]] = [*self.seen.values(), *self.spent.values(), self.failed]
        for by_place in kept:
            for place in [place for place in by_place if place not in (OWN, ANYWHERE)]:
                del by_place[place]
        self.version += 1

    def fresh(self, rule: CalledOnlyAfter, place: str, unseen: int = 0) -> int | None:
        """If an event from there is still unused: how many there have been, counting `unseen` more."""
        seen = self.seen.get(rule.id, {}).get(place, 0) + unseen
        return seen if seen > self.spent.get(rule.id, {}).get(place, 0) else None

    def is_retry(self, key: str, repeatable: bool) -> bool:
        """Whether a call was allowed before, and making it now would not be a second call."""
        known = self.tries.get(key, Try())
        return known.was_requested and (repeatable or not (known.is_running or known.may_have_acted))

    def is_used(self, allowance: str, key: str, repeatable: bool) -> bool:
        holders = [*map(_digest, self.holders.get(allowance, ()))]
        if allowance in self.made:
            holders.append(self.made[allowance])
        if (at := self.stored.find(f" {allowance}")) >= 0:
            holders.append(self.stored[at + 1 + _DIGEST_LENGTH : at + 1 + 2 * _DIGEST_LENGTH])
        return any(holder != _digest(key) or not repeatable for holder in holders)

    def label(self, rule: ToolRule) -> str:
        """The rule's name in a `CallAllowed`, which the ledgers of several ancestors may read."""
        return f"{self.book.machine}: {rule.id}" + f" at level {self.level}" * bool(self.level)

    def copy(self) -> "Ledger":
        seen, spent = ({id: dict(n) for id, n in counts.items()} for counts in (self.seen, self.spent))
        names = ("met", "holders", "tries", "failed", "returned", "made", "allowed")
        flat = {name: getattr(self, name).copy() for name in names}
        return replace(self, seen=seen, spent=spent, **flat)

    def to_data(self) -> dict[str, Any]:
        plain = {name: getattr(self, name) for name in ("seen", "spent", "holders", "tries", "failed")}
        stored = self.stored + "".join(f" {allowance}{key}" for allowance, key in self.made.items())
        return plain | {"stored": stored, "met": sorted(self.met), "returned": sorted(self.returned)}

    @classmethod
    def from_data(cls, book: Rulebook, data: dict[str, Any]) -> "Ledger":
        holders = {allowance: tuple(keys) for allowance, keys in data["holders"].items()}
        tries = {key: Try._make((*known[:-1], tuple(known[-1]))) for key, known in data["tries"].items()}
        met, returned = set(data["met"]), set(data["returned"])
        return cls(
            book, data["seen"], data["spent"], met, holders, tries, data["failed"], returned, data["stored"]
        )

    def _is_concerned_with(self, kind: type[Event]) -> bool:
        """Most records are nothing to the rules, and a replay should pass them quickly."""
        known = self.book.concerns
        if (answer := known.get(kind)) is None:
            if len(known) >= MAX_EVENT_CLASSES:
                known.clear()
            is_awaited = any(counts_as(kind, rule.events) for rule in self.book.on_events)
            answer = known[kind] = is_awaited or issubclass(kind, _READ)
        return answer

    def _returned(self, tag: str, path: str) -> None:
        """A model's call has returned an event, which counts whether or not its turn has a row for it."""
        tags = {tag, *(base for base, _ in ClassPath.parse(path).bases)}
        for rule in self.book.on_events:
            if any(kind.__tag__ in tags and kind not in rule.approvals for kind in rule.events):
                self.returned.add(tag)
                self._happened(rule, ANYWHERE, "noted")

    def _happened(self, rule: CalledOnlyAfter, place: str, how: How, is_approval: bool = False) -> None:
        # Code cannot emit an approval. A child's first event is often a copy of its parent's, so it is not fresh.
        if (is_approval and how != "taken") or (rule.each and how == "first"):
            return
        self.version += 1
        self.met.add(rule.id)
        if rule.each:
            seen, place = self.seen.setdefault(rule.id, {}), place if is_approval else ANYWHERE
            seen[place] = seen.get(place, 0) + 1

    def _requested(
        self, event: ToolCallRequested, rules: list[ToolRule], allowed: CallAllowed | None
    ) -> None:
        key, known = event.call, self.tries.pop(event.call, Try())
        taken = list(known.allowances)
        for rule in (rule for rule in rules if event.name in rule.names):
            if isinstance(rule, CalledOnlyAfter):
                self._spend(rule, allowed.spends.get(self.label(rule)) if allowed else None)
            elif isinstance(rule, CalledAtMostOnce):
                taken += allowances(rule, event.arguments, allowed.values if allowed else {})
        for allowance in taken:
            self.holders[allowance] = tuple(dict.fromkeys((*self.holders.get(allowance, ()), key)))
        # A try that never ended was cut short.
        has_acted = known.may_have_acted or known.is_running
        self.tries[key] = Try(True, True, has_acted, event.repeatable, tuple(dict.fromkeys(taken)))

    def _spend(self, rule: CalledOnlyAfter, spends: tuple[str, int] | None) -> None:
        if spends is not None:
            self.met.add(rule.id)
        if rule.each:
            # A call that was made before the machine had the rule uses up all that came before it.
            spent = self.spent.setdefault(rule.id, {})
            for place, count in [spends] if spends else self.seen.get(rule.id, {}).items():
                spent[place] = max(spent.get(place, 0), count)

    def _ended(self, event: ToolCallSucceeded | ToolCallFailed, rules: list[ToolRule]) -> None:
        key, known = event.call, self.tries.get(event.call)
        if isinstance(event, ToolCallFailed):
            known = known or Try()
            has_acted = known.may_have_acted or (known.is_running and event.kind not in NO_EFFECT)
            self.tries[key] = known._replace(is_running=False, may_have_acted=has_acted)
            if not has_acted:
                self._release(key)
        elif known is None or known.is_running:  # otherwise it failed, and a hook gave a result in its place
            for rule in rules:
                if isinstance(rule, CalledOnlyAfter) and event.name in rule.after_names:
                    self._happened(rule, ANYWHERE, "noted")
            if known is not None:
                self._release(key)
                self.made |= dict.fromkeys(known.allowances, _digest(key))
                del self.tries[key]
                if known.is_repeatable:
                    self.tries[key] = Try(was_requested=True, may_have_acted=True)
        if len(self.tries) > MAX_TRIES:
            self.tries.pop(next((old for old, known in self.tries.items() if not known.is_running), ""), None)

    def _release(self, key: str) -> None:
        """The call is known to have had no effect, or is about to be entered in `made`."""
        if (known := self.tries.get(key)) is None:
            return
        self.version += 1
        for allowance in known.allowances:
            if others := tuple(holder for holder in self.holders.pop(allowance, ()) if holder != key):
                self.holders[allowance] = others
        self.tries[key] = Try(known.was_requested)


def allowances(
    rule: CalledAtMostOnce, journalled: Mapping[str, JsonValue], values: Mapping[str, JsonValue]
) -> Iterator[str]:
    """What a call uses up. A call from before the rule has no `values`, so both spellings of its arguments count."""
    for arguments in (journalled, {**journalled, **values}) if values else (journalled,):
        compared = [numbers_as_text(arguments.get(name)) for name in sorted(rule.per)]
        yield _digest(f"{rule.id} {json.dumps(compared, sort_keys=True)}")


def _digest(text: str) -> str:
    return hashlib.blake2b(
        text.encode(errors="backslashreplace"), digest_size=_DIGEST_LENGTH // 2
    ).hexdigest()


def comparable(value: Any) -> Any:
    """A validated argument, with one spelling for values that are equal and would be journalled differently."""
    if isinstance(value, Decimal) and value.is_finite():
        return str(value.normalize()) if value else "0"
    if isinstance(value, datetime) and value.tzinfo is not None:
        return value.astimezone(UTC)
    if isinstance(value, BaseModel | Mapping):
        return {name: comparable(part) for name, part in dict(value).items()}
    return list(map(comparable, value)) if isinstance(value, list | tuple) else value


def numbers_as_text(value: JsonValue) -> JsonValue:
    """Numbers as text, so that 7, 7.0 and "7" are one value even where no type makes them so."""
    if isinstance(value, dict):
        return {name: numbers_as_text(part) for name, part in value.items()}
    if isinstance(value, list):
        return list(map(numbers_as_text, value))
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return str(value) if type(value) in (int, float) else value
