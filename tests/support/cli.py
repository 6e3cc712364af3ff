"""The `stateward` command, run in this process or in a real one."""

import contextlib
import io
import json
import os
import signal
import subprocess
import sys
from dataclasses import dataclass
from unittest import mock

import pytest

from stateward.engine.cli import main

PROGRAM = (sys.executable, "-m", "stateward.engine.cli")
"""For a test whose point is a real process."""


@dataclass
class Result:
    code: int
    data: bytes
    err: str

    @property
    def out(self):
        return self.data.decode()

    @property
    def lines(self):
        """Standard output as JSON Lines."""
        return [json.loads(line) for line in self.out.splitlines()]


def stateward(*words, stdin=""):
    """Run a command line. What it imports from the current folder is forgotten afterwards."""
    out, err = (io.TextIOWrapper(io.BytesIO(), encoding="utf-8", write_through=True) for _ in range(2))
    given = io.TextIOWrapper(
        io.BytesIO(stdin.encode() if isinstance(stdin, str) else stdin), encoding="utf-8"
    )
    path, modules = list(sys.path), set(sys.modules)
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err), mock.patch("sys.stdin", given):
        code = main([str(word) for word in words])
    added, sys.path[:] = tuple(set(sys.path) - set(path)), path
    for name in set(sys.modules) - modules:
        file = getattr(sys.modules[name], "__file__", None) or ""
        if file.startswith(added) and not file.startswith(tuple(filter(None, path))):
            del sys.modules[name]
    result = Result(code, out.buffer.getvalue(), err.buffer.getvalue().decode())
    assert "Traceback (most" not in result.err and "STATEWARD_TRACEBACK" not in result.err, result.err
    return result


@contextlib.contextmanager
def started(*words, **options):
    """A command line in a real process, with pipes. It does not outlive the block."""

    def hear_ctrl_c():
        """A shell's background job inherits an ignored SIGINT."""
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    usual = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE) | {"text": True, "bufsize": 1}
    before = hear_ctrl_c if os.name == "posix" else None
    with subprocess.Popen([*PROGRAM, *words], preexec_fn=before, **usual | options) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """An empty current folder, and no store, webhook or proxy from the environment."""
    monkeypatch.chdir(tmp_path)
    for name in list(os.environ):
        if name.startswith("STATEWARD_") or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    return tmp_path
