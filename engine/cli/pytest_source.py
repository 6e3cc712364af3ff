"""The text of a pytest test that plays one recording against a target."""

import json
import os
import re
import sysconfig
from ast import literal_eval
from collections.abc import Sequence
from pathlib import Path

from stateward.diagrams import labels
from stateward.engine.cli import targets
from stateward.engine.cli.errors import UsageError
from stateward.engine.core.records import Record

_MAX_STEPS = 25
_OWN_NAMES = ("HERE", "Path", "evaluate", "evaluation", "sys")
_TEST = """\
{story}

{imports}


def {name}() -> None:
    evaluation = evaluate({arguments})
    assert evaluation, str(evaluation)
"""


def name_for(run: str) -> str:
    """Of the test, and by default of its file."""
    return "test_" + ("_".join(re.findall("[a-z0-9]+", run.lower()))[:60] or "run")


def write(target: targets.Target, file: Path, runs: Sequence[Sequence[Record]], assume: Sequence[str]) -> str:
    """`runs` has each run's records, the top's first. They are kept in the `.jsonl` file beside `file`."""
    top = runs[0][0].run
    module, attribute, folder = _origin(target)
    first, dot, rest = attribute.partition(".")
    imported, local = (f"{first} as target", "target") if first in _OWN_NAMES else (first, first)
    imports = ["from pathlib import Path", "", "from stateward.engine.testing import evaluate"]
    imports.append(f"from {module} import {imported}")
    if folder is not None:
        way = _literal(Path(os.path.relpath(folder, file.resolve().parent)).as_posix())
        imports.insert(0, "import sys")
        imports[-1:] = [
            "",
            f"sys.path.insert(0, str(Path(__file__).parent / {way}))",
            "",
            f"{imports[-1]}  # noqa: E402",
        ]
    arguments = [f"{local}{dot}{rest}{_call(target)}", 'Path(__file__).with_suffix(".jsonl")']
    arguments += [_literal([top]), *([f"assume={_literal(list(assume))}"] if assume else [])]
    listed = ", ".join(arguments)
    if len(listed) > 80:
        listed = "".join(f"\n        {argument}," for argument in arguments) + "\n    "
    name = f"{name_for(top)}_is_unchanged"
    return _TEST.format(story=_story(runs), imports="\n".join(imports), name=name, arguments=listed)


def _origin(target: targets.Target) -> tuple[str, str, Path | None]:
    """The module and the attribute to import, and the folder that the module is in unless it is installed."""
    shipped = targets.shipped_targets()
    if target.name in shipped.names:
        return shipped[target.name].module, shipped[target.name].attr, None
    place, _, attribute = target.name.rpartition(":")
    module = targets.import_place(place)
    name, file = module.__name__, Path(module.__file__ or "").resolve()
    if name.startswith("_target_") or not all(part.isidentifier() for part in name.split(".")):
        raise UsageError(
            f"a test could not import {place}: its name is no Python name, or is another module's. Rename the file."
        )
    folder = file.parents[name.count(".") + (file.stem == "__init__")]
    is_installed = name.startswith("stateward.") or file.is_relative_to(sysconfig.get_path("purelib"))
    is_the_projects = place.endswith(".py") or folder.is_relative_to(Path.cwd())
    return name, attribute, folder if is_the_projects and not is_installed else None


def _call(target: targets.Target) -> str:
    if (arguments := target.call_arguments()) is None:
        return ""
    return f"({', '.join(f'{name}={_setting(name, value)}' for name, value in arguments.items())})"


def _setting(name: str, value: object) -> str:
    if isinstance(value, Path):
        return f"Path({_literal(value.as_posix())})"
    try:
        if name.isidentifier() and literal_eval(repr(value)) == value:
            return _literal(value)
    except (ValueError, SyntaxError):
        pass
    raise UsageError(
        f"the setting {name} is a {type(value).__name__}, which cannot be written into a test. "
        "Make a target that needs no such setting."
    )


def _literal(value: object) -> str:
    """With double quotes, as formatters have them, where that is plainly the same."""
    text = repr(value)
    return text if '"' in text or "\\" in text else text.replace("'", '"')


def _story(runs: Sequence[Sequence[Record]]) -> str:
    """What happened in the run, as comments, in which no text of a user's can become code."""
    top = runs[0][0].run
    family = (record for records in runs for record in records if f"{record.run}/".startswith(f"{top}/"))
    told = (r for r in family if r.run == top or r.kind == "note" or (r.origin == "outside" and r.seq > 1))
    steps = list(filter(None, (_step(record, top) for record in sorted(told, key=lambda r: r.time))))
    if len(steps) > _MAX_STEPS:
        steps[_MAX_STEPS - 5 : -4] = [f"... {len(steps) - _MAX_STEPS + 1:,} more ..."]
    lines = [
        "# A stored run, played against today's code. Its calls are answered from the .jsonl file beside this one.",
        "# If it fails for a change that you meant, store a new run, and use `stateward make-test --force`.",
        "#",
        *(f"#   {labels.clip(step[:200], 100)}".rstrip() for step in steps),
    ]
    return "".join(c if c.isprintable() or c == "\n" else "?" for c in "\n".join(lines))


def _step(record: Record, top: str) -> str | None:
    data = record.data
    if record.kind == "note":
        is_call = record.type == "ToolCallRequested" and "class" not in record.detail
        return (
            f"  calls {data['name']} {json.dumps(data['arguments'], ensure_ascii=False)}" if is_call else None
        )
    if record.kind == "late":
        return None
    if record.run != top:
        return f"  a child gets {record.type}"
    said = f": {data['content']}" if isinstance(data.get("content"), str) else ""
    return f"{record.type}{f' -> {record.target}' if record.target else ''}{said}"
