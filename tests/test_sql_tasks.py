"""The tasks and the arithmetic of the benchmark of `refine`, with no real model."""

import pytest

from stateward.engine.testing import ScriptedModel
from tests.benchmarks import refining
from tests.benchmarks.refining import BLIND, ONE_TRY, REFINE, UNSTOPPED, Attempt
from tests.support.sql_tasks import PILOT, SCORED, TASKS, fault, is_solved, rows


def test_there_are_enough_tasks_and_the_pilot_shares_none():
    assert len(SCORED) >= 40
    assert len(TASKS) == len({task.reference for task in TASKS.values()}) == len(PILOT) + len(SCORED)


def test_each_reference_passes_and_each_near_miss_fails_without_being_shown_it():
    for task in TASKS.values():
        assert is_solved(task, task.reference), task.name
        feedback = fault(task, task.near_miss)
        assert feedback.startswith("The query returns") and "SELECT" not in feedback, task.name


def test_copying_the_expected_rows_passes_the_check_and_solves_nothing():
    for task in TASKS.values():
        copied = "VALUES " + ", ".join(
            f"({', '.join(map(repr, row))})" for row in rows(task.reference, "example")
        )
        assert not fault(task, copied) and not is_solved(task, copied), task.name


@pytest.mark.parametrize(
    ("sql", "error"),
    [
        ("SELECT cost FROM products", "no such column: cost"),
        ("DROP TABLE orders", "not authorized"),
        ("WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i FROM n) SELECT count(*) FROM n", "interrupted"),
    ],
)
def test_a_query_that_is_wrong_writes_or_never_ends_gets_the_databases_error(sql, error):
    assert fault(SCORED[0], sql) == f"SQLite error: {error}"


def test_the_arms_share_their_first_attempt_and_a_second_call_asks_nothing(tmp_path):
    task, store = SCORED[0], tmp_path / "runs.db"
    wrong, right = task.near_miss, task.reference
    model = ScriptedModel(wrong, wrong, "SELECT 1", wrong, right)

    results = refining.play(model, [task], store)

    assert {arm: [attempt.sql for attempt in results[arm][task.name]] for arm in results} == {
        ONE_TRY: [wrong],
        BLIND: [wrong, wrong, "SELECT 1"],
        REFINE: [wrong, wrong],
        UNSTOPPED: [wrong, wrong, right],
    }
    assert [arm for arm in results if refining.solved(results[arm])] == [UNSTOPPED]
    first, *blind, told, told_again = model.requests
    assert [request.messages for request in blind] == [first.messages] * 2
    assert fault(task, wrong) in told.messages[-1].content
    assert [request.settings for request in blind] == [told.settings, told_again.settings]
    assert refining.play(ScriptedModel(), [task], store) == results


def test_a_budget_pays_for_every_first_attempt_before_any_second():
    miss, hit = Attempt("", False, False, 8, 2), Attempt("", True, True, 8, 2)
    arm = {"slow": [miss, miss, hit], "quick": [hit]}
    assert refining.within(arm, 29) == {"slow": [miss], "quick": [hit]}
    assert refining.solved(refining.within(arm, 39)) == {"quick"}
    assert refining.within(arm, 40) == arm


def test_the_sign_test_gives_the_binomial_tails():
    assert [refining.sign_test(*split) for split in ((0, 0), (3, 3), (6, 0), (1, 4))] == [
        1,
        1,
        2 / 64,
        12 / 32,
    ]
