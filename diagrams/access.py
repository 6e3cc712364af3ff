"""What became of who must approve each tool, and of who can send each event, between two versions of a machine."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from stateward.diagrams.graph import Graph
from stateward.diagrams.rules import RuleChange

SETTINGS = ("approvals", "internal events")
"""The settings that are compared here, across all child machines, so that each change is told once."""

Approval = dict[str, Any]
Step = dict[str, Any]
SettingChanges = Callable[[str, object, object], Iterable[str]]


def event_changes(old: Graph, new: Graph) -> Iterator[RuleChange]:
    was, now = (
        {tag: said for each in _family(graph) for tag, said in _setting(each, "internal events").items()}
        for graph in (old, new)
    )
    for tag in now:
        if was.get(tag, now[tag]) != now[tag]:
            opened = "weakened: internal → any sender can send it"
            closed = "tightened: any sender can send it → internal"
            yield RuleChange("changed", tag, closed if now[tag] == "yes" else opened)


def approval_changes(old: Graph, new: Graph, setting_changes: SettingChanges) -> Iterator[RuleChange]:
    """A tool is compared with itself in the same state. If the state is new, with itself wherever it was."""
    olds, found = _approvals(old), dict[RuleChange, None]()
    for tool, places in _approvals(new).items():
        for place, now in places.items():
            earlier = olds.get(tool, {})
            before = [earlier[place]] if place in earlier else list(earlier.values())
            for was in () if now in before else before:
                words = f"{was['words']} → {now['words']}"
                if was["function"] and now["function"]:
                    inner = list(setting_changes("approval", was["function"], now["function"]))
                    words = "; ".join([words] * (was["words"] != now["words"] or not inner) + inner)
                found[RuleChange("changed", tool, f"{_verdict(was, now)}: {words}")] = None
    return iter(found)


def _verdict(was: Approval, now: Approval) -> str:
    if not (was["asks"] and now["asks"]):
        return "tightened" if now["asks"] else "weakened"
    if was["function"] == now["function"]:
        pairs = [(now["steps"].get(name, ()), steps) for name, steps in was["steps"].items()]
        if not all(_covers(new, old) for new, old in pairs):
            return "weakened"
        # A function may pick an approver by place, so for one a new order or a new choice cannot be judged.
        if was["function"] and not all(
            len(new) == len(old) and all(map(_implies, new, old)) for new, old in pairs
        ):
            return "may be weakened"
        is_same = was["steps"].keys() == now["steps"].keys() and all(_covers(old, new) for new, old in pairs)
        return "as strict" if is_same else "tightened"
    # What a function answers is not known, but an approver that it no longer reads is gone.
    olds, news = ([step for steps in side["steps"].values() for step in steps] for side in (was, now))
    if (news or not now["function"]) and not all(_covers(news, [step]) for step in olds):
        return "weakened"
    return "may be weakened"


def _covers(strict: Sequence[Step], lax: Sequence[Step]) -> bool:
    """Whether each of the lax steps has a strict one of its own."""
    return not lax or any(
        _implies(step, lax[0]) and _covers([*strict[:index], *strict[index + 1 :]], lax[1:])
        for index, step in enumerate(strict)
        if step not in strict[:index]
    )


def _implies(strict: Step, lax: Step) -> bool:
    """Whether whoever may answer the first step may answer the second."""
    actors = lax["actors"] is None or (
        strict["actors"] is not None and {*strict["actors"]} <= {*lax["actors"]}
    )
    return (
        actors
        and lax["requester"] in (None, strict["requester"])
        and all(item in strict["metadata"].items() for item in lax["metadata"].items())
        and strict["distinct"] >= lax["distinct"]
    )


def _approvals(graph: Graph) -> dict[str, dict[tuple[str, str], Approval]]:
    found: dict[str, dict[tuple[str, str], Approval]] = defaultdict(dict)
    for each in _family(graph):
        for node in each["states"]:
            for tool, approval in _setting(node, "approvals").items():
                found[tool][each["name"], node["name"]] = approval
    return found


def _setting(part: Any, name: str) -> dict[str, Any]:
    return dict(part.get("settings", {}).get(name, {}))


def _family(graph: Graph) -> Iterator[Graph]:
    yield graph
    for node in graph["states"]:
        for child in node["children"]:
            yield from _family(child)
