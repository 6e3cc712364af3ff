"""Graphs and traces written as plain data, as a saved file would hold them."""

from itertools import pairwise


def node(name, kind="working", **given):
    return {
        "name": name, "kind": kind, "role": None, "status": "done" if kind == "final" else None,
        "parent": None, "initial": None, "doc": "", "repeatable": False, "dependency": None, "on_enter": [],
        "on_exit": [], "hooks": [], "tools": [], "recovers": None, "children": [], "join": None, **given,
    }  # fmt: skip


def row(source, event, target, guard=None, **given):
    return {
        "source": source, "target": target, "action": "stay" if target is None else "move",
        "label": event if guard is None else f"{event} [{guard}]", "event": event, "guard": guard,
        "timer": None, "at_most": None, "per": None, "again": False, "history": None, "recovery": False,
        **given,
    }  # fmt: skip


def graph(name, states, rows, **given):
    return {
        "format": 1, "name": name, "fingerprint": "f", "initial": states[0]["name"], "forever": False,
        "on_enter": [], "on_exit": [], "states": states, "rows": rows, **given,
    }  # fmt: skip


def recovery(name, degraded, escalate):
    retry = node(f"{name}.retry", "waiting", role="retry", recovers=name)
    return retry, [
        row(name, "Failed", retry["name"], "transient or invalid", at_most=2, per="input", recovery=True),
        row(retry["name"], "after backoff", name, again=True, recovery=True),
        row(name, "Failed", degraded, "another way may work", recovery=True),
        row(name, "Failed", escalate, recovery=True),
        row(degraded, "Failed", escalate, recovery=True),
    ]


def provisioner():
    retry, rows = recovery("provision", "other_region", "ask_operator")
    states = [
        node("provision", dependency="cloud", tools=["create_server", "check_quota"], doc="Order servers."),
        retry,
        node("other_region", role="degraded"),
        node("ask_operator", "waiting", role="escalate", on_enter=["page"]),
        node("done", "final"),
        node("abandoned", "final", status="failed"),
    ]
    rows = [
        row("provision", "Provisioned", "done"),
        *rows,
        row("other_region", "Provisioned", "done"),
        row("ask_operator", "Resolved", "done", "has a note"),
        row("ask_operator", "after 1 h", "abandoned", timer="1 h"),
    ]
    return graph("provisioner", states, rows)


def chain(name, length, **given):
    names = [f"{name}_{number}" for number in range(length)]
    rows = [row(one, "Go", after) for one, after in pairwise(names)]
    return [node(name, **given) for name in names], rows


def pipeline(length):
    """A chain with recovery on every working state: three states to a link, and three more."""
    names = [f"stage_{number}" for number in range(length)]
    states, rows = [], []
    for name, after in zip(names, [*names[1:], "done"], strict=True):
        retry, written = recovery(name, f"plain_{name}", "ask")
        states += [node(name), retry, node(f"plain_{name}", role="degraded")]
        rows += [row(name, "Passed", after), *written, row(f"plain_{name}", "Passed", after)]
    states += [node("ask", "waiting", role="escalate"), node("done", "final")]
    states.append(node("abandoned", "final", status="failed"))
    rows += [row("ask", "Resolved", "done"), row("ask", "after 1 h", "abandoned")]
    return graph("pipeline", states, rows)


def newsroom():
    """Groups within groups, children, history, and rows that start and end at a group."""
    check = graph(
        "fact_check",
        [node("look_up", tools=["search"]), node("checked", "final")],
        [row("look_up", "Found", "checked")],
    )
    states = [
        node("plan", hooks=["redact", "budget"]),
        node("research", "each", children=[check], join="all"),
        node("writing", "group", initial="draft", on_exit=["save"]),
        node("draft", parent="writing"),
        node("review", "group", parent="writing", initial="edit"),
        node("edit", "waiting", parent="review"),
        node("legal", "waiting", parent="review"),
        node("paused", "waiting"),
        node("published", "final"),
        node("spiked", "final", status="failed"),
    ]
    rows = [
        row("plan", "Planned", "research"),
        row("research", "Joined", "writing"),
        row("draft", "Drafted", "review"),
        row("draft", "Comment", None, action="defer"),
        row("edit", "Approved", "legal"),
        row("edit", "Comment", None),
        row("review", "Rejected", "draft", at_most=3, per="run"),
        row("legal", "Approved", "published"),
        row("writing", "Pause", "paused"),
        row("writing", "Restart", "draft"),
        row("paused", "Resume", "writing", history="deep"),
        row("paused", "after 7 d", "spiked"),
    ]
    return graph("newsroom", states, rows, on_enter=["audit"])


def walk(graph, *labels, run="run-1", pace=1.0):
    """The trace of a run that takes the rows with these labels, in a graph without groups."""

    def step(kind, type, source, target, label):
        return {
            "run": run, "seq": len(trace), "time": len(trace) * pace, "kind": kind, "type": type, "data": {},
            "source": source, "target": target, "row": label, "origin": "activity", "cause": None,
            "actor": None, "key": None, "metadata": {}, "fingerprint": "f", "detail": {},
        }  # fmt: skip

    trace, here = [], graph["initial"]
    trace.append(step("start", "Order", None, here, None))
    for label in labels:
        [edge] = [edge for edge in graph["rows"] if (edge["source"], edge["label"]) == (here, label)]
        trace.append(step(edge["action"], edge["event"], here, edge["target"], label))
        here = here if edge["target"] is None else edge["target"]
    return trace


RETRY = ("Failed [transient or invalid]", "after backoff")
OUTAGE = (*RETRY, *RETRY, "Failed [another way may work]", "Failed")

AWKWARD = [
    'say "hi"', "back\\slash", "ends in \\", r"\N \G \E \T \H \L \n \l", "<b>bold</b>",
    "<script>alert(1)</script>",
    "a & b &amp; &#65; &lt;", "host:port", "two\nlines", "end", "graph", "subgraph", "direction LR", "start",
    "legend", "a --> b", "%% note", "%%{init: {}}%%", "#35; #quot;", "style x:#f00;", "fa:fa-car", "$$x^2$$",
    "`tick`", "*star* _under_ __init__", "1. list", "- item", "[link](https://example.com)", "a|b", "{x}; }",
    "]]>", "two  spaces", " lead", "", "🙂 ok", "状態", "שלום", "é", "a.b", "a_b", "WWWWWWWWWWWW",
]  # fmt: skip


def awkward(names=AWKWARD):
    """A chain in which each text is a state's name, its doc, its tool and a guard."""
    roles = [None, "degraded", "retry", "escalate"]
    states = [node(name, doc=name, tools=[name], role=roles[n % 4]) for n, name in enumerate(names)]
    rows = [row(name, "Go", after, name) for name, after in zip(names, [*names[1:], names[0]], strict=True)]
    return graph(names[0], states, rows)
