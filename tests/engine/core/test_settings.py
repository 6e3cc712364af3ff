"""`diff` sees every option that changes what a machine does."""

import functools
import inspect
import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Literal

import httpx
import pytest
from pydantic import BaseModel, SecretStr

from stateward import diagrams
from stateward.engine import (
    Agent,
    Each,
    Failed,
    Final,
    Group,
    Hook,
    Joined,
    Machine,
    Retry,
    State,
    at_most_once,
    correction,
    fold,
    hook,
    hooks,
    model,
    recover,
    state,
    tool,
)
from stateward.engine.correction import Breaker, Knob, Switch, confirm, tune
from stateward.engine.hooks import InjectHeaders, RateLimit
from stateward.machines import assistant
from stateward.machines.assistants import Turn
from tests.support.kit import Go, Ok, done, gave_up, single
from tests.support.tables import Done, maybe, working

ask, other = State("ask"), State("other")
child = Machine("child", initial=done)
lax = {"tolerate": ["unreachable", "dead end", "shadowed"]}


def act(run, event) -> Ok: ...
def look(run, event) -> Ok | None: ...
def refund(order: str) -> str: ...
def plainly(call): ...


def with_hook(given):
    return single(act, hooks=[given])


def with_tool(given):
    return single(act, tools=[given])


def with_recovery(**options):
    work = working("work")
    return Machine(
        "m", work.on(Done).to(done), recover(work, **{"retry": Retry()} | options), initial=work, **lax
    )


def with_each(machine=child, **options):
    each = Each("each", machine, **options)
    return Machine("m", each.on(Joined).to(done), initial=each)


def with_switch(strategies=("a", "b"), **options):
    switch = Switch("pick", *(ways := [working(name) for name in strategies]), **{"learn": True} | options)
    return Machine("m", switch.rows, [way.on(Done).to(done) for way in ways], initial=switch, **lax)


def with_knob(when=maybe, **options):
    knob = Knob("size", **{"start": 1, "limit": 8} | options)
    return single(act, lambda work: tune(work, knob, when=when))


def with_confirm(**options):
    check = confirm(**{"every": 10, "deadline": 30} | options)(look)
    return Machine("m", check.rows, check.on(Ok).to(done), initial=check)


def with_needed_check(options):
    return (
        {"check": CHECKS[0], **options} if options.keys() & {"attempts", "degrade", "patience"} else options
    )


def with_turn(model="openai:a", **options):
    turn = Turn(model, **with_needed_check(options))
    return Machine("m", turn.rows(answered=done, handed_over=gave_up, failed=gave_up), initial=turn)


def with_history(**options):
    group = Group("group", ask, other)
    return Machine("m", group.on(Go).to(group.history(**options)), initial=group, **lax)


def with_row(row):
    return Machine("m", row.to(done), initial=ask)


def with_machine(**options):
    return Machine("m", ask.on(Go).to(done), **{"initial": ask, "forever": True} | lax | options)


class Small(BaseModel):
    n: int


Large = type("Small", (BaseModel,), {"__annotations__": {"n": int, "m": int}})
HOOKS = [RateLimit(requests=1)], [RateLimit(requests=2)]
RETRIES = Retry(factor=2), Retry(factor=3)
FUNCTIONS = (lambda a, b: [1]), (lambda a, b: [2])
STATE_HOOKS = functools.partial(lambda run, event, n: n, n=1), functools.partial(lambda run, event, n: n, n=2)
CHECKS = (lambda run, answer: correction.Verdict(ok=True)), (lambda run, answer: correction.Verdict(ok=False))
TURN = {
    "withdraw_on_query": (False, True),
    "hand_over_on_bug": (False, True),
    "max_result": (100, 200),
    "model": ("openai:a", "openai:b"),
    "tools": ([tool(refund)], [tool(refund, approval=True)]),
    "system": ("Be brief.", "Be terse."),
    "output": (Small, Large),
    "fallback": ("openai:a", "openai:b"),
    "retry": RETRIES,
    "rounds": (1, 2),
    "repeats": (1, 2),
    "approval_timeout": (1, 2),
    "stream": (True, False),
    "dependency": ("a", "b"),
    "hooks": HOOKS,
    "name": ("a", "b"),
    "check": CHECKS,
    "attempts": (2, 3),
    "patience": (2, None),
    "degrade": (False, True),
}

# What has options, a machine made with them, two values of each, and the parameters that are no options.
OPTIONS = [
    (
        Retry,
        lambda **given: with_recovery(retry=Retry(**given)),
        {"attempts": (3, 4), "wait": (1, 2), "factor": (2, 3), "cap": (9, 10), "jitter": (0, 1), "patience": (1, 2)},
        "",
    ),
    (
        Retry,
        lambda **given: single(
            act, lambda work: [work.on(Failed).when((r := Retry(**given)).allows).to(ask), ask.after(r).to(work)]
        ),
        {"attempts": (3, 4), "wait": (1, 2), "factor": (2, 3), "cap": (9, 10), "jitter": (0, 1), "patience": (1, 2)},
        "",
    ),
    (
        recover,
        with_recovery,
        {"retry": RETRIES, "degraded": (ask, other), "escalate": (ask, other), "verify": FUNCTIONS},
        "work",
    ),
    (
        Each,
        with_each,
        {
            "machine": (child, [child]), "over": FUNCTIONS, "limit": (1, 2), "join": (2, 3), "hooks": HOOKS,
            "role": (None, "degraded"), "doc": ("a", "b"), "share_log": (False, True), "depth": (2, 3),
        },
        "name",
    ),
    (
        Switch,
        with_switch,
        {
            "strategies": ("ab", "ba"), "retry": RETRIES, "verify": FUNCTIONS, "checks": ([], [ask]),
            "degraded": (ask, other), "escalate": (ask, other), "learn": (False, True), "half_life": (5, 6),
        },
        "name",
    ),
    (
        Knob,
        with_knob,
        {"start": (1.0, 1.0000001), "limit": (7, 8), "factor": (2, 2.1), "remember": (0, 60)},
        "name",
    ),
    (tune, with_knob, {"when": FUNCTIONS}, "work knob"),
    (
        confirm,
        with_confirm,
        {"after": (0.1001, 0.1002), "every": (10, 11), "deadline": (29, 30), "name": ("a", "b")},
        "",
    ),
    (Turn, with_turn, TURN, ""),
    (
        assistant,
        lambda model="openai:a", **given: assistant(model, **with_needed_check(given)),
        TURN | {"chat": (True, False), "idle": (1, 2), "require": ([], [at_most_once(refund)])},
        "",
    ),
    (
        model,
        lambda name="openai:a", **given: with_turn(model(name, **given)),
        {
            "name": ("openai:a", "vllm:a"), "base_url": ("http://localhost:1", "http://localhost:2"),
            "headers": ({"x-team": "a"}, {"x-team": "b"}), "settings": ({"temperature": 0}, {"temperature": 1}),
            "timeout": (1, 2), "max_tokens_field": ("max_tokens", "max_completion_tokens"),
            "client": (None, httpx.AsyncClient(verify=False)), "cache": (False, True),
        },
        "api_key",
    ),
    (
        inspect.signature(type(tool(refund))),
        lambda **given: with_tool(tool(refund, **given)),
        {
            "name": ("a", "b"), "timeout": (1, 2), "repeatable": (False, True), "dependency": ("a", "b"),
            "approval": (lambda args: args.n > 1, lambda args: args.n > 2), "verify": FUNCTIONS, "hooks": HOOKS,
        },
        "function",
    ),
    (
        state,
        lambda **given: single(act, **given),
        {
            "repeatable": (False, True), "dependency": ("a", "b"), "role": (None, "retry"), "hooks": HOOKS,
            "tools": ([tool(refund)], [tool(refund, timeout=1)]),
        },
        "activity name",
    ),
    (
        hook,
        lambda part="after", point="tool", more=(), **given: with_hook(hook(part, point, *more, **given)(maybe)),
        {
            "part": ("after", "error"), "point": ("tool", "model"), "more": ((), ["model"]), "id": ("a", "b"),
            "only": ("a", "b"), "observer": (False, True),
        },
        "",
    ),
    (Group.history, with_history, {"deep": (False, True), "default": (ask, other)}, "self"),
    (
        State.after,
        lambda seconds: with_row(ask.after(functools.partial(lambda log, event, n: n, n=seconds))),
        {"seconds": (1, 2)},
        "self",
    ),
    (
        Machine,
        with_machine,
        {
            "initial": (ask, other), "on_enter": STATE_HOOKS, "on_exit": STATE_HOOKS, "forever": (False, True),
            "renamed": ({"old": "ask"}, {"old": "done"}), "keep": (1, 2), "require": ([], [at_most_once(ask)]),
            "folds": ([fold(Go, start=0)(maybe)], [fold(Go, start=1)(maybe)]),
        },
        "name rows tolerate main_path",
    ),
    (
        Final,
        lambda **given: Machine("m", initial=Final("end", **given)),
        {"status": ("done", "failed"), "role": (None, "degraded"), "doc": ("a", "b")},
        "name",
    ),
]  # fmt: skip


def changes(old, new):
    return diagrams.diff(old.to_graph(), new.to_graph())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("owner", "build", "values", "others"), OPTIONS, ids=lambda v: getattr(v, "__name__", "")
)
def test_every_option_is_seen(owner, build, values, others):
    signature = owner if isinstance(owner, inspect.Signature) else inspect.signature(owner)
    assert {*values, *others.split()} == set(signature.parameters), "a new option needs two values in OPTIONS"
    for option, (one, another) in values.items():
        assert changes(build(**{option: one}), build(**{option: another})), option
        assert not changes(build(**{option: one}), build(**{option: one})), option


def test_every_argument_of_every_ready_made_hook_is_a_setting():
    needed = {
        "context": "text", "headers": {"a": "b"}, "only": "a", "model": "openai:a", "tokens": 100, "decide": plainly,
        "keep": maybe, "longest": 500, "minimum": 1,
    }  # fmt: skip
    exported = [getattr(module, name) for module in (hooks, correction) for name in module.__all__]
    kinds = [
        kind for kind in exported if isinstance(kind, type) and issubclass(kind, Hook) and kind is not Hook
    ]
    assert len(kinds) >= 14
    for kind in kinds:
        parameters = inspect.signature(kind).parameters
        given = {name: needed[name] for name in parameters if name in needed}
        made = kind(**given | ({"keep": 2} if kind is hooks.TrimHistory else {}))
        settings = with_hook(made).to_graph()["states"][0]["settings"][f"hook {made.id}"]
        assert set(parameters) - {"id"} <= set(settings), kind


@dataclass
class Cap(Hook):
    limit: int
    seen: list

    def before(self, call):
        self.seen.append(call.name)


def test_a_users_hook_is_known_by_its_arguments_and_not_by_what_it_has_seen_since():
    used = Cap(1, [])
    used.seen.append("refund")
    assert not changes(with_hook(Cap(1, [])), with_hook(used))
    assert str(changes(with_hook(used), with_hook(Cap(limit=2, seen=[])))).endswith("hook Cap, limit: 1 → 2")
    assert "hook Breaker, cooldown: 30 → 5" in str(
        changes(with_hook(Breaker()), with_hook(Breaker(cooldown=5)))
    )


def test_each_change_to_a_tools_schema_is_named():
    def renamed(number: str) -> str: ...
    def retyped(order: int) -> str: ...
    def optional(order: str = "last") -> str: ...
    def described(order: str) -> str:
        """Pays."""

    for function, said in [
        (renamed, "tool refund, arguments: removed order; tool refund, arguments: added number"),
        (retyped, "→ required integer"),
        (optional, "→ optional string"),
        (described, "tool refund, description: text"),
    ]:
        assert said in str(changes(with_tool(tool(refund)), with_tool(tool(function, name="refund"))))


def test_a_function_is_known_by_its_code_and_its_constants_but_not_by_its_comments():
    def made(body, limit=1):
        names = {"LIMIT": limit}
        exec(f"def big(log, go):\n    {body}", names)
        return with_row(ask.on(Go).when(names["big"]))

    assert str(changes(made("return go.n > LIMIT"), made("return go.n > LIMIT", 2))).endswith("LIMIT: 1 → 2")
    assert "guard big, its code" in str(changes(made("return go.n > LIMIT"), made("return go.n >= LIMIT")))
    assert not changes(made("return go.n > LIMIT"), made("return (go.n>LIMIT)  # why"))
    assert changes(*(with_turn(system=lambda run, text=text: text) for text in ("Be brief.", "Be terse.")))


class Terms(BaseModel, frozen=True):
    most: int


def guarded_by(value):
    return with_row(ask.on(Go).when(lambda log, go: go.n in value))


@pytest.mark.parametrize("make", [range, lambda n: {n}, lambda n: Path(f"/in/{n}"), lambda n: Terms(most=n)])
def test_a_range_a_set_a_path_and_a_frozen_model_are_constants(make):
    assert changes(guarded_by(make(1)), guarded_by(make(2)))
    assert not changes(guarded_by(make(1)), guarded_by(make(1)))


def test_a_path_in_another_checkout_is_no_change(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [str(tmp_path / "old"), str(tmp_path / "new"), *sys.path])
    assert not changes(guarded_by(tmp_path / "old/data"), guarded_by(tmp_path / "new/data"))


@pytest.mark.parametrize("owner", ["config", "Limits", "config.Limits"])
def test_a_constant_of_a_module_or_a_class_is_seen_unless_it_is_a_credential(owner):
    def made(limit=1, **others):
        values = {"LIMIT": limit, "API_KEY": "a", "UNUSED": 1} | others
        config = ModuleType("config")
        vars(config).update(values, Limits=type("Limits", (type("Base", (), values),), {}))
        names = {"config": config, "Limits": config.Limits}
        return with_row(ask.on(Go).when(eval(f"lambda log, go: {owner}.API_KEY and {owner}.LIMIT", names)))

    assert str(changes(made(), made(2))).endswith("LIMIT: 1 → 2")
    assert not changes(made(), made(API_KEY="b", UNUSED=2))


def test_a_set_or_an_attribute_that_the_function_changes_is_no_constant():
    def made(count):
        seen, Tally = set(range(count)), type("Tally", (), {"calls": count})

        def work(run, event):
            seen.add(event.n)
            Tally.calls = Tally.calls + 1

        return single(work)

    assert not changes(made(1), made(2))


def test_a_knob_that_an_activity_only_reads_is_seen():
    def reading(limit):
        size = Knob("size", start=1, limit=limit)
        return single(lambda run, event: Ok(n=size.value(run.log)))

    assert str(changes(reading(8), reading(9))) == "changed state work: activity, size, limit: 8 → 9"


def test_the_prompt_the_model_and_the_tools_that_an_activity_uses_are_seen():
    def asking(system="Be brief.", name="openai:a", timeout=1):
        chosen, paying = model(name), tool(refund, timeout=timeout)
        return single(lambda run, event: run.ask(chosen, "Hello", system=system, tools=[paying]))

    assert not changes(asking(), asking())
    assert "activity, system: text #" in str(changes(asking(), asking(system="Be terse.")))
    assert "activity, chosen, name: openai:a → openai:b" in str(changes(asking(), asking(name="openai:b")))
    assert "activity, paying, timeout: 1 → 2" in str(changes(asking(), asking(timeout=2)))


def with_secrets(secret):
    def search(
        query: str,
        api_key: str = secret,
        kind: Literal["a", "b"] = "a",
        tags: frozenset[str] = frozenset("abcdef"),
    ): ...

    return assistant(
        model(
            "openai:a",
            api_key=secret,
            headers={"Authorization": secret},
            base_url=f"http://localhost/v1?key={secret}",
        ),
        tools=[tool(search, hooks=[InjectHeaders({"X-Api-Key": secret}, only={"a", "b", "c"})])],
        hooks=[
            Cap(1, [SecretStr(secret), object()]),
            hooks.RetryCalls(kinds={"transient", "invalid", "soft"}),
        ],
        system=lambda run, token=secret: "Hello" in {"a", "b", "c"},
    )


def test_a_credential_is_in_no_graph_and_a_new_one_is_no_change():
    secret = "swordfish"
    assert not changes(with_secrets(secret), with_secrets("another"))
    careless = assistant(
        model("openai:a", headers={"x-own": secret}, settings={"user": f"sk-{secret}-0a1b2c3d"}),
        system=f"The word is {secret}.",
        hooks=[Cap(1, [secret, {"sk-swordfish-0a1b2c3d": 1}])],
        tools=[tool(refund, approval=lambda args: args.order == "swordfish")],
    )
    for machine in (with_secrets(secret), careless):
        assert secret not in json.dumps(machine.to_graph())


@pytest.mark.slow
def test_settings_are_the_same_in_every_process():
    program = f"import json, {__name__} as t; print(json.dumps(t.with_secrets('a').to_graph()))"
    there = subprocess.check_output([sys.executable, "-c", program], env=os.environ | {"PYTHONHASHSEED": "7"})
    assert json.loads(there) == with_secrets("a").to_graph()


def test_a_graph_with_no_settings_is_no_change_and_settings_leave_the_fingerprint_alone():
    def without(part):
        if isinstance(part, dict):
            return {key: without(value) for key, value in part.items() if key != "settings"}
        return [without(item) for item in part] if isinstance(part, list) else part

    graph = with_secrets("a").to_graph()
    assert not diagrams.diff(without(graph), graph) and not diagrams.diff(graph, without(graph))
    assert len({with_recovery(retry=retry).fingerprint for retry in RETRIES}) == 1


def test_an_object_that_cannot_be_looked_at_does_not_stop_a_run():
    class Unbound:
        def __getattr__(self, name):
            raise RuntimeError("outside a request")

    proxy = Unbound()
    ask = State("ask")
    ask.on_enter(lambda run, event: proxy)
    assert single(lambda run, event: proxy).to_graph()
    rows = [ask.on(Go).when(lambda log, go, n=n: proxy).to(done) for n in (1, 2)]
    assert Agent(Machine("m", rows, initial=ask), hooks=[Cap(proxy, [])]).run().status == "waiting"
