"""An agent that was used before `os.fork` works on both sides of it."""

import subprocess
import sys
from pathlib import Path

import pytest

PROGRAM = """
import asyncio, os, sys, threading, traceback, warnings
import anyio
from stateward.engine import Agent, Archive
from tests.support.kit import Go, Ok, single

warnings.simplefilter("ignore", DeprecationWarning)  # Python's own, about forking with threads
store, how = sys.argv[1] or None, sys.argv[2]
started, release, heard = threading.Event(), threading.Event(), []

def work(run, go):
    if go.n:
        started.set()
        release.wait(60)
    return Ok()

agent = Agent(single(work, dependency="bank"), store=store)
agent.subscribe(Ok, lambda event, record: heard.append(record.run))

def fork():
    if pid := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    assert agent.run(Go(), id="child").status == "done" and "child" in heard
    agent.close()
    if how == "blocking":
        sys.exit()  # with its exit handlers, which must leave the parent's lease alone
    os._exit(0)

def check():
    if store:
        assert agent.get("child").status == "done"
        assert Archive(store)._store.alive(agent.get("slow")._head.owner)
    release.set()

async def main():
    await agent.arun(Go(), id="before")
    await agent.asend("slow", Go(n=1), start=True, wait=False)
    await anyio.to_thread.run_sync(started.wait)
    assert fork() == 0
    check()
    assert (await agent.aresume("slow")).status == "done"

if how == "blocking":
    agent.run(Go(), id="before")
    agent.send("slow", Go(n=1), start=True, wait=False)
    started.wait()
    assert fork() == 0
    check()
    assert agent.resume("slow").status == "done"
else:
    anyio.run(main, backend=how)
"""


def run(store, how):
    command = [sys.executable, "-c", PROGRAM, str(store), how]
    ended = subprocess.run(
        command, cwd=Path(__file__).parents[3], capture_output=True, text=True, timeout=100
    )
    assert (ended.returncode, ended.stderr) == (0, "")


@pytest.mark.slow
def test_the_child_has_runs_of_its_own_and_leaves_the_parents_work_alone(location):
    run(location if isinstance(location, str | Path) else "", "blocking")


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
@pytest.mark.slow
def test_the_fork_may_be_made_inside_an_event_loop(tmp_path, backend):
    run(tmp_path / "runs.db", backend)
