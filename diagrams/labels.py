"""How states, rows and figures are put into words, the same in every format."""

import re
import unicodedata
from collections.abc import Sequence
from itertools import accumulate

from stateward.diagrams.graph import Edge, Graph, Node

_COPY = re.compile(r" \(\d+\)$")


def visible(text: str) -> str:
    """Give a sign to each character that XML forbids or that has no shape. Line breaks become \\n."""
    text = re.sub(r"\r\n?|[\x85\u2028\u2029]", "\n", text)
    text = re.sub(r"[\x00-\x09\x0b-\x1f]", lambda found: chr(0x2400 + ord(found[0])), text)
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


def duration(seconds: float) -> str:
    seconds = max(0, seconds)  # a clock may be set back
    for size, unit in ((86400, "d"), (3600, "h"), (60, "min"), (1, "s")):
        if seconds >= size:
            return f"{round(seconds / size, 1):g} {unit}"
    return f"{round(seconds * 1000, 0 if seconds >= 0.01 else 1):g} ms"


def share(part: int, whole: int) -> str:
    """A percentage that is never rounded to none or all."""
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


def some(names: Sequence[str], limit: int) -> str:
    if len(names) <= limit:
        return ", ".join(names)
    return f"{', '.join(names[: limit - 1])} and {len(names) - limit + 1} more"


def label(edge: Edge) -> str:
    """Without what only makes it a unique name: the "defer", and the number of a second row like the first."""
    text = edge["label"].removeprefix("defer ") if edge["action"] == "defer" else edge["label"]
    return _COPY.sub("", text) if _is_copy(edge) else text


def _is_copy(edge: Edge) -> bool:
    ending = "]" if edge["guard"] else edge["timer"] or edge["event"]
    return not edge["label"].endswith(ending) and _COPY.search(edge["label"]) is not None


def terms(edge: Edge) -> list[str]:
    """What a row does beyond its label."""
    found = ["otherwise"] * _is_copy(edge)
    if edge["at_most"] is not None:
        times = {1: "once", 2: "twice"}.get(edge["at_most"], f"{edge['at_most']} times")
        found.append(f"at most {times}" + (f" per {edge['per']}" if edge["per"] else ""))
    if edge["again"]:
        found.append("same input")
    if edge["history"]:
        found.append("where it left off" if edge["history"] == "shallow" else "exactly where it left off")
    return found


def kind(node: Node) -> str:
    base = f"final, {node['status']}" if node["kind"] == "final" else node["kind"]
    return f"{base}, {node['role']}" if node["role"] else base


def facts(node: Node, limit: int = 1000) -> list[str]:
    """A state's hooks, tools and the like, with at most `limit` names to a list."""
    found = []
    if node["kind"] == "each":
        machines = some([child["name"] for child in node["children"]], limit)
        found.append(f"for each: {machines}" + (f"; waits for {node['join']}" if node["join"] else ""))
    if node["dependency"] is not None:
        found.append(f"needs: {node['dependency']}")
    lists = {
        "on enter": node["on_enter"],
        "on exit": node["on_exit"],
        "hooks": node["hooks"],
        "tools": node["tools"],
    }
    found += [f"{title}: {some(names, limit)}" for title, names in lists.items() if names]
    return found + ["repeatable"] * node["repeatable"]


def machine_facts(graph: Graph) -> list[str]:
    hooks = {"on entering any state": graph["on_enter"], "on leaving any state": graph["on_exit"]}
    found = [f"{title}: {', '.join(names)}" for title, names in hooks.items() if names]
    return ["runs for ever"] * graph["forever"] + found
