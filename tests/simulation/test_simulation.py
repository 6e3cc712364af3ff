"""A few hundred seeds of the simulation, and proof that it can fail. tests/benchmarks/simulation.py plays 100,000."""

import functools
import multiprocessing
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pytest

from stateward.engine import MemoryStore, PostgresStore, SQLiteStore
from tests.simulation import scenario
from tests.simulation.broken_stores import (
    ForgetsKeys,
    KeepsMessagesAndForgetsKeys,
    LosesMessages,
    LosesWakeUps,
    ReordersMail,
    Unfenced,
    WakesHeldForks,
)
from tests.support.slow import slow


@pytest.fixture(scope="module")
def play():
    """In a process of its own, since it replaces clocks and threads that other tests' agents may still be using."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        yield lambda *arguments: pool.submit(scenario.play, *arguments).result()


@pytest.mark.parametrize("first", [0, *slow(100, 200)])
def test_the_promises_hold(play, first):
    assert play(range(first, first + 100)) == {}, "see one with: python -m tests.simulation SEED"


@pytest.mark.parametrize("kind", ["ruled assistant", "raffle"])
@pytest.mark.slow
def test_the_rules_hold(play, kind):
    assert play(range(20), MemoryStore, kind) == {}


@pytest.mark.parametrize("kind", ["gossip", "reporters", "foreman"])
@pytest.mark.parametrize("seeds", [range(5), *slow(range(5, 40))], ids=["few", "more"])
def test_no_message_is_lost_doubled_or_reordered(play, kind, seeds):
    assert play(seeds, MemoryStore, kind) == {}


@pytest.mark.parametrize(
    ("store", "complaint"),
    [
        (LosesMessages, "was lost"),
        (KeepsMessagesAndForgetsKeys, "came to a 2 times"),
        (ReordersMail, "in another order"),
    ],
)
@pytest.mark.slow
def test_it_finds_a_store_that_mishandles_messages(play, store, complaint):
    assert any(complaint in str(play([seed], store, "gossip")) for seed in range(50))


def test_each_attempt_is_made_once_and_the_best_is_kept(play):
    assert play(range(10), MemoryStore, "redrafting") == {}


def test_a_recursion_keeps_its_depth(play):
    assert play(range(8), MemoryStore, "recursive") == {}


@pytest.mark.parametrize("kind", ["regions", "counter"])
def test_no_spawned_child_outlives_its_scope_and_no_end_is_lost_or_doubled(play, kind):
    assert play(range(8), MemoryStore, kind) == {}


@pytest.mark.parametrize(
    ("planted", "complaint"),
    [("never leaves", "outlived its scope"), ("keeps ends", " 2 times"), ("loses ends", "lost the end")],
)
@pytest.mark.slow
def test_it_finds_a_fault_planted_in_spawn(planted, complaint):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert complaint in pool.submit(scenario.complaints_with, planted).result()


@pytest.mark.slow
def test_it_finds_two_processes_that_judge_a_call_at_once():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert pool.submit(scenario.first_breach_without_the_lock).result() is not None


def test_the_promises_hold_on_sqlite(play, tmp_path):
    for seed in range(300, 310):
        assert play([seed], functools.partial(SQLiteStore, tmp_path / f"{seed}.db")) == {}


@pytest.mark.postgres
def test_the_promises_hold_on_postgres(play, postgres):
    for seed in range(310, 315):
        assert play([seed], functools.partial(PostgresStore, postgres.new_store())) == {}


@pytest.mark.parametrize("seed", [18, 19], ids=["asyncio", "trio"])
@pytest.mark.slow
def test_a_seed_replays_exactly(seed):
    command, root = [sys.executable, "-m", "tests.simulation", str(seed)], Path(__file__).parents[2]
    first, second = (subprocess.check_output(command, cwd=root) for _ in range(2))
    assert (first, first.count(b"\n") > 20) == (second, True)


@pytest.mark.parametrize(
    ("store", "complaint"),
    [
        (Unfenced, "out of order"),
        (LosesWakeUps, "which has ended"),
        (ForgetsKeys, "is in the journal 2 times"),
        (WakesHeldForks, "is held, and has worked"),
    ],
)
@pytest.mark.slow
def test_it_finds_a_store_that_breaks_its_contract(play, store, complaint):
    assert any(complaint in str(play([seed], store)) for seed in range(200))
