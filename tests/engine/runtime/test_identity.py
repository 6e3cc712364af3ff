"""Whose work it is, and keeping their credentials out of every record and log."""

import dataclasses
import logging

import httpx
import pytest
from pydantic import SecretStr

from stateward.engine import Agent, Approve, Event, Machine, State, state
from tests.support.kit import Go, Ok, done, single

SECRET = "s3cr3t/+value"


def test_tools_get_the_requesters_identity_when_another_approves(location):
    ask, seen = State("ask"), []

    @state
    async def work(run, event):
        seen.append((run.deps, run.actor))
        return Ok()

    def build():
        machine = Machine(
            "m", ask.on(Approve).to(work), work.on(Ok).to(ask), ask.on(Go).to(work), initial=ask
        )
        return Agent(machine, store=location, deps_for=lambda run, actor: f"{actor}'s client for {run}")

    build().run(Go(), id="r", actor="requester")
    assert build().send("r", Approve(), actor="manager").records[1].actor == "manager"
    build().send("r", Go(), actor="second requester")
    assert seen == [(f"{who}'s client for r", who) for who in ("requester", "second requester")]


def test_deps_that_cannot_be_made_are_a_failure():
    machine = single(lambda run, event: Ok(), lambda s: s.on(Go).to(done))
    outcome = Agent(machine, deps_for=lambda run, actor: {}[actor]).run(actor="nobody")
    assert (outcome.status, outcome.event.error) == ("failed", "KeyError")


@dataclasses.dataclass
class Settings:
    anything: SecretStr


@pytest.mark.parametrize("per_run", [False, True])
@pytest.mark.parametrize(
    ("deps", "leak"),
    [
        (Settings(SecretStr(SECRET)), SECRET),
        ({"db": {"password": SECRET}}, f"as {SECRET!r}"),
        (httpx.AsyncClient(headers={"Authorization": f"Bearer {SECRET}"}), f"bad token {SECRET}"),
        (httpx.AsyncClient(headers={"X-Api-Key": SECRET}), f"bad key {SECRET}"),
        (None, f"Authorization: Bearer {SECRET}"),
        (None, "postgresql://app:s3cr3t-value@127.0.0.1/db"),
        (None, f"http://127.0.0.1/?page=2&access_token={SECRET}"),
        (None, "s3cr3t-from-the-environment"),
    ],
    ids=[
        "SecretStr",
        "a named field",
        "a bearer header",
        "a key header",
        "bearer",
        "a URL",
        "a query",
        "the environment",
    ],
)
def test_a_credential_reaches_neither_the_store_nor_a_log(tmp_path, caplog, monkeypatch, deps, leak, per_run):
    monkeypatch.setenv("SHOP_API_KEY", "s3cr3t-from-the-environment")
    caplog.set_level(logging.DEBUG)

    async def log_in(note: str, hidden: SecretStr, password: str) -> None:
        raise RuntimeError(note)

    async def work(run, event):
        await run.call(log_in, leak, SecretStr("s3cr3t argument"), password="s3cr3t password")

    async def subscriber(event):
        raise RuntimeError("nothing secret" if per_run else leak)

    given = {"deps_for": lambda run, actor: deps} if per_run else {"deps": deps}
    with Agent(single(work), store=tmp_path / "s.db", **given) as agent:
        agent.subscribe(Event, subscriber)
        outcome = agent.run()
    assert "**********" in outcome.event.traceback
    assert b"s3cr3t" not in (tmp_path / "s.db").read_bytes()
    assert "subscriber" in caplog.text
    assert "s3cr3t" not in caplog.text


@pytest.mark.parametrize("how", ["secret", "password"])
def test_a_credential_given_to_a_call_is_masked_in_that_calls_failure(how):
    async def sign_in(pin: SecretStr | None = None, password: str = "") -> None:
        raise ValueError(f"{pin.get_secret_value() if pin else password} is wrong")

    async def work(run, event):
        await run.call(sign_in, **given)

    given = {"pin": SecretStr("tulip-4711")} if how == "secret" else {"password": "tulip-4711"}
    outcome = Agent(single(work)).run()
    assert "is wrong" in outcome.event.message
    assert "tulip" not in "".join(record.payload for record in outcome.records)


def test_a_token_that_was_refreshed_is_masked_in_a_calls_arguments():
    async def fetch(token: str) -> None: ...

    async def work(run, event):
        for fresh in ("tulip-1", "tulip-2"):
            run.deps["token"] = fresh
            await run.call(fetch, fresh)
        return Ok()

    outcome = Agent(single(work), deps={}).run()
    assert outcome.status == "done"
    assert "tulip" not in "".join(record.payload for record in outcome.records)
