"""What the manual says of subprocesses: the kinds of their errors, and how to verify one that outlives a crash."""

import subprocess
import sys
import time

import pytest

from stateward.engine import Agent, Machine, state
from tests.support.cli import stateward
from tests.support.kit import Ok, done
from tests.support.processes import Program
from tests.test_docs import ROOT, blocks


@pytest.mark.parametrize(
    ("error", "kind", "code"),
    [
        (subprocess.CalledProcessError(1, ["git", "push"], "hunter2", "hunter2"), "bug", None),
        (FileNotFoundError(2, "No such file or directory", "git"), "bug", None),
        (subprocess.TimeoutExpired(["git", "push"], 5, "hunter2", "hunter2"), "unknown", "timeout"),
    ],
)
def test_a_failed_command_is_not_taken_to_have_done_nothing_and_its_output_is_not_stored(error, kind, code):
    @state
    async def push(run, event) -> Ok:
        raise error

    failure = Agent(Machine("m", push.on(Ok).to(done), initial=push)).run().event
    assert (failure.kind, failure.code, "git" in failure.message) == (kind, code, True)
    assert "hunter2" not in failure.model_dump_json()


# The first commit waits in its hook until it is let go, and any later one does not.
HOOK = """#!/bin/sh
mkdir ../began 2>/dev/null || exit 0
for i in $(seq 600); do [ -e ../go ] && break; sleep 0.1; done
"""
AGENT = """
from stateward.engine import Agent, UserQueryReceived
from stateward.engine.testing import ScriptedModel, tool_call
agent = Agent({machine}, deps=Path("repo").resolve(), store="runs.db")
"""


def release():
    (recipe,) = (block for block in blocks(ROOT / "docs/guides/self-correction.md") if "pass_fds" in block)
    return recipe + AGENT.format(machine="release"), "agent.run(id='r')"


def coder():
    edit = "tool_call(write_file, path='test_it.py', text='def test_it(): pass')"
    source = "".join(blocks(ROOT / "docs/examples/coder.md")[:-1])
    start = "agent.run(UserQueryReceived(content='Test it'), id='r'); agent.send('r', Approve())"
    return source + AGENT.format(machine=f"coder(ScriptedModel({edit}, 'Done.'))"), start


def wait_until(is_so):
    deadline = time.monotonic() + 60
    while not is_so():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="the recipe needs flock")
@pytest.mark.parametrize(("sample", "inherits"), [(release, True), (coder, True), (release, False)])
def test_a_commit_that_outlives_kill_9_is_made_once_if_it_inherits_the_lock(tmp_path, sample, inherits):
    def git(*args):
        return subprocess.check_output(["git", "-C", tmp_path / "repo", *args], text=True)

    (tmp_path / "repo").mkdir()
    git("init", "-q")
    git("config", "user.name", "Coder")
    git("config", "user.email", "coder@example.com")
    git("commit", "--allow-empty", "-m", "Begin")
    (hook := tmp_path / "repo/.git/hooks/pre-commit").write_text(HOOK)
    hook.chmod(0o755)
    source, start = sample()
    program = Program(tmp_path, source if inherits else source.replace("[lock.fileno()]", "[]"))

    with program.start(start) as first:
        wait_until(lambda: (tmp_path / "began").exists() or first.poll() is not None)
        assert first.poll() is None, first.stderr.read()
        first.kill()
    with program.start("print(*agent.resume('r').path)") as second:
        wait_until(lambda: "commit.verify" in stateward("show", "r", "--store", tmp_path / "runs.db").out)
        if inherits:
            with pytest.raises(subprocess.TimeoutExpired):
                second.wait(1)
        else:
            second.wait(60)
        (tmp_path / "go").touch()
        path = second.communicate(timeout=60)[0].split()
    if inherits:
        assert (path[-3:-1], path.count("commit"), git("log").count("Key: ")) == (
            ["commit", "commit.verify"],
            1,
            1,
        )
    else:  # the work was done again while the first commit was under way
        assert path.count("commit") == 2
