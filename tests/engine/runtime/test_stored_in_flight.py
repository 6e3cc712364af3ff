"""What a release's worker left behind when it was killed must always open, whole, and carry on."""

import gzip
import json
from types import SimpleNamespace

import anyio
import pytest

from stateward.engine import Agent, Archive
from tests.support.in_flight import FIXTURES, Outside, Remark, at_rest, carry_on, chats, orders, require_whole

pytestmark = pytest.mark.parametrize("folder", FIXTURES, ids=lambda folder: folder.name)


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.postgres)])
def released(request, folder, tmp_path):
    """A copy of the release's store, and what was kept beside it."""
    if request.param == "sqlite":
        store = tmp_path / "runs.db"
        store.write_bytes(gzip.decompress((folder / "sqlite.db.gz").read_bytes()))
    else:
        server = request.getfixturevalue("postgres")
        store = server.new_store()
        server.sql(f"CREATE SCHEMA {store.rpartition('=')[2]}")
        server.sql((folder / "postgres.sql").read_text(encoding="utf-8"), store)
    return SimpleNamespace(store=store, kept=json.loads((folder / f"{request.param}.json").read_text()))


@pytest.mark.parametrize("served", [False, True], ids=["resumed", "served"])
def test_a_killed_workers_store_opens_whole_and_its_runs_carry_on(released, served):
    require_whole(released.store, released.kept)
    outside = Outside(released.kept["effects"])

    async def serve(machine):
        async with Agent(machine, store=released.store, deps=outside) as agent, agent.serving():
            await at_rest(agent)

    if served:
        anyio.run(serve, orders)
        anyio.run(serve, chats())
    with (
        Agent(orders, store=released.store, deps=outside) as shop,
        Agent(chats(), store=released.store, deps=outside) as chat,
    ):
        # Their sender was killed too, so only the mail in the store can have brought these.
        cancelled = shop.resume("cancelled-by-mail")
        assert (cancelled.status, cancelled.event.reason) == ("cancelled", "by mail")
        shop.resume("cut-in-label")
        shop.send("cut-in-label", Remark(), key="by mail", actor="someone else")
        assert [r.actor for r in shop.get("cut-in-label").records if r.key == "by mail"] == ["ben"]
        carry_on(shop, chat, outside, released.kept)


def test_an_export_of_a_killed_workers_store_imports_whole_and_its_runs_carry_on(folder, location, tmp_path):
    kept, file = json.loads((folder / "sqlite.json").read_text()), tmp_path / "runs.jsonl"
    file.write_bytes(gzip.decompress((folder / "export.jsonl.gz").read_bytes()))
    outside = Outside(kept["effects"])
    with (
        Agent(orders, store=location, deps=outside) as shop,
        Agent(chats(), store=location, deps=outside) as chat,
    ):
        assert Archive(location).import_(file) == [id for id, *_ in kept["runs"]]
        require_whole(location, kept)
        carry_on(shop, chat, outside, kept)
