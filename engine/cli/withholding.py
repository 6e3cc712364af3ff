"""Leaves out of a command's output what an assistant with a check has not given as an answer, and what may quote it.

The commands that drive a run use this, and `show` does not. The assistant's states and events are known by name,
since they are on a higher floor.
"""

import dataclasses
from collections.abc import Iterable
from typing import Any

from stateward.engine.cli.formatting import to_json
from stateward.engine.core.builtin import holds, is_verdict
from stateward.engine.core.events import Failed, Timeout
from stateward.engine.core.records import Record
from stateward.engine.core.verdicts import Verdict
from stateward.engine.core.vocabulary import LLMRequestSent
from stateward.engine.runtime.agent import Agent
from stateward.engine.runtime.outcome import Outcome

_CHECK = "drafting.check"
_WRITERS = ("think", "fall_back", "pick_model")
_GIVERS = ("deliver", "best_effort")
_NOT_PASSED = "no answer passed its check. `stateward show` has the feedback."
_MAY_QUOTE = "the message may quote an answer that was held back. `stateward show` has it."


class Withholding:
    """Knows the states of the turns that have a check, by the prefixes of their names."""

    def __init__(self, prefixes: Iterable[str]) -> None:
        self._roles = {prefix + name: name for prefix in prefixes for name in (_CHECK, *_WRITERS, *_GIVERS)}

    @classmethod
    def of_machine(cls, agent: Agent, fingerprint: str) -> "Withholding":
        """For the records of one of the agent's machines, as they are made."""
        tables = (each._table for each in agent._machines.values() if each.fingerprint == fingerprint)
        return cls(
            name.removesuffix(_CHECK)
            for table in tables
            if any(_is_draft(kind.__tag__) for kind in table.events)
            for name in table.nodes
            if name.endswith(_CHECK)
        )

    @classmethod
    def of_run(cls, outcome: Outcome) -> "Withholding":
        """For a run's records, whichever versions of its machine made them."""
        states = {record.source or "" for record in outcome.records if record.type == "AnswersHeld"}
        return cls(state.removesuffix(state.rpartition(".")[2]) for state in states)

    def covers(self, state: str | None) -> bool:
        return state in self._roles

    def shown(self, record: Record) -> Record:
        """The record, or a copy with less in it and "withheld" in its `detail`."""
        if not self._roles or (data := self._what_is_left(record)) is None:
            return record
        detail = {name: record.detail[name] for name in ("class", "chosen") if name in record.detail}
        return dataclasses.replace(record, payload=to_json(data), detail=detail | {"withheld": True})

    def _what_is_left(self, record: Record) -> dict[str, Any] | None:
        """None if all of it may be shown."""
        role, data = self._roles.get(record.source or ""), record.data
        if holds(record, LLMRequestSent):  # a later phase's prompt may hold text from this one
            return {}
        if role is None or record.origin == "outside" or holds(record, Timeout):
            return None
        if holds(record, Failed):
            is_unusable = data["kind"] == "invalid" or data["code"] == "refusal"
            if data["kind"] == "exhausted" or (role in _WRITERS and not is_unusable):
                return None
            message = _NOT_PASSED if data["code"] == "not_passed" else _MAY_QUOTE
            return data | {"message": message, "traceback": ""}
        if is_verdict(record):  # the fields of a subclass may quote the answer too
            return {name: data[name] for name in Verdict.model_fields} | {"feedback": ""}
        is_answer = role in _GIVERS and record.kind == "move"
        return None if is_answer or record.kind == "end" else {}


def last_shown(outcome: Outcome) -> Record:
    """The record of `outcome.event`, as it may be shown. The run is read whole only if it may matter."""
    last = outcome._last_taken()
    may_hold = (last.source or "").endswith((_CHECK, *_WRITERS, *_GIVERS))
    return Withholding.of_run(outcome).shown(last) if may_hold else last


def outcome_as_data(outcome: Outcome) -> dict[str, Any]:
    """`Outcome.to_dict()`, less what is withheld."""
    data, withholding = outcome.to_dict(), Withholding.of_run(outcome)
    if withholding._roles:
        data["event"]["data"] = withholding.shown(outcome._last_taken()).data
        data["records"] = [withholding.shown(record).to_dict() for record in outcome.records]
    return data


def _is_draft(tag: str) -> bool:
    return tag.startswith(("AnswerDrafted", "TypedDraft"))
