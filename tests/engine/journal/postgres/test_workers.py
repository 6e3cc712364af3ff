"""Real processes that share a server, and are killed, paused or left without it."""

import contextlib
import signal
import subprocess
import sys
import time
from collections import Counter

import pytest

from stateward.engine import Agent, Archive, PostgresStore, StoreError
from stateward.engine.journal.store import Query
from tests.support.kills import survive
from tests.support.kit import Go, Ok, eventually, single, until
from tests.support.postgres import Server
from tests.support.processes import Program

pytestmark = [pytest.mark.postgres, pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")]

WORKER = """
    import os, sys, anyio
    from stateward.engine import *
    from stateward.engine.correction import Breaker

    class Ok(Event):
        pass

    def log(run, what):
        with open("effects", "a") as file:
            file.write(f"{run.id} {what}\\n")

    @tool
    async def charge(run: Run) -> None:
        log(run, "charge")
        if int(run.id.split("-")[1]) % 2:
            await gate()

    async def gate():
        while not os.path.exists("open"):
            await anyio.sleep(0.1)

    @state(repeatable=True)
    async def pay(run, event) -> Ok:
        await run.call(charge)
        log(run, "paid")
        await gate()
        return Ok()

    done, person = Final("done"), State("person")
    machine = Machine("shop", pay.on(Ok).to(done), pay.on(Failed).to(person), person.on(Ok).to(done), initial=pay)

    async def serve(url, name, runs, **options):
        async with Agent(machine, store=PostgresStore(url, **options)).serving() as agent:
            async with anyio.create_task_group() as group:
                for n in runs:
                    group.start_soon(lambda n=n: agent.arun(id=f"{name}-{n}"))
            print("finished", flush=True)
            await anyio.to_thread.run_sync(sys.stdin.read)
"""


@pytest.fixture
def effects(tmp_path):
    (tmp_path / "effects").touch()
    return lambda: Counter((tmp_path / "effects").read_text().splitlines())


@pytest.fixture
def worker(tmp_path):
    """Starts a process that serves a store and begins runs. Odd ones stop inside the charge, even ones after it."""
    started = []

    def start(url, name, runs, **options):
        line = f"anyio.run(lambda: serve({url!r}, {name!r}, {runs!r}, **{options!r}))"
        started.append(Program(tmp_path, WORKER).start(line, stdin=subprocess.PIPE))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()


def at_rest(archive):
    until(lambda: not archive.runs(status="running"))
    return {outcome.id: outcome.state for outcome in archive.runs()}


def test_killing_one_of_two_workers_with_100_runs_in_flight_loses_none(
    postgres_url, worker, effects, tmp_path
):
    victim, _ = (
        worker(postgres_url, "a", range(50), lease=600),
        worker(postgres_url, "b", range(50), lease=600),
    )
    until(lambda: effects().total() == 150)
    archive = Archive(postgres_url)
    assert len(archive.runs(status="running")) == 100
    victim.kill()
    (tmp_path / "open").touch()
    # Only a charge that the victim was in the middle of is in doubt. And nobody waited for the ten-minute lease.
    expected = {f"{w}-{n}": "person" if w == "a" and n % 2 else "done" for w in "ab" for n in range(50)}
    assert at_rest(archive) == expected
    assert [effects()[f"{run} charge"] for run in expected] == [1] * 100


def test_kills_at_random_moments_lose_no_event_and_repeat_no_effect(postgres_url, tmp_path):
    # Whether so few kills land inside an activity is chance. In the test above, the kill always does.
    assert survive(tmp_path, 4, 1, postgres_url, 10)["done"] > 0


@pytest.mark.parametrize("taken_over", [True, False])
def test_a_worker_paused_past_its_lease_cannot_write(postgres_url, worker, effects, tmp_path, taken_over):
    store = PostgresStore(postgres_url)
    sleeper = worker(postgres_url, "a", range(2), lease=2)
    until(lambda: effects().total() == 3)
    owner, archive = store.head("a-1").owner, Archive(store)
    sleeper.send_signal(signal.SIGSTOP)
    (tmp_path / "open").touch()
    if taken_over:
        worker(postgres_url, "b", [])
        at_rest(archive)
    until(lambda: not store.alive(owner))
    before = store.heads(Query())
    sleeper.send_signal(signal.SIGCONT)
    assert sleeper.stdout.readline() == "finished\n"
    assert at_rest(archive) == {"a-0": "done", "a-1": "person"}
    assert archive.get("a-1").event.kind == "unknown"
    assert "Resumed" in [record.type for record in archive.get("a-0").records]
    assert (store.heads(Query()) == before) is taken_over
    assert (effects()["a-0 charge"], effects()["a-1 charge"], store.alive(owner)) == (1, 1, False)


@pytest.fixture(scope="module")
def fragile(postgres):
    """A server that may be stopped."""
    with Server() as server:
        yield server


@pytest.mark.parametrize("how", ["SIGINT", "SIGQUIT"], ids=["shutdown", "crash"])
def test_a_restart_of_the_server_that_outlasts_the_lease_loses_nothing(
    fragile, worker, effects, tmp_path, how
):
    url = fragile.new_store()
    workers = [worker(url, name, range(10), lease=2) for name in "ab"]
    until(lambda: effects().total() == 30)
    archive = Archive(url)
    fragile.stop(signal.Signals[how])
    (tmp_path / "open").touch()
    time.sleep(2.1)
    fragile.start()
    assert [process.stdout.readline() for process in workers] == ["finished\n"] * 2
    assert list(at_rest(archive).values()) == ["done"] * 20
    assert list(effects().values()) == [1] * 40


@pytest.mark.anyio
@pytest.mark.parametrize(("by", "anyio_backend"), [("serving", "trio"), ("calling again", "asyncio")])
async def test_an_outage_past_the_timeout_is_an_error_and_the_run_carries_on_after_it(
    fragile, by, anyio_backend
):
    charges = []

    async def work(run, event):
        await run.call(charges.append, "charged")
        tries.append(1)
        if len(tries) == 1:
            fragile.stop()
        return Ok()

    tries, store = [], PostgresStore(fragile.new_store(), timeout=0.2)
    async with Agent(single(work, repeatable=True), store=store) as agent:
        with pytest.raises(StoreError, match="cannot reach the store"):
            await agent.arun(Go(), id="r")
        fragile.start()
        if by == "serving":
            async with agent.serving():
                await eventually(lambda: agent.get("r").status != "running")
        else:
            await agent.arun(Go(), id="r")
        assert (agent.get("r").status, charges) == ("done", ["charged"])


SHARING = """
    import os, anyio
    from stateward.engine import *

    class Ok(Event):
        found: list[str] = []

    @state(dependency="eu")
    async def call(run, event) -> Ok:
        await run.memory.write("notes", run.id, "The EU region was timing out")
        raise Failure("transient", "HTTP 503")

    agent = Agent(Machine("m", call.on(Ok).to(Final("done")), initial=call), store=os.environ["STORE"])
"""


def test_processes_share_breakers_and_memory(postgres_url, tmp_path, monkeypatch):
    monkeypatch.setenv("STORE", postgres_url)
    program = Program(tmp_path, SHARING)
    assert (
        program("print(*(agent.run(id=f'a{n}').event.kind for n in range(3)))").split() == ["transient"] * 3
    )
    second = """
        print(*(agent.run(id=f"b{n}").event.kind for n in range(3)))
        print(*sorted(memo.key for memo in anyio.run(agent.memory.search, "notes", "regions")))
    """
    assert program(second).splitlines() == ["transient transient unavailable", "a0 a1 a2 b0 b1"]


def test_workers_forked_after_the_store_was_opened_leave_its_connections_alone(postgres_url, tmp_path):
    out = Program(tmp_path, "import os, sys; from stateward.engine import PostgresStore")(f"""
        store = PostgresStore({postgres_url!r})
        backend = lambda: store._all('SELECT pg_backend_pid()')
        parents, children = backend(), []
        while len(children) < 3 and (pid := os.fork()):
            children.append(pid)
        for _ in range(20):
            store.update("s", "n", lambda old: str(int(old or 0) + 1))
        assert (backend() == parents) == (len(children) == 3)
        if len(children) == 3:
            print([os.waitpid(pid, 0)[1] for pid in children], store.entries("s"), backend() == parents)
    """)
    assert out == "[0, 0, 0] {'n': '80'} True"


def test_a_forked_child_does_not_keep_a_killed_workers_connections_open(postgres, postgres_url):
    program = """if True:
        import os, sys
        from stateward.engine import PostgresStore
        store = PostgresStore(sys.argv[1], lease=600)
        print(store.acquire_lease(), flush=True)
        if os.fork():
            os._exit(0)
        sys.stdin.read()"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", program, postgres_url], **pipes) as worker:
        owner = worker.stdout.readline().strip()
        with contextlib.closing(PostgresStore(postgres_url)) as store:
            until(lambda: owner and not store.alive(owner), seconds=30)
