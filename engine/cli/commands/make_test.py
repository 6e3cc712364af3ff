"""`stateward make-test`: a stored run as a pytest test, with its recording in a file beside it."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from stateward.engine.cli import formatting, options, pytest_source, stores, terminal
from stateward.engine.cli.errors import UsageError
from stateward.engine.cli.targets import Target, as_app
from stateward.engine.journal import transfer

if TYPE_CHECKING:
    from stateward.engine.testing.masking.masker import Masker

_NOUNS = {
    "email": "email address",
    "phone": "phone number",
    "card": "card number",
    "iban": "IBAN",
    "ssn": "social security number",
    "secret": "secret",
    "pattern": "match of --mask-pattern",
    "value": "--mask-value",
}


def command(
    target: options.Target,
    id: options.RunId,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="The test's file. Default: tests/test_ID.py."),
    ] = None,
    mask: Annotated[
        bool, typer.Option("--mask", help="Replace secrets and personal data with stand-ins.")
    ] = False,
    mask_value: Annotated[
        list[str] | None,
        typer.Option(metavar="TEXT", help="Also mask this, such as a name. May be repeated."),
    ] = None,
    mask_pattern: Annotated[
        list[str] | None, typer.Option(metavar="REGEX", help="Also mask what this matches. May be repeated.")
    ] = None,
    keep: Annotated[
        list[str] | None,
        typer.Option(metavar="TEXT", help="Do not mask this value, or this @domain. May be repeated."),
    ] = None,
    assume: Annotated[
        list[str] | None,
        typer.Option(metavar="STATE", help="Do not run this state: use its stored result. May be repeated."),
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace the files if they exist.")] = False,
    store: options.Store = None,
    *,
    settings: options.Settings,
) -> None:
    """Turn a stored run into a pytest test.

    The test plays the run and its children against your current code, and needs no store, network or key. This
    command runs the test once, to check it. Activities do run, so an effect outside run.call really happens.
    """
    from stateward.engine.cli import pytest_check
    from stateward.engine.testing.evaluation.entry import subject_of
    from stateward.engine.testing.masking.masker import Masker
    from stateward.engine.testing.masking.runs import masked_runs

    mask = mask or bool(mask_value or mask_pattern)
    if keep and not mask:
        raise UsageError("--keep says what --mask should leave. Add --mask.")
    if output is not None and output.suffix != ".py":
        raise UsageError(f"--output {str(output)!r} must be a Python file, such as tests/test_refund.py.")
    if not all(value.strip() for value in mask_value or ()):
        raise UsageError("--mask-value is empty. Give it the text to mask.")
    patterns = list(map(_compiled, mask_pattern or ()))
    with stores.open_archive(store) as archive:
        stored = pytest_check.read_runs(archive, id)
    source = Target(target, settings.parse())
    built = source.build()
    app = as_app(built)
    if (machine := stored[0][0].machine) != app.machine.name:
        raise UsageError(
            f"run {id!r} is of machine {machine!r}, and {target} is {app.machine.name!r}. Name its target."
        )
    subject_of(built, assume or ())  # which checks the states' names

    masker = Masker(patterns=patterns, values=mask_value or (), keep=keep or (), deps=app.deps)
    masked = masked_runs(stored, masker, pytest_check.keys_of(built, stored, assume or ()) if mask else {})
    runs = masked if mask else stored
    top = runs[0][0]
    file = output or Path("tests", f"{pytest_source.name_for(top.id)}.py")
    texts = {
        file: pytest_source.write(source, file, [records for _, records in runs], assume or ()),
        file.with_suffix(".jsonl"): "".join(
            transfer.dump(pytest_check.as_store(runs), [head for head, _ in runs])
        ),
    }
    _save(texts, force)
    terminal.say(f"Wrote {file}, and beside it the recording of {formatting.count(len(runs), 'run')}.")
    if mask:
        _say_what_was_masked(masker, mask_value or (), patterns, "".join(texts.values()))
    elif masker.replaced:
        terminal.say(
            f"Nothing is masked, and the run holds {_counted(masker)}. Add --mask --force to mask them."
        )

    if (failure := pytest_check.failure_of(file, f"{pytest_source.name_for(top.id)}_is_unchanged")) is None:
        terminal.verdict("The test passes, with no network and no key.", good=True)
        return
    terminal.verdict("The test does not pass.", good=False)
    for line in [*failure.splitlines(), pytest_check.diagnosis(built, stored, runs, masker, assume or ())]:
        terminal.say(line)
    raise typer.Exit(1)


def _compiled(pattern: str) -> re.Pattern[str]:
    try:
        return re.compile(pattern)
    except re.error as error:
        raise UsageError(f"--mask-pattern {pattern!r} is not a regular expression: {error}.") from None


def _save(texts: dict[Path, str], force: bool) -> None:
    for file in texts:
        if os.path.lexists(file) and not force:
            raise UsageError(
                f"{str(file)!r} exists, so nothing was written. Name another --output, or add --force."
            )
    for file, text in texts.items():
        file.parent.mkdir(parents=True, exist_ok=True)
        with file.open("w" if force else "x", encoding="utf-8", newline="\n") as out:
            out.write(text)


def _counted(masker: "Masker") -> str:
    values = {(kind, value.lower()) for value, kind in masker.replaced.items()}
    return ", ".join(
        f"{_NOUNS[kind]} ({n:,})" for kind, n in sorted(Counter(kind for kind, _ in values).items())
    )


def _say_what_was_masked(
    masker: "Masker", values: Sequence[str], patterns: Sequence[re.Pattern[str]], written: str
) -> None:
    terminal.say(f"Masked: {_counted(masker) or 'nothing was found'}.")
    if masker.files:
        terminal.say(
            f"Replaced {formatting.count(masker.files, 'file')} that cannot be searched, such as a PDF."
        )
    replaced = {value.lower() for value in masker.replaced}
    for value in values:
        if value.lower() not in replaced:
            terminal.say(f"--mask-value {value!r} masked nothing.")
    for pattern in patterns:
        if pattern not in masker.patterns_found:
            terminal.say(f"--mask-pattern {pattern.pattern!r} masked nothing.")
    if left := masker.values_in(written):
        from stateward.engine.cli.pytest_check import shown

        terminal.say(f"Still in the files, as a setting or a name in the code: {shown(left, masker)}.")
    terminal.say(
        "Masking cannot find names, street addresses or other free text, nor a value that was cut short or "
        "reworded. Read the recording before you share it, and give those to --mask-value."
    )
