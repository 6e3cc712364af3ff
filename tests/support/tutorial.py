"""Follows docs/tutorial.md as a reader does: edits desk.py, types the commands, and uses the console."""

import contextlib
import os
import re
import shlex
import signal
import subprocess
import sysconfig

from tests.diagrams.browser import browser_page
from tests.support.cli import stateward
from tests.test_docs import ROOT

PAGE = ROOT / "docs" / "tutorial.md"
MARKER = "# ---- MODELS AND TABLE ----"
"""Each Python block replaces desk.py from this line on."""


def steps():
    """The language and text of each block, after those that install the package."""
    numbered = PAGE.read_text(encoding="utf-8").partition("\n## 1. ")[2]
    return re.findall(r"^```(\w+)\n(.*?)^```$", numbered, re.MULTILINE | re.DOTALL)


def terminal(folder):
    """Options for a subprocess: in that folder, with this environment's programs and none of its settings."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("STATEWARD_")}
    environment["PATH"] = sysconfig.get_path("scripts") + os.pathsep + environment["PATH"]
    return {"cwd": folder, "env": environment, "encoding": "utf-8"}


def follow(folder):
    """Do every step before the console. Returns what was printed, and each picture by its path and theme."""
    program, printed, pictures = folder / "desk.py", "", {}
    program.touch()
    for language, text in steps():
        source = program.read_text(encoding="utf-8")
        if language == "python":
            assert MARKER in source or not source, "the reader is told to look for the marker"
            program.write_text(source.partition(MARKER)[0] + text, encoding="utf-8")
        elif language == "diff":
            old, new = (line[1:] for line in text.splitlines())
            assert source.count(old) == 1
            program.write_text(source.replace(old, new), encoding="utf-8")
        elif language == "sh" and not text.startswith("stateward serve"):
            for command in text.splitlines():
                ended = subprocess.run(command, shell=True, capture_output=True, **terminal(folder))
                assert re.fullmatch(r"(Wrote \S+\n)?", ended.stderr), ended.stderr
                printed += ended.stdout + ended.stderr
                if command.startswith("stateward draw"):
                    _, *words, _, name = shlex.split(command)
                    dark = stateward(
                        *words, "-f", "svg", "--theme", "dark", "--store", folder / "stateward.db"
                    )
                    light = (folder / name).read_text(encoding="utf-8")
                    pictures[f"tutorial/{name}"] = {"light": light, "dark": dark.out}
    return printed, pictures


@contextlib.contextmanager
def console(folder):
    """The page's `stateward serve`, and the address that it prints."""
    [command] = [text for _, text in steps() if text.startswith("stateward serve")]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(shlex.split(command), **pipes, **terminal(folder)) as server:
        try:
            yield (
                server,
                next(found[0] for line in server.stdout if (found := re.search(r"http://\S+", line))),
            )
        finally:
            server.kill()


def use_console(folder):
    """Do the last step. Returns each screenshot by its path, and the text that is on them."""
    screenshots, text = {}, ""
    with browser_page(scale=1.5) as page, console(folder) as (server, address):

        def look(name):
            nonlocal text
            page.mouse.move(0, 0)
            screenshots[f"tutorial/{name}"] = page.screenshot()
            text += page.locator(".console").inner_text() + "\n"

        page.set_viewport_size({"width": 1280, "height": 720})
        page.goto(address)
        page.get_by_role("link", name="reviewed").wait_for()
        page.get_by_role("button", name="review: 1 run").wait_for()
        look("console-runs.png")
        page.get_by_role("link", name="Inbox").click()
        page.locator(".entry").click()
        approve = page.get_by_role("button", name="Approve", exact=True)
        approve.click(trial=True)  # waits until the button is enabled
        look("console-inbox.png")
        approve.click()
        approve.wait_for(state="hidden")
        server.send_signal(signal.SIGTERM)
        assert "BANK: paid 40 euros for order 7" in server.communicate()[0]
    return screenshots, text
