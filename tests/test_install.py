"""Installed as a user would, outside the checkout, it works: plainly, and with the lowest versions allowed."""

import json
import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from stateward.engine.cli import _COMMANDS

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
USE_EXTRAS = ROOT / "tests/support/use_extras.py"

pytestmark = [
    pytest.mark.install,
    pytest.mark.timeout(600),
    pytest.mark.skipif(os.environ.get("STATEWARD_INSTALL") != "1", reason="runs when STATEWARD_INSTALL=1"),
]


def run(*words, folder, environment=None):
    done = subprocess.run(list(map(str, words)), cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def uv_program():
    uv = os.environ.get("UV") or shutil.which("uv")
    assert uv, "this test builds and installs with uv, which is not on the PATH"
    return uv


def wheel(folder):
    run(uv_program(), "build", "--out-dir", folder / "dist", ROOT, folder=folder)  # by way of the sdist
    return next((folder / "dist").glob("*.whl"))


def git_url(folder):
    if not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    # A clone, since an installer cannot fetch from every kind of checkout that CI makes.
    run("git", "clone", "--quiet", ROOT, folder / "clone", folder=folder)
    return f"stateward @ git+{(folder / 'clone').as_uri()}"


def install(folder, *arguments):
    """Make an environment, and return a function that runs one of its programs."""
    run(uv_program(), "venv", "--python", sys.executable, "env", folder=folder)
    run(uv_program(), "pip", "install", "--python", "env", *arguments, folder=folder)

    # With nothing else on the PATH there is no Graphviz program either.
    programs = folder / "env" / ("Scripts" if os.name == "nt" else "bin")
    kept = {name: value for name, value in os.environ.items() if name in ("SYSTEMROOT", "TMPDIR", "TEMP")}
    environment = {**kept, "PATH": str(programs), "HOME": str(folder)}

    def installed(program, *words):
        return run(programs / program, *words, folder=folder, environment=environment)

    where = installed("python", "-c", "import stateward.engine as e; print(e.__file__)")
    assert Path(where.strip()).resolve().is_relative_to((folder / "env").resolve())
    return installed


def assert_the_demo_runs(installed, folder):
    assert "serve" in installed("stateward", "--help")
    assert "marked degraded" in installed("stateward", "demo", "--out", "out")
    assert "other_region" in (folder / "out/outage/region-down.svg").read_text(encoding="utf-8")
    assert list((folder / "out/inbox/outbox").glob("*.eml"))


@pytest.mark.parametrize("source", [wheel, git_url])
def test_the_demo_runs_from_a_plain_install(source, tmp_path):
    assert_the_demo_runs(install(tmp_path, source(tmp_path)), tmp_path)


def test_in_a_plain_install_each_extras_feature_names_its_extra(tmp_path):
    installed = install(tmp_path, wheel(tmp_path))
    said = json.loads(installed("python", USE_EXTRAS))
    assert said.keys() == PROJECT["optional-dependencies"].keys()
    for extra, message in said.items():
        assert f"stateward[{extra}]" in message, message


@pytest.mark.slow
def test_it_works_with_the_lowest_versions_that_it_allows(tmp_path):
    extras = [each for extra in PROJECT["optional-dependencies"].values() for each in extra]
    # Only what is named on the command line counts as direct.
    lowest = ["--resolution", "lowest-direct", *PROJECT["dependencies"], *extras]
    installed = install(tmp_path, wheel(tmp_path), *lowest)
    for command in _COMMANDS:
        text = installed("stateward", command, "--help")
        assert f"stateward {command}" in text and "\\[" not in text, text  # an older typer escapes brackets
    assert_the_demo_runs(installed, tmp_path)
    said = json.loads(installed("python", USE_EXTRAS))
    assert said == dict.fromkeys(PROJECT["optional-dependencies"], "")
