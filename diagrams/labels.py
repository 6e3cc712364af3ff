"""The text for states, rows and numbers, which is the same in every format."""

import re
import unicodedata
from collections.abc import Sequence
from itertools import accumulate

from stateward.diagrams.graph import Edge, Graph, Node

OTHERWISE = "otherwise"
"""Said of a row that repeats an earlier one, and is taken once that one's bound is spent."""

_DUPLICATE_SUFFIX = re.compile(r" \(\d+\)$")


def visible(text: str) -> str:
    """Replace each character that XML forbids, or that has no glyph, with a symbol. Line breaks become \\n."""
    text = re.sub(r"\r\n?|[\x85\u2028\u2029]", "\n", text)
    text = re.sub(r"[\x00-\x09\x0b-\x1f]", lambda match: chr(0x2400 + ord(match[0])), text)
    return re.sub(r"[\x7f-\x9f\u206a-\u206f\ud800-\udfff\ufffe\uffff]", "\ufffd", text)


def wrap(text: str, width: int) -> list[str]:
    """Break at line ends and single spaces only, so that every other character is kept."""
    lines = []
    for paragraph in visible(text).split("\n"):
        line, *rest = re.split(r"(?<=\S) (?=\S)", paragraph)
        for word in rest:
            if len(line) + len(word) >= width:
                lines.append(line)
                line = word
            else:
                line += " " + word
        lines.append(line)
    return lines


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def ordinal(number: int) -> str:
    ending = {1: "st", 2: "nd", 3: "rd"}.get(number % 10, "th")
    return f"{number}{'th' if number % 100 in (11, 12, 13) else ending}"


def duration(seconds: float) -> str:
    seconds = max(0, seconds)  # a clock may be set back
    for size, unit in ((86400, "d"), (3600, "h"), (60, "min"), (1, "s")):
        if seconds >= size:
            return f"{round(seconds / size, 1):g} {unit}"
    return f"{round(seconds * 1000, 0 if seconds >= 0.01 else 1):g} ms"


def share(part: int, whole: int) -> str:
    """A percentage that is never rounded to 0% or 100%."""
    percent = 100 * part / whole
    if 0 < part < whole:
        percent = min(max(percent, 0.1), 99.9)
    return f"{round(percent, 1):g}%"


def clip(text: str, length: int) -> str:
    """One line of at most `length` columns."""
    line = visible(text).replace("\n", " ")
    widths = accumulate(1 + (unicodedata.east_asian_width(letter) in "WF") for letter in line)
    fits = sum(width <= length for width in widths)
    return line if fits == len(line) else line[: fits - 1] + "…"


def abridge(names: Sequence[str], limit: int) -> str:
    if len(names) <= limit:
        return ", ".join(names)
    return f"{', '.join(names[: limit - 1])} and {len(names) - limit + 1} more"


def label(edge: Edge) -> str:
    """A row's label without the parts that only make it unique: a leading "defer", and a suffix like " (2)"."""
    text = edge["label"].removeprefix("defer ") if edge["action"] == "defer" else edge["label"]
    return _DUPLICATE_SUFFIX.sub("", text) if _is_duplicate(edge) else text


def _is_duplicate(edge: Edge) -> bool:
    ending = "]" if edge["guard"] else edge["timer"] or edge["event"]
    return not edge["label"].endswith(ending) and _DUPLICATE_SUFFIX.search(edge["label"]) is not None


def is_degraded_exit(edge: Edge) -> bool:
    """Whether it is the row by which `refine` gives up and passes on its best attempt, which marks a run degraded."""
    return edge["recovery"] and edge["guard"] == "best" and not edge["source"].endswith(".verify")


def terms(edge: Edge, *, shares_bound: bool = False) -> list[str]:
    """What a row does beyond its label."""
    parts = [OTHERWISE] * _is_duplicate(edge) + ["degraded"] * is_degraded_exit(edge)
    if edge["at_most"] is not None:
        times = {1: "once", 2: "twice"}.get(edge["at_most"], f"{edge['at_most']} times")
        per = " in a row" if edge["per"] == "target" else f" per {edge['per']}" if edge["per"] else ""
        parts.append(f"at most {times}{' in all' * shares_bound}{per}")
    if edge["again"]:
        parts.append("same input")
    if edge["history"]:
        parts.append("where it left off" if edge["history"] == "shallow" else "exactly where it left off")
    return parts


def kind(node: Node) -> str:
    base = f"final, {node['status']}" if node["kind"] == "final" else node["kind"]
    return f"{base}, {node['role']}" if node["role"] else base


def facts(node: Node, limit: int = 1000) -> list[str]:
    """A state's hooks, tools and the like, with at most `limit` names to a list."""
    parts = []
    if node["kind"] in ("each", "spawn"):
        again = [f"{name} (recursive)" for name in node.get("recurses", ())]
        machines = [*(child["name"] for child in node["children"]), *again]
        how_run = "for each" if node["kind"] == "each" else "in the background"
        how = [f"to depth {node['depth']}"] if "depth" in node else []
        if len(machines) > 1:
            how_run, how = "in parallel", [how_run] * (node["kind"] == "spawn") + how
        how += [f"waits for {node['join']}"] if node["join"] else []
        parts += [f"{how_run}: {abridge(machines, limit)}", *["; ".join(how)] * bool(how)]
    if node["dependency"] is not None:
        parts.append(f"needs: {node['dependency']}")
    for key in ("on_enter", "on_exit", "hooks", "tools"):
        if node[key]:
            parts.append(f"{key.replace('_', ' ')}: {abridge(node[key], limit)}")
    return parts + ["repeatable"] * node["repeatable"]


def check(node: Node) -> list[str]:
    """For the check state of a `refine`, the function that judges the work."""
    function = node.get("settings", {}).get("check") if node["kind"] == "working" else None
    name = function.get("name") if isinstance(function, dict) else function
    return [f"checks with: {name}"] if name else []


def machine_facts(graph: Graph) -> list[str]:
    hooks = {"on entering any state": graph["on_enter"], "on leaving any state": graph["on_exit"]}
    parts = [f"{title}: {', '.join(names)}" for title, names in hooks.items() if names]
    return ["runs for ever"] * graph["forever"] + parts
