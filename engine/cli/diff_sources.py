"""Loads one operand of `diff`: a target, a saved graph, or either at a git revision.

Two revisions of a module cannot be imported in one process, so this module runs itself in a second one.
"""

import dataclasses
import importlib.util
import json
import os
import re
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from stateward.diagrams import Graph
from stateward.engine.cli import stores, terminal
from stateward.engine.cli.drawing import saved_graph
from stateward.engine.cli.errors import UsageError, explain_error
from stateward.engine.cli.revisions import Checkout, checked_out
from stateward.engine.cli.targets import Target, shipped_targets
from stateward.engine.core.limits import Limits
from stateward.engine.core.settings import describe, of_call_hooks
from stateward.engine.loop import clock
from stateward.engine.runtime.agent import Agent
from stateward.engine.views.compatibility import review

_AT_REVISION = re.compile(r"(.+?\.json|.+?:[\w.]+|[\w.-]+)@(.+)")

Finding = dict[str, Any]
"""A `compatibility.Finding` as JSON, which is how it comes back from the second process."""
DiffSource = tuple[Graph, list[Finding]]


def load_source(name: str, settings: Mapping[str, str], store: str | None, root: str) -> DiffSource:
    """Load a machine's graph. With a store, also replay its runs of the machine `root` on this version."""
    found = None if name.endswith(".json") and os.path.exists(name) else _AT_REVISION.fullmatch(name)
    name, revision = (name, None) if found is None or ".py:" in found[2] else found.groups()
    is_graph = name.endswith(".json")
    if is_graph and store is not None:
        raise UsageError("a saved graph has no guards to ask. With --store, NEW must be a target.")
    if revision is None:
        return (saved_graph(name), []) if is_graph else _load_target(name, settings, store, root)
    file = _file(name)
    with checked_out(revision, file or Path.cwd()) as checkout:
        old = file and checkout.of(file)
        if file is not None and not (old and old.is_file()):
            raise UsageError(f"there is no {file} at revision {revision!r}.")
        if is_graph:
            return saved_graph(str(old)), []
        old_name = name if old is None else f"{old}:{name.rpartition(':')[2]}"
        store = None if store is None else stores.absolute_location(store)
        answer = _load_in_subprocess(checkout, [old_name, dict(settings), store, root])
        if "error" in answer:
            raise UsageError(f"at {revision!r}: {answer['error'].replace(f'{checkout.folder}{os.sep}', '')}")
        if old is None and not Path(answer["source"]).resolve().is_relative_to(checkout.folder):
            raise UsageError(
                f"{_module(name)} is not among the files of revision {revision!r} of {checkout.repository}."
            )
        return answer["graph"], answer["findings"]


def _load_target(name: str, settings: Mapping[str, str], store: str | None, root: str) -> DiffSource:
    app = Target(name, settings).app()
    findings = []
    if store is not None:
        with stores.open_archive(store) as archive:
            services = Agent(app.machine, store=archive._store, limits=app.limits)._services
            findings = [dataclasses.asdict(finding) for finding in review(services, root, clock.now())]
    graph = app.machine.to_graph()
    graph["settings"] |= {"hooks": of_call_hooks(app.hooks), "limits": describe(app.limits or Limits())}
    graph["settings"]["hook order"] = ", ".join(graph["settings"]["hooks"]) or "none"
    return graph, findings


def _load_in_subprocess(checkout: Checkout, arguments: list[Any]) -> Any:
    """The checkout comes first on the path, or an editable install would supply the current code instead."""
    places = [Path.cwd(), *map(Path, sys.path), *_package_folder(arguments[0])]
    ours = Path(__file__).absolute().parents[3]
    path = [str(old) for place in places if place != ours and (old := checkout.of(place)) and old.is_dir()]
    if _module(arguments[0]).startswith("stateward.") and (old := checkout.of(ours)):
        path.append(str(old))
    folder = checkout.of(Path.cwd()) or Path.cwd()
    folder.mkdir(parents=True, exist_ok=True)
    path += filter(None, [os.environ.get("PYTHONPATH")])
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(path)}
    command, request = [sys.executable, "-P", "-m", __name__], json.dumps(arguments).encode()
    done = subprocess.run(command, input=request, cwd=folder, env=environment, capture_output=True)
    try:
        return json.loads(done.stdout)
    except ValueError:
        last_line = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        return {"error": last_line or "it cannot be loaded."}


def _file(name: str) -> Path | None:
    place = name if name.endswith(".json") else name.rpartition(":")[0]
    return Path(place).expanduser() if place.endswith((".py", ".json")) else None


def _module(name: str) -> str:
    shipped = shipped_targets()
    return shipped[name].module if name in shipped.names else name.rpartition(":")[0]


def _package_folder(name: str) -> list[Path]:
    """Where a module's top package is installed from, which an import hook may keep off `sys.path`."""
    top = _module(name).partition(".")[0]
    spec = importlib.util.find_spec(top) if _file(name) is None and top.isidentifier() else None
    if spec is None or spec.origin is None:
        return []
    return [Path(spec.origin).parents[0 if spec.submodule_search_locations is None else 1]]


if __name__ == "__main__":
    with terminal.json_lines() as emit:
        try:
            given = json.load(sys.stdin)
            graph, findings = _load_target(*given)
            source = getattr(sys.modules.get(_module(given[0])), "__file__", "")
            emit({"graph": graph, "findings": findings, "source": source})
        except Exception as error:
            emit({"error": explain_error(error)[0]})
