"""A machine as Markdown tables."""

import re
from collections.abc import Iterable, Sequence

from stateward.diagrams import labels, repeatable, rules
from stateward.diagrams.graph import Graph
from stateward.diagrams.row_order import ELSE, wordings
from stateward.diagrams.table import Table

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


def write_markdown(table: Table) -> str:
    return _machine(table, table.graph, ())


def _machine(table: Table, graph: Graph, within: tuple[str, ...]) -> str:
    """One machine's section, and then those of its children."""
    rows, level = [], _TOP + len(within) // 2
    members = [state for state in table.states.values() if state.within == within]
    own = [row for row in table.rows if table.states[row.source].within == within]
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
    for state in members:
        node = state.node
        summary = " ".join(node["doc"].split("\n\n")[0].split())
        places = {"in": node["parent"], "starts in": node["initial"]}
        notes = [prose(summary)] if summary else []
        notes += [f"{word} {code(name)}" for word, name in places.items() if name is not None]
        notes += map(prose, state.facts())
        notes += map(prose, ["repeatable", *repeatable.exceptions(state)] * node["repeatable"])
        states.append([code(node["name"]), labels.kind(node), "<br>".join(notes)])
    facts = labels.machine_facts(graph)
    facts += ["unmarked work is not repeatable"] * any(state.node["kind"] == "working" for state in members)
    intro = "; ".join([f"Starts in {code(graph['initial'])}", *map(prose, facts)])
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
    if level == _TOP and (required := dict.fromkeys(rules.required(graph))):
        cells = [[code(name), prose(words)] for name, words in required]
        parts.insert(-1, grid(["State", rules.REQUIREMENTS], cells))
    children = [
        _machine(table, child, table.states[start].within)
        for state in members
        for child, start in zip(state.node["children"], state.starts, strict=False)
    ]
    return "\n".join(["\n\n".join(parts), *children])
