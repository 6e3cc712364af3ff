"""Who approved or rejected what, in a run and its descendants, read from the journal alone."""

from collections.abc import Iterator

from stateward.diagrams.graph import Graph
from stateward.engine.cli import answering, formatting, terminal
from stateward.engine.core.builtin import holds
from stateward.engine.core.records import Record
from stateward.engine.core.vocabulary import Approve, Reject
from stateward.engine.runtime.outcome import Outcome


def show_answers(run: Outcome) -> None:
    lines = list(_answers(run))
    if lines:
        terminal.say("  Approvals and rejections:")
    for line in lines:
        terminal.say(f"    {line}")


def _answers(run: Outcome) -> Iterator[str]:
    asked: Record | None = None
    for record in run.records:
        if asked and record.kind == "move" and (holds(record, Approve) or holds(record, Reject)):
            yield _line(run, asked, record)
        if record.target is not None:
            asked = record if record.type == "ApprovalRequested" else None
    asking = {child["name"] for child in _children(run.to_graph()) if _takes_approval(child)}
    for child in run.children if asking else ():
        if child.machine in asking:
            yield from _answers(child)


def _line(run: Outcome, asked: Record, answer: Record) -> str:
    edit = answer.data.get("arguments")
    is_edit = edit is not None and edit != asked.data["arguments"]
    verb = "rejected" if holds(answer, Reject) else "edited and approved" if is_edit else "approved"
    call = answering.call_line(asked.data | ({"arguments": edit} if is_edit else {}))
    step = answering.approver_in(asked)
    who = f"{answer.actor or 'a send with no actor'}{f' as {step}' if step else ''}"
    return terminal.one_line(f"{run.id}: {call} {verb} by {who}, {formatting.local_time(answer.time)}")


def _children(graph: Graph) -> list[Graph]:
    return [child for node in graph["states"] for child in node["children"]]


def _takes_approval(graph: Graph) -> bool:
    has_row = any(row["event"] == Approve.__tag__ for row in graph["rows"])
    return has_row or any(map(_takes_approval, _children(graph)))
