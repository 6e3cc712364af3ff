"""The suite's own parts: the split into quick and slow tests, and forked processes."""

import os
import re
from pathlib import Path

from tests.support.processes import ForkedProgram, run_forked
from tests.support.slow import QUICK_ALL_THE_SAME

ROOT = Path(__file__).parent.parent


def test_ci_runs_exactly_the_tests_that_the_readmes_command_leaves_out():
    quick, slow = (
        re.findall(r"uv run pytest (-.*)", (ROOT / name).read_text(encoding="utf-8"))
        for name in ("README.md", ".ci/run")
    )
    assert len(quick) == 1 and quick != slow == [quick[0].replace('-m "not slow"', "-m slow")]


def test_the_files_that_stay_quick_exist():
    assert [name for name in QUICK_ALL_THE_SAME if not (ROOT / name).is_file()] == []


def test_a_forked_process_has_the_tests_folder_and_environment_and_ends_as_any_other(tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text("import atexit, os; atexit.register(print, os.environ['WORD'])")
    for word in ("one", "two", "three"):  # the third finds a server that has started already
        monkeypatch.setenv("WORD", word)
        ended = run_forked("import mine; 1 / 0", tmp_path)
        assert (ended.returncode, ended.stdout, "ZeroDivisionError" in ended.stderr) == (1, f"{word}\n", True)


def test_a_forked_process_imports_stateward_itself_and_hashes_unlike_the_one_before(tmp_path):
    program = ForkedProgram(tmp_path, "import sys; assert 'stateward' not in sys.modules")
    first, second = (program("print(hash('a'))") for _ in range(2))
    assert first != second or "PYTHONHASHSEED" in os.environ
