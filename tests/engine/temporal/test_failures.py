"""Workers and servers that die, in processes of their own."""

import signal
import time
from collections import Counter

import pytest

from stateward.engine.temporal import TemporalAgent
from tests.engine.temporal import shop
from tests.support.kit import until
from tests.support.temporal import Server, worker

pytestmark = [pytest.mark.temporal, pytest.mark.timeout(400)]

TARGET = f"{shop.__file__}:machine"


def effects(folder, what):
    """The (run, process) of each time that it happened."""
    file = folder / "effects"
    lines = [line.split() for line in file.read_text().splitlines()] if file.exists() else []
    return [(run, int(pid)) for name, run, pid in lines if name == what]


def times(folder, what):
    return Counter(run for run, _ in effects(folder, what))


def start(cluster, *options):
    options = "--queue", cluster.queue, "-q", *options
    return cluster.stack.enter_context(
        worker(cluster.folder, TARGET, cluster.server.address, *options, store=cluster.store)
    )


def test_killing_one_of_two_workers_loses_no_run_and_repeats_no_effect(cluster, tmp_path):
    # Neither has room for all the runs, so both are at work when one dies.
    doomed, _ = (start(cluster, "--lease", "8s", "--jobs", "60") for _ in range(2))
    agent, ids = cluster.client(shop.machine, lease=5), [f"order-{n}" for n in range(100)]
    for n, id in enumerate(ids):
        agent.send(id, shop.Order(wait_in="charge" if n % 2 else "pack"), start=True, wait=False)
    until(lambda: len(times(tmp_path, "held")) == 100, 200)
    doomed.kill()
    doomed.wait()
    cut_short = {run for run, pid in effects(tmp_path, "held") if pid == doomed.pid}
    (tmp_path / "go").touch()

    outcomes = {id: agent.resume(id) for id in ids}
    unknown, resumed = cut_short & set(ids[1::2]), cut_short & set(ids[::2])
    assert unknown and resumed
    assert {id for id, outcome in outcomes.items() if outcome.status != "done"} == unknown
    assert {(outcomes[id].state, outcomes[id].event.kind) for id in unknown} == {("operator", "unknown")}
    assert all("Resumed" in [record.type for record in outcomes[id].records] for id in resumed)
    for what in ("reserve", "label", "charge"):
        assert times(tmp_path, what) == Counter(ids), what
    assert times(tmp_path, "receipt") == Counter(set(ids) - unknown)


def test_a_worker_that_wakes_after_its_lease_can_neither_write_nor_call(cluster, tmp_path):
    sleeper, agent = start(cluster, "--lease", "4s"), cluster.client(shop.machine, lease=2)
    agent.send("r", shop.Order(wait_in="stopped charge"), start=True, wait=False)
    until(lambda: effects(tmp_path, "stopping"))
    start(cluster, "--lease", "1s")  # what goes to the sleeper's open polls is soon offered again
    (tmp_path / "stop").touch()
    before = agent.resume("r")
    assert (before.state, before.event.kind) == ("operator", "unknown")

    sleeper.send_signal(signal.SIGCONT)
    assert until(lambda: effects(tmp_path, "left")) == [("r", sleeper.pid)]
    sleeper.terminate()
    assert sleeper.wait(60) == 0
    assert effects(tmp_path, "receipt") == []
    assert agent.get("r").records == before.records
    assert agent.send("r", shop.Confirm()).status == "done"


def test_a_restart_of_the_server_loses_no_work_timer_or_waiting_run(program, tmp_path):
    places = ("pack", "charge", "confirming", "cooling")
    with (
        Server(tmp_path, durable=True) as server,
        worker(tmp_path, TARGET, server.address, "--lease", "3s") as process,
        TemporalAgent(shop.machine, server.address, store=tmp_path / "runs.db", lease=3) as agent,
    ):
        for place in places:
            agent.send(place, shop.Order(wait_in=place), start=True, wait=False)
            until(lambda place=place: agent.get(place).state == place)
        until(lambda: len(effects(tmp_path, "held")) == 2)
        server.kill()
        (tmp_path / "go").touch()
        # Both activities finish with nobody to report to, and their leases run out.
        until(
            lambda: (
                ("charge", process.pid) in effects(tmp_path, "left") and "pack" in times(tmp_path, "label")
            )
        )
        until(lambda: time.time() > agent.get("charge").updated + 3)
        server.start()

        agent.send("confirming", shop.Confirm())
        assert [agent.resume(place).status for place in places] == ["done"] * 4
    for what in ("reserve", "label", "charge", "receipt"):
        assert times(tmp_path, what) == Counter(places), what
