"""`stateward show`."""

import contextlib
import json
from collections.abc import AsyncGenerator, Callable
from pathlib import Path
from typing import Annotated, cast

import typer

from stateward.engine.cli import answering, approvals, drawing, formatting, messages, options, terminal
from stateward.engine.cli.agents import saved_target
from stateward.engine.cli.errors import UsageError
from stateward.engine.cli.reporting import headline, suggest_commands
from stateward.engine.cli.stores import open_archive, root_of
from stateward.engine.core.builtin import is_verdict
from stateward.engine.core.durations import roughly
from stateward.engine.core.records import ENDED, Record
from stateward.engine.journal.doubts import unchecked_in
from stateward.engine.loop.loops import PortalCall, background_loop
from stateward.engine.runtime.archive import Archive
from stateward.engine.runtime.outcome import Outcome

_KINDS = {"stay": "stayed", "defer": "deferred", "late": "not taken", "end": "ended"}


def command(
    id: options.RunId,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Keep showing new records until the run ends.")
    ] = False,
    record: Annotated[int | None, typer.Option(metavar="N", help="Show the whole of record N.")] = None,
    prompt: Annotated[
        int | None, typer.Option(metavar="N", help="Show exactly what the model call of record N sent.")
    ] = None,
    html: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write the run explorer, as one page that works offline."),
    ] = None,
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:
    """Show a run, record by record. Its code is not needed."""
    if sum((follow, record is not None, prompt is not None, html is not None)) > 1:
        raise UsageError(
            "--follow, --record, --prompt and --html each show something else. Pass one of them."
        )
    with open_archive(store) as archive, terminal.json_lines_if(as_json) as emit:
        run = archive.get(id)
        if html is not None:
            if html.exists() and html.suffix.lower() not in (".html", ".htm"):
                raise UsageError(
                    f"{str(html)!r} exists, and is not named as a page. Give --html a name ending in .html."
                )
            drawing.write_output(run.to_html().encode(), html)
        elif record is not None:
            _record(run, record, emit)
        elif prompt is not None:
            _prompt(run, prompt, emit)
        elif emit is None:
            _journal(archive, run, follow, store)
        elif follow:
            _follow(archive, id, lambda record: emit(record.to_dict()))
        else:
            emit(run.to_dict() | {"held": run._head.phase == "held"})


def _journal(archive: Archive, run: Outcome, follow: bool, store: str | None) -> None:
    family = f", child of {run.parent}" if run.parent else ""
    started = formatting.local_time(run.created)
    terminal.say((run.id, "bold"), f" (machine {run.machine}{family}), started {started}\n")
    column = min(max(len(state["name"]) for state in run.to_graph()["states"]), 24)
    if follow:
        if not _follow(archive, run.id, lambda record: _line(record, run.created, column)):
            return
        run = archive.get(run.id)
    elif not all(_line(record, run.created, column) for record in run.records):
        return
    terminal.say("\n", (run.id, "bold"), ": ", *headline(run))
    if (usage := run.usage).calls:
        calls = formatting.count(usage.calls, "model call")
        tokens = f", {usage.input_tokens or 0:,} tokens in and {usage.output_tokens or 0:,} out"
        cost = "" if usage.cost is None else f", cost {usage.cost:.4f}"
        terminal.say(f"  {calls}{tokens if usage.tokens else ''}{cost}. --prompt N shows what one sent.")
    for effect in run.repeats if run._head.phase == "held" else ():
        terminal.say((f"  It may repeat {effect}", "yellow"))
    _show_refined_in_vain(run)
    for child in run.children:
        terminal.say(f"  child {child.id}: ", *headline(child))
    for line in messages.untaken(archive._store, run):
        terminal.say(("  " + " ".join(line.splitlines()), "yellow"))
    approvals.show_answers(run)
    if run.status == "waiting" and run.takes:
        _show_awaited_event(next(record for record in reversed(run.records) if record.target is not None))
    is_known = run.status in ENDED or saved_target(archive._store, root_of(archive, run).id) is not None
    target = () if is_known else ("--target", "TARGET")
    if run.status == "waiting":
        _show_calls_in_doubt(run, store, target)
    suggest_commands(run, store, target=target)
    if target:
        terminal.say(
            "  A program started it, so as TARGET give where its machine is defined, such as app:machine."
        )


def _show_calls_in_doubt(run: Outcome, store: str | None, target: tuple[str, ...]) -> None:
    for call in unchecked_in(run.records):
        terminal.say(("  In doubt: ", "bold yellow"), terminal.one_line(answering.call_line(call)))
        terminal.say(f"    {terminal.one_line(call['why'])}")
        terminal.say("    Look it up by its key, and then say whether it happened:")
        for happened in (True, False):
            fields = formatting.to_json({"key": call["key"], "happened": happened})
            terminal.say(
                "    ",
                (
                    formatting.command("send", run.id, "CallChecked", fields, store=store, options=target),
                    "cyan",
                ),
            )


def _show_refined_in_vain(run: Outcome) -> None:
    """Say why work was given up, for each piece of work whose latest verdict did that."""
    latest = {record.data["state"]: record.data for record in run.records if is_verdict(record)}
    for work, verdict in latest.items():
        if verdict["stopped"]:
            attempts, why = (
                formatting.count(verdict["attempt"], "attempt"),
                verdict["stopped"].replace("_", " "),
            )
            best = f"The best was attempt {verdict['best']}."
            terminal.say(
                (f"  {terminal.one_line(work)} did not pass in {attempts} ({why}). {best}", "yellow")
            )


def _show_awaited_event(record: Record) -> None:
    """Print the whole event that put the run in its waiting state, so that nobody approves it unread."""
    fields = record.data if isinstance(record.data, dict) else {"value": record.data}
    shown = {key: item for key, item in fields.items() if item not in (None, "", []) and key != "traceback"}
    terminal.say(f"  It waits after {record.type}{':' if shown else '.'}")
    for name, value in shown.items():
        text = value if isinstance(value, str) else formatting.to_json(value)
        terminal.say((f"    {name}: ", "dim"), text.replace("\n", "\n" + " " * (len(name) + 6)))


def _line(record: Record, began: float, column: int) -> bool:
    moved = record.target is not None
    where = f"-> {terminal.one_line(record.target or '')}" if moved else f"   {_KINDS.get(record.kind, '')}"
    left = f"{record.seq:>4} {_elapsed(record.time - began):>9}  "
    event = f"  {record.type}" + (f" by {terminal.one_line(record.actor)}" if record.actor else "")
    if "sent_by" in record.detail:
        event += f" from run {terminal.one_line(record.detail['sent_by'])}"
    event += " (replaced)" * ("replaces" in record.detail)
    where = where.ljust(column + 3)
    summary = " " + formatting.summary(record, max(terminal.width() - len(left + where + event) - 1, 30))
    where_style, event_style = "bold" if moved else "dim", "red" if record.type.endswith("Failed") else ""
    if is_verdict(record):
        event_style = "green" if record.data["ok"] else "yellow"
    return terminal.say((left, "dim"), (where, where_style), (event, event_style), (summary.rstrip(), "dim"))


def _elapsed(seconds: float) -> str:
    return f"+{seconds:.2f} s" if seconds < 120 else f"+{roughly(seconds)}"


def _follow(archive: Archive, id: str, show: Callable[[Record], bool]) -> bool:
    """Pass each record to `show` until the run ends. False if the output pipe was closed first."""

    async def watch() -> bool:
        async with contextlib.aclosing(cast("AsyncGenerator[object, None]", archive.watch(id))) as items:
            async for item in items:
                if isinstance(item, Record) and not show(item):
                    return False
        return True

    return PortalCall(background_loop("trio"), watch).wait()


def _record(run: Outcome, seq: int, emit: terminal.Emit | None) -> None:
    if not 1 <= seq <= len(run.records):
        raise UsageError(f"run {run.id!r} has records 1 to {len(run.records)}, and no record {seq}.")
    step = run.records[seq - 1].to_dict()
    if emit:
        emit(step)
        return
    traceback = step["data"].pop("traceback", "") if isinstance(step["data"], dict) else ""
    terminal.say(json.dumps(step, indent=2, ensure_ascii=False), f"\n\n{traceback}".rstrip())


def _prompt(run: Outcome, seq: int, emit: terminal.Emit | None) -> None:
    if seq not in run.prompts:
        numbers = ", ".join(map(str, run.prompts))
        calls = f"Its calls are records {numbers}." if numbers else "It made none."
        raise UsageError(f"record {seq} of run {run.id!r} is not a request to a model. {calls}")
    request = run.prompts[seq]
    if emit:
        emit(request.model_dump(mode="json"))
        return
    terminal.say(("model ", "dim"), run.records[seq - 1].data["model"])
    for name, value in request.model_dump(mode="json", exclude={"messages"}, exclude_defaults=True).items():
        terminal.say((f"{name} ", "dim"), formatting.to_json(value))
    for message in request.messages:
        answers = f", answering {message.call_id}" if message.call_id else ""
        terminal.say("\n", (f"{message.role}{answers}{', as an error' * message.is_error}", "bold cyan"))
        if message.content:
            terminal.say(message.content)
        for image in message.images:
            terminal.say(("image ", "dim"), terminal.one_line(image.url))
        for document in message.documents:
            terminal.say(("document ", "dim"), terminal.one_line(f"{document.name} ({document.media_type})"))
        for call in message.tool_calls:
            terminal.say((f"call {call.id} ", "dim"), f"{call.name} {call.arguments}")
