"""Running a program of the test's own in a real process."""

import atexit
import collections
import json
import os
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

_servers = collections.deque()
"""The idle fork servers. Two take turns, so that a process has another hash seed than the one before it."""


class Program:
    """Python source in a temporary folder. Each call runs it, then `then`, in a new process."""

    def __init__(self, folder, source):
        self.folder = folder
        self.source = textwrap.dedent(source)

    def start(self, then, **options):
        command = [sys.executable, "-c", f"{self.source}\n{textwrap.dedent(then)}"]
        return subprocess.Popen(
            command, cwd=self.folder, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options
        )

    def __call__(self, then, exits=0, **options):
        with self.start(then, **options) as process:
            out, errors = process.communicate(timeout=100)
        assert process.returncode == exits, errors
        return out.strip()


class ForkedProgram(Program):
    """A `Program` whose calls start sooner. It is no use for a test of what is imported, or of `PYTHON*` variables."""

    def __call__(self, then, exits=0):
        ended = run_forked(f"{self.source}\n{textwrap.dedent(then)}", self.folder)
        assert ended.returncode == exits, ended.stderr
        return ended.stdout.strip()


def run_forked(source, folder):
    """`python -c source` in that folder, to its end. The process starts with the usual libraries imported."""
    if sys.platform != "linux":
        return subprocess.run([sys.executable, "-c", source], cwd=folder, capture_output=True, text=True)
    server = _servers.popleft() if len(_servers) > 1 else _start_server()
    with tempfile.NamedTemporaryFile("r") as out, tempfile.NamedTemporaryFile("r") as errors:
        request = {"source": source, "folder": str(folder), "environment": dict(os.environ)}
        print(
            json.dumps(request | {"stdout": out.name, "stderr": errors.name}), file=server.stdin, flush=True
        )
        code = int(server.stdout.readline())
        _servers.append(server)
        return subprocess.CompletedProcess(source, code, out.read(), errors.read())


def _start_server():
    command = [sys.executable, "-P", Path(__file__).with_name("fork_server.py")]
    server = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    atexit.register(server.kill)
    return server
