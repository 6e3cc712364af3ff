"""Telling a model, and the children of an `Each`, why the last attempt was sent back."""

from collections.abc import Sequence
from typing import Any

from stateward.engine.core.builtin import holds
from stateward.engine.core.events import Started
from stateward.engine.core.joins import ChildInput
from stateward.engine.core.keys import derive_key, nth_key
from stateward.engine.core.messages import Message, Request
from stateward.engine.core.rounds import Answer, Attempt, Round, child_keys
from stateward.engine.core.rules.rulebook import is_in_a_turn
from stateward.engine.core.verdicts import Verdict
from stateward.engine.core.vocabulary import LLMResponseReceived
from stateward.engine.hooks.trimming import REFUSED
from stateward.engine.runtime.activity.context import ActivityContext


def with_feedback(run: ActivityContext, request: Request, key: str, identity: Sequence[object]) -> Request:
    """The request with the last answer and the feedback, if this is a further attempt.

    `key` is that of the call, and `identity` is what the key derives from, besides the work.
    """
    rounds = [each for each in run.rounds_under_way if each.pending and each.tells]
    if not rounds or run.is_call_or_hook:
        return request
    nearest, messages = rounds[0], request.messages
    place = _before_own_calls(messages, nearest, key)
    answer = _last_answer(run, nearest, key, identity, bool(request.tools))
    is_there = place > 0 and (messages[place - 1].role, messages[place - 1].content) == ("assistant", answer)
    added = [Message(role="assistant", content=answer)] if answer.strip() and not is_there else []
    is_part = nearest.is_inherited or len(_final(nearest.last_answers)) > 1
    verdicts = [each.pending for each in rounds if each.pending]
    added.append(Message(role="user", content=_in_words(verdicts, is_part)))
    return request.model_copy(update={"messages": (*messages[:place], *added, *messages[place:])})


def _in_words(verdicts: Sequence[Verdict], is_part: bool) -> str:
    """It begins as a refusal does, so that trimming does not take it for the user's query."""
    what = "the work that it was part of" if is_part else "it"
    lines = [f"{REFUSED}{what} did not pass a check."]
    if reports := [verdict.feedback for verdict in verdicts if verdict.feedback.strip()]:
        quoted = ("\n".join(f"> {line}" for line in report.splitlines()) for report in reports)
        lines += ["The check reported:", "\n\n".join(quoted)]
    unless = " If the fault is in another part, give the same answer." if is_part else ""
    return "\n".join([*lines, f"Answer again in full, corrected.{unless}"])


def _last_answer(
    run: ActivityContext, sent_back: Round, key: str, identity: Sequence[object], has_tools: bool
) -> str:
    """What the last attempt got for the same prompt, or else for the question in the same place."""
    answers = _final(sent_back.last_answers)
    own = {call: answer for call, answer in answers.items() if answer.state == run.state}
    if not own:
        return next((answer.text for answer in reversed(answers.values())), "")
    so_far = [call for call, answer in _final(sent_back.answers).items() if answer.state == run.state]
    for seed in dict.fromkeys(run.seed_of(answer.run, answer.seq) for answer in own.values()):
        if same := own.get(nth_key(derive_key(seed, *identity), run.times_called(*identity))):
            return same.text
    texts = [answer.text for answer in own.values()]
    place = so_far.index(key) if key in so_far else len(so_far)
    return texts[-1 if has_tools else min(place, len(texts) - 1)]


def _final(answers: dict[str, Answer]) -> dict[str, Answer]:
    return {call: answer for call, answer in answers.items() if not answer.calls_tools}


def _before_own_calls(messages: Sequence[Message], sent_back: Round, key: str) -> int:
    """Where the feedback goes: before the tool calls that the model has made since it was first told."""
    left = sum(answer.calls_tools for call, answer in sent_back.answers.items() if call != key)
    place = len(messages)
    for index in reversed(range(len(messages))):
        if not left or not (messages[index].role == "tool" or messages[index].tool_calls):
            break
        if messages[index].tool_calls:
            place, left = index, left - 1
    return place


def for_child(run: ActivityContext, given: ChildInput, index: int) -> dict[str, Any] | None:
    """The round that a child begins with, as data, if its `Each` has been sent back. It reads the store."""
    sent_back = next((each for each in run.rounds_under_way if each.pending), None)
    if sent_back is None or sent_back.pending is None or is_in_a_turn(run.node):  # whose children are calls
        return None
    verdict = Verdict(**{name: getattr(sent_back.pending, name) for name in Verdict.model_fields})
    inherited = Round([Attempt(Started(), verdict)], tells=sent_back.tells, is_inherited=True)
    last = next(filter(None, map(sent_back.last_children.get, child_keys(run.state, given, index))), None)
    head = run.store.head(last) if last else None
    for record in run.store.read(head.id, 0, head.seq) if head else ():
        if record.kind == "note" and holds(record, LLMResponseReceived):
            reply = LLMResponseReceived.model_validate_json(record.payload)
            inherited.last_answers[reply.call] = Answer.of(reply, record.source or "")
    return inherited.to_data(run.run_state.table.registry)
