"""Running a program of the test's own in a real process."""

import subprocess
import sys
import textwrap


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
