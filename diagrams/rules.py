"""Rules on tools and states, as a picture lists them, and what became of each between two versions of a machine."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from stateward.diagrams.graph import Graph, ToolRule
from stateward.diagrams.table import Edit

CHAT = "one chat"
REQUIREMENTS = "Requirements on states, which only check() proves"
_EACH = ", each time"
_FOLLOWED_BY = " is always followed by "
_REQUIREMENT = re.compile(r"""(['"])(?P<state>.*?)\1 is (?P<words>(?:entered|always) .*)""")


class RuleChange(NamedTuple):
    """`subject` is the tools or the state that the rule is on."""

    edit: Edit
    subject: str
    detail: str


def listed(graph: Graph) -> Iterator[tuple[str, str]]:
    """The tools and the words of each rule and approval, a child machine's too."""
    return ((", ".join(tools), words) for tools, words in held(graph))


def held(graph: Graph, within: str = "", scope: str = CHAT) -> Iterator[tuple[tuple[str, ...], str]]:
    where = f" (in {within})" if within else ""
    for rule in graph.get("rules", ()):
        yield tuple(rule["tools"]), in_full(rule, scope, "these tools") + where
    for words, tools in graph.get("approvals", {}).items():
        yield tuple(tools), words + where
    children = {child["name"]: child for node in graph["states"] for child in node["children"]}
    for name, child in children.items():
        yield from held(child, name, run_of(name) if name in graph.get("own_chats", ()) else scope)


def required(graph: Graph, within: str = "") -> Iterator[tuple[str, str]]:
    """The state and the words of each requirement on states, a child machine's too.

    Those that a `Turn` puts on its own `call_tool` are left out, since they are the same in every chat.
    """
    for text in graph.get("settings", {}).get("require", ()):
        found = _REQUIREMENT.fullmatch(text)
        if found and not (found["state"] == "call_tool" and within.rpartition(".")[2] == "approval"):
            yield found["state"], found["words"] + f" (in {within})" * bool(within)
    children = {child["name"]: child for node in graph["states"] for child in node["children"]}
    for name, child in children.items():
        yield from required(child, name)


def run_of(machine: str) -> str:
    return f"one run of {machine}"


def in_full(rule: ToolRule, scope: str, sharers: str) -> str:
    """A rule's condition. If it allows one call, or one approval serves many, this says within what and for whom."""
    shared = f", shared by {sharers}" if len(rule["tools"]) > 1 else ""
    if rule["kind"] == "once":
        return f"{rule['condition']} in {scope}{shared}"
    if rule["kind"] == "after" and "Approve" in rule["terms"] and not rule["each"]:
        return f"{rule['condition']}, once in {scope}{shared}"
    return rule["condition"]


def tool_changes(old: Graph, new: Graph) -> Iterator[RuleChange]:
    """Each tool is compared by itself, so that writing the same rules in other lists is no change."""
    olds, news = old.get("rules", []), new.get("rules", [])
    found: dict[tuple[Edit, str], list[str]] = defaultdict(list)
    for tool in dict.fromkeys(tool for rule in (*olds, *news) for tool in rule["tools"]):
        was, now = ([rule for rule in rules if tool in rule["tools"]] for rules in (olds, news))
        added = [rule for rule in now if not any(_same(rule, other) for other in was)]
        for rule in (rule for rule in was if not any(_same(rule, other) for other in now)):
            kin = sorted(
                (other for other in added if _is_kin(rule, other)), key=lambda o: not _implies(o, rule)
            )
            if not kin:
                found["removed", rule["condition"]].append(tool)
                continue
            added.remove(kin[0])
            verdict = "tightened" if _implies(kin[0], rule) else "weakened"
            found["changed", f"{verdict}: {_words(rule)} → {_words(kin[0])}"].append(tool)
        for rule in added:
            found["added", rule["condition"]].append(tool)
    return (RuleChange(edit, ", ".join(tools), detail) for (edit, detail), tools in found.items())


def state_changes(old: list[str], new: list[str]) -> Iterator[tuple[str, str, RuleChange]]:
    """The rules on states that were weakened or tightened, each with its old and its new words."""
    added = [text for text in new if text not in old]
    for was in (text for text in old if text not in new):
        for now in added:
            (stem, before), (same, after) = _freedom(was), _freedom(now)
            if stem == same and before != after:
                added.remove(now)
                subject = re.split(" is (?:entered|always) ", was)[0]
                verdict = "tightened" if after < before else "weakened"
                words = (text.removeprefix(f"{subject} is ") for text in (was, now))
                yield was, now, RuleChange("changed", subject.strip("'"), f"{verdict}: {' → '.join(words)}")
                break


def _freedom(text: str) -> tuple[str, set[str]]:
    """What a rule on a state is about, and the ways in which it can be met. More ways make it weaker."""
    state, followed_by, others = text.partition(_FOLLOWED_BY)
    if followed_by:
        return state + followed_by, set(others.split(" or "))
    return text.removesuffix(_EACH), {"fresh"} if text.endswith(_EACH) else {"fresh", "used before"}


def _words(rule: ToolRule) -> str:
    is_shared = rule["kind"] == "once" and len(rule["tools"]) > 1
    return rule["condition"] + (f", shared by {', '.join(rule['tools'])}" if is_shared else "")


def _same(one: ToolRule, other: ToolRule) -> bool:
    return _implies(one, other) and _implies(other, one)


def _is_kin(one: ToolRule, other: ToolRule) -> bool:
    """Whether one rule can be read as an edit of the other."""
    shares_a_term = not set(one["terms"]).isdisjoint(other["terms"])
    return one["kind"] == other["kind"] and (one["kind"] == "once" or shares_a_term)


def _implies(strict: ToolRule, lax: ToolRule) -> bool:
    """Whether every call of a tool that the first rule allows, the second allows too."""
    if strict["kind"] != lax["kind"] or not set(strict["terms"]) <= set(lax["terms"]):
        return False
    if strict["kind"] == "once":
        return set(strict["tools"]) >= set(lax["tools"])
    return strict["each"] or not lax["each"]
