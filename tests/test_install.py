"""Installed as a user would, outside the checkout, the demo runs."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]

pytestmark = [
    pytest.mark.install,
    pytest.mark.timeout(600),
    pytest.mark.skipif(os.environ.get("STATEWARD_INSTALL") != "1", reason="runs when STATEWARD_INSTALL=1"),
]


def run(*words, folder, environment=None):
    done = subprocess.run(list(map(str, words)), cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def wheel(uv, folder):
    run(uv, "build", "--out-dir", folder / "dist", ROOT, folder=folder)  # by way of the sdist
    return next((folder / "dist").glob("*.whl"))


def git_url(uv, folder):
    if not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    # A clone, since an installer cannot fetch from every kind of checkout that CI makes.
    run("git", "clone", "--quiet", ROOT, folder / "clone", folder=folder)
    return f"stateward @ git+{(folder / 'clone').as_uri()}"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_the_demo_runs_from_a_plain_install(source, tmp_path):
    uv = os.environ.get("UV") or shutil.which("uv")
    assert uv, "this test builds and installs with uv, which is not on the PATH"
    run(uv, "venv", "--python", sys.executable, "env", folder=tmp_path)
    run(uv, "pip", "install", "--python", "env", source(uv, tmp_path), folder=tmp_path)

    # With nothing else on the PATH there is no Graphviz program either.
    programs = tmp_path / "env" / ("Scripts" if os.name == "nt" else "bin")
    kept = {name: value for name, value in os.environ.items() if name in ("SYSTEMROOT", "TMPDIR", "TEMP")}
    home = {"folder": tmp_path, "environment": {**kept, "PATH": str(programs), "HOME": str(tmp_path)}}
    where = run(programs / "python", "-c", "import stateward.engine as e; print(e.__file__)", **home)
    assert Path(where.strip()).resolve().is_relative_to((tmp_path / "env").resolve())

    assert "serve" in run(programs / "stateward", "--help", **home)
    assert "marked degraded" in run(programs / "stateward", "demo", "--out", "out", **home)
    assert "other_region" in (tmp_path / "out/outage/region-down.svg").read_text(encoding="utf-8")
    assert list((tmp_path / "out/inbox/outbox").glob("*.eml"))
