"""What only a real process shows: signals, pipes and descriptors."""

import json
import os
import signal
import time
from pathlib import Path

import pytest

from tests.engine.cli.orders import PEN, PIANO, SLOW, listed, shown
from tests.support.cli import started, stateward

pytestmark = [
    pytest.mark.usefixtures("shop"),
    pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals"),
]


def until(test, process):
    while not test():
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.01)


@pytest.mark.slow
def test_serve_takes_over_sent_work_and_on_sigterm_finishes_only_the_activity_under_way():
    stateward("run", "shop:app", PIANO, "--id", "piano")
    stateward("send", "piano", "Approve", "--no-wait")
    with started("serve", "shop:app", "--set", "slow_feed=1") as server:
        until(lambda: Path("begun").exists() and shown("piano")["status"] == "done", server)
        server.send_signal(signal.SIGTERM)
        assert "Serving shop" in server.stderr.readline() and "Stopping" in server.stderr.readline()
        Path("go on").touch()
        assert server.wait(60) == 0 and " fed -> thank" in server.stdout.read()
    assert (shown("fed")["status"], shown("fed")["state"]) == ("running", "thank")
    assert stateward("resume", "fed").code == 0 and Path("ledger.txt").read_text() == "piano\nslow\n"


@pytest.mark.slow
def test_ctrl_c_drains_serve_and_a_second_one_ends_it_at_once():
    with started("serve", "shop:app", "--set", "slow_feed=1") as server:
        until(Path("begun").exists, server)
        server.send_signal(signal.SIGINT)
        assert "Serving" in server.stderr.readline() and "Stopping" in server.stderr.readline()
        server.send_signal(signal.SIGINT)
        assert (server.wait(10), server.stderr.read()) == (-signal.SIGINT, "")


def test_a_feed_that_fails_stops_serve():
    Path("mine.py").write_text(
        "from shop import *\nasync def feed(agent):\n    open('gone.mbox')\nbroken = App(machine, feed=feed)"
    )
    result = stateward("serve", "mine:broken")
    assert result.code == 2 and "gone.mbox" in result.err


@pytest.mark.slow
def test_ctrl_c_leaves_a_run_that_resumes_without_repeating_its_effect():
    with started("run", "shop:machine", SLOW, "--id", "o1") as process:
        assert "-> quote" in process.stdout.readline()  # shown while the run still works
        until(Path("begun").exists, process)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130
        assert " ".join(process.stderr.read().split()) == "Interrupted. Carry on with: stateward resume o1"
    Path("go on").touch()
    assert "failed (unknown)" in stateward("resume", "o1").out and not Path("ledger.txt").exists()


@pytest.mark.slow
def test_an_interrupted_batch_prints_what_finished_and_counts_what_never_began():
    with started("run", "shop:machine", SLOW, PEN, SLOW, PEN, "--jobs", "2", "--json") as process:
        until(lambda: Path("begun").exists() and len(listed()) == 3, process)
        process.send_signal(signal.SIGINT)
        out, err = process.communicate(timeout=60)
    assert json.loads(out)["status"] == "done"
    assert err.count("stateward resume") == 2 and "Not started: 1 input" in err


@pytest.mark.slow
def test_a_run_that_is_killed_in_its_first_activity_resumes_by_its_id_alone():
    Path("mine.py").write_text(
        "import os\nfrom shop import *\n@state(repeatable=True)\nasync def first(run, event) -> Shipped:\n"
        "    return Shipped() if Path('mended').exists() else os._exit(9)\n"
        "m = Machine('m', first.on(Shipped).to(done), initial=first)"
    )
    with started("run", "mine:m", "--id", "o1") as process:
        assert process.wait(60) == 9
    Path("mended").touch()
    assert stateward("resume", "o1").code == 0


@pytest.mark.slow
def test_cancel_stops_the_work_of_another_process():
    with started("run", "shop:machine", SLOW, "--id", "o1") as process:
        until(Path("begun").exists, process)
        assert stateward("cancel", "o1").code == 0
        assert process.wait(60) == 1 and "o1: cancelled in ship" in process.stdout.read()


@pytest.mark.slow
def test_json_is_all_that_reaches_standard_output():
    with started("run", "shop:machine", '{"item": "noisy"}', "--json") as process:
        out, err = process.communicate(timeout=60)
    assert json.loads(out)["status"] == "done"
    assert sorted(err.splitlines()) == ["from a program", "from an activity"]


@pytest.mark.slow
@pytest.mark.parametrize("options", [[], ["--json"]])
def test_a_closed_pipe_is_silent_and_stops_no_run(options):
    reading, writing = os.pipe()
    os.close(reading)
    with started("run", "shop:machine", *[PEN] * 6, *options, stdout=writing) as process:
        os.close(writing)
        assert (process.wait(60), process.stderr.read()) == (0, "")
    assert Path("ledger.txt").read_text() == "pen\n" * 6


@pytest.mark.slow
def test_help_imports_nothing_heavy():
    with started("--help", env={**os.environ, "PYTHONPROFILEIMPORTTIME": "1"}) as process:
        out, err = process.communicate(timeout=60)
    imported = {line.rpartition("|")[2].strip() for line in err.splitlines()}
    assert "  demo " in out and "typer" in imported
    assert not imported & {"httpx", "trio", "rich.console", "graphviz", "pygraphviz", "stateward.machines"}
