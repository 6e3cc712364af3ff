"""A machine as Markdown tables."""

import re
from collections.abc import Iterable, Sequence

from stateward.diagrams import labels, rules
from stateward.diagrams.graph import Graph
from stateward.diagrams.row_order import ELSE, wordings
from stateward.diagrams.table import Row

_TOP = 2


def code(text: str) -> str:
    """A code span, in which GitHub makes no link, mention or emoji of a name."""
    spans = []
    for line in labels.visible(text).split("\n"):
        fence = "`" * (1 + max(map(len, re.findall("`+", line)), default=0))
        space = " " * bool(line.strip(" ") and (line[0] in "` " or line[-1] in "` "))
        spans.append(f"{fence}{space}{line}{space}{fence}" if line else "")
    return "<br>".join(spans)


def prose(text: str) -> str:
    text = re.sub(r"[\\`*\[\]<>&~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", labels.visible(text))
    return text.replace("\n", "<br>")


def grid(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(cell.replace("|", "\\|") for cell in line) + " |" for line in lines)


def write_markdown(graph: Graph, level: int = _TOP) -> str:
    rows = []
    own = [Row("", edge, edge["source"], edge["target"]) for edge in graph["rows"]]
    worded = wordings(own)
    for row in own:
        edge, words = row.edge, worded[row]
        stays = "stays" if edge["action"] == "stay" else "deferred"
        target = stays if edge["target"] is None else code(edge["target"])
        terms = ", ".join(
            ["else"] * words.label.endswith(ELSE) + words.terms + ["recovery"] * edge["recovery"]
        )
        rows.append([code(edge["source"]), code(edge["label"]), target, terms])
    states = []
    for node in graph["states"]:
        summary = " ".join(node["doc"].split("\n\n")[0].split())
        places = {"in": node["parent"], "starts in": node["initial"]}
        notes = [prose(summary)] if summary else []
        notes += [f"{word} {code(name)}" for word, name in places.items() if name is not None]
        notes += map(prose, labels.facts(node))
        states.append([code(node["name"]), labels.kind(node), "<br>".join(notes)])
    intro = "; ".join([f"Starts in {code(graph['initial'])}", *map(prose, labels.machine_facts(graph))])
    has_anywhere = any(node["kind"] == "anywhere" for node in graph["states"])
    last = " Those of `anywhere` come last, and do not apply in their own target." * has_anywhere
    parts = [
        f"{'#' * min(level, 6)} {code(graph['name'])}",
        f"{intro}. Rows are tried in this order, a state's before its group's.{last}",
        grid(["From", "On", "To", "Notes"], rows),
        grid(["State", "Kind", "Notes"], states) + "\n",
    ]
    if level == _TOP and (held := dict.fromkeys(rules.held(graph))):
        cells = [[", ".join(map(code, tools)), prose(words)] for tools, words in held]
        parts.insert(-1, grid(["Tools", "Rule or approval, for each chat"], cells))
    children = [write_markdown(child, level + 1) for node in graph["states"] for child in node["children"]]
    return "\n".join(["\n\n".join(parts), *children])
