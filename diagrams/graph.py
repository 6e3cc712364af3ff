"""The plain data that pictures are made from. All of it is JSON, so it can be stored and drawn anywhere."""

from typing import Any, Literal, NotRequired, TypedDict

ASKED = "asked when a model calls it: "
"""Begins the words of an approval that `run.call` may skip."""

MAIN_PATH = "main path"
"""The setting of a machine that lists the states of its `main_path`. Only pictures read it."""

FAILURE = "takes a failure"
"""A setting that a row has if its event is a subclass of `Failed`. Only pictures read it."""

Role = Literal["retry", "degraded", "escalate"]

Settings = dict[str, Any]
"""What the fingerprint does not cover, by name: mostly options that change behaviour and are not drawn, which
`diff` compares. A value is text, or another such dict, except in `MAIN_PATH` and those that `access.py` reads.

A graph saved by the first release has no settings, and spells a few labels differently.
In a newer graph, "former" holds the old spelling of each field that differs.
"""


class Node(TypedDict):
    """A state. Names are unique in a graph, and may be any text. The kind "anywhere" only holds rows."""

    name: str
    kind: Literal["working", "waiting", "final", "group", "each", "spawn", "choice", "anywhere"]
    role: Role | None
    status: Literal["done", "failed"] | None  # of a final state
    parent: str | None  # the group that holds it
    initial: str | None  # of a group: the member that it starts in
    doc: str
    repeatable: bool
    dependency: str | None
    on_enter: list[str]
    on_exit: list[str]
    hooks: list[str]  # call hooks
    tools: list[str]
    recovers: str | None  # of a retry or verify state that `recover` generated: the state that it recovers
    children: list["Graph"]  # of an `Each` or a `Spawn`: the machines that it runs
    join: str | None  # of an `Each`, in words: "all", "first", "2 of them"
    depth: NotRequired[int]  # of either, if it has one
    # A machine that contains itself is in a graph once. Any other `Each` that runs it names it here instead.
    recurses: NotRequired[list[str]]
    settings: NotRequired[Settings]
    former: NotRequired[dict[str, Any]]


class Edge(TypedDict):
    """A row of the table, in the order tried. `source` and `label` together identify it."""

    source: str
    target: str | None  # None unless the action is "move"; either end may be a group
    action: Literal["move", "stay", "defer"]
    label: str  # "Resolved [has a note]" or "after 1 h": the event or timer, then the guard
    event: str
    guard: str | None
    timer: str | None  # "1 h"
    at_most: int | None
    per: Literal["run", "turn", "input", "target"] | None  # what `at_most` counts over
    again: bool
    history: Literal["shallow", "deep"] | None  # the target group resumes where it was left
    recovery: bool  # written by `recover`
    settings: NotRequired[Settings]
    former: NotRequired[dict[str, Any]]


class ToolRule(TypedDict):
    """A rule on tools."""

    kind: Literal["after", "if", "once"]
    tools: list[str]
    condition: str  # in words: "only after sign_in"
    # By kind: the tools and events of which one comes first, the guard, or the arguments of `per`.
    terms: list[str]
    each: bool


class Graph(TypedDict):
    """A machine's table as JSON data, from `machine.to_graph()` or `outcome.to_graph()`.

    It holds no code, so it can be saved, and drawn or compared where the machine is not installed.

    Attributes:
        format: The version of this layout, which is 1.
        name: The machine's name.
        fingerprint: A digest of everything here but `settings` and `former`.
        initial: The name of the state that a run starts in.
        forever: Whether the machine's runs are declared never to end.
        on_enter: The names of the hooks that run on entering any state.
        on_exit: The names of the hooks that run on leaving any state.
        states: A dict for each state, with its `name`, `kind` and `role`, and the graphs of its `children`.
        rows: A dict for each row, in the order tried, with its `source`, `label` and `target`.
        rules: The rules on tools. Present only if there are any.
        approvals: Each kind of approval in words, with the tools that need it. Present only if the machine has
            rules on tools or named approvers.
        own_chats: The child machines whose rules on tools are judged on each of their runs alone, and not on the
            whole chat. Present only if there are any.
        settings: What the fingerprint does not cover: the options that `diff` compares, and the main path. A graph
            that the first release saved has none.
        former: How the first release spelled any field that is now spelled differently, so that `diff` can read
            its graphs.
    """

    format: int
    name: str
    fingerprint: str
    initial: str
    forever: bool
    on_enter: list[str]
    on_exit: list[str]
    states: list[Node]
    rows: list[Edge]
    rules: NotRequired[list[ToolRule]]
    approvals: NotRequired[dict[str, list[str]]]
    own_chats: NotRequired[list[str]]
    settings: NotRequired[Settings]
    former: NotRequired[dict[str, Any]]


class Step(TypedDict):
    """One record of a run as a dict, from `record.to_dict()`. A trace is a list of them.

    Attributes:
        run: The run's id.
        seq: The record's number in the run's journal.
        time: When it was made, in seconds since 1970.
        kind: What the run did. "start" enters the first state. "move", "stay" and "defer" take a row. "note" is a
            call, a hook's action or an emitted event. "late" is an event that no row could take. "end" is a
            cancellation, or a failure that no row took.
        type: The name of the event's type.
        data: The event's fields.
        source: The state that the run was in. It is never a group.
        target: The state that the run moved to, if it moved. It is never a group.
        row: The label of the row that took the event, if one did.
        origin: Whether the event came from "outside", from an "activity" or from the "engine".
        cause: The `seq` of the record that led to this one.
        actor: Who sent the event, if the sender said.
        key: The idempotency key that the event was sent with, if any.
        metadata: The metadata that came with the event.
        fingerprint: That of the table that made the decision.
        detail: More about the decision. It may hold "owner" (the row's source, when that is a group or `anywhere`),
            "refused" (the labels of rows that were passed over for their guard or their `at_most`), "spent" (of
            those with both, the ones passed over for `at_most`), "chosen" (a `Choice` is passing on the event of an
            earlier record), "timers" and "degraded".
    """

    run: str
    seq: int
    time: float
    kind: Literal["start", "move", "stay", "defer", "note", "late", "end"]
    type: str
    data: dict[str, Any]
    source: str | None
    target: str | None
    row: str | None
    origin: Literal["outside", "activity", "engine"]
    cause: int | None
    actor: str | None
    key: str | None
    metadata: dict[str, Any]
    fingerprint: str
    detail: dict[str, Any]


class RunData(TypedDict):
    """A run as the explorer takes it."""

    id: str
    machine: str
    parent: str | None
    status: Literal["running", "waiting", "done", "failed", "cancelled"]
    degraded: bool
    takes: list[str]  # the outside events that it waits for
    deadline: float | None
    held: bool  # a fork that does no work until it is resumed
    created: NotRequired[float]
    forms: NotRequired[dict[str, dict[str, Any]]]  # the JSON Schema of each event that the reader can send it
    trace: list[Step]
