"""Each protocol's official client in a Node.js process, and an agent for them to talk to."""

import json
import os
import shutil
import subprocess
from pathlib import Path
from types import SimpleNamespace

import anyio

from stateward.engine import Agent, Chunk, Failure, Question, Retry, tool
from stateward.machines import assistant
from tests.support.desk import Obedient, who_approves
from tests.support.web import headers

FOLDER = os.environ.get("STATEWARD_CHAT_CLIENTS")
IS_INSTALLED = bool(FOLDER and shutil.which("node"))
DRIVERS = Path(__file__).parents[1] / "engine" / "web" / "clients"
PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="


class Stuttering(Obedient):
    """Asked to "stutter", it starts wrongly, and fails once the file "go" exists. It notes each query in "asked"."""

    async def complete(self, request, on_chunk=None):
        last = request.messages[-1]
        with (self.folder / "asked").open("a") as asked:
            print(json.dumps([last.content, len(last.images)]), file=asked)
        if last.content == "stutter" and not self.has_failed:
            self.has_failed = True
            on_chunk(Chunk(text="Wrong start"))
            while not (self.folder / "go").exists():
                await anyio.sleep(0.02)
            raise Failure("transient", "the connection broke")
        return await super().complete(request, on_chunk)


def counter(folder):
    """Like `desk`, but a refund of 13 loses its reply, and so is handed over."""
    folder = Path(folder)

    @tool(approval=who_approves)
    def refund(amount: int) -> str:
        """Pay back."""
        if amount == 13:
            raise Failure("unknown", "the bank says swordfish")
        with (folder / "paid").open("a") as paid:
            print(amount, file=paid)
        return f"Refunded {amount}."

    def ask() -> Question[int]:
        """Ask which order."""
        return Question(text="Which order?", choices=[7, 9])

    machine = assistant(Stuttering(folder), tools=[refund, ask], retry=Retry(wait=0.01))
    return Agent(machine, store=folder / "runs.db")


def asked(folder):
    return [json.loads(line) for line in (folder / "asked").read_text().splitlines()]


class FrontEnd:
    """Each method is a command of the driver, and returns what the page then shows. With `until`, it returns as soon as
    that text is shown, and `wait()` sees the command to its end.
    """

    def __init__(self, name):
        self.name = name
        protocol, _, version = name.partition("-")
        self._process = subprocess.Popen(
            ["node", DRIVERS / f"{protocol}.cjs", version],
            env=os.environ | {"NODE_PATH": f"{FOLDER}/node_modules"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def visit(self, url, id="chat", user="ana", **options):
        """A fresh page, which knows nothing but the chat's id."""
        return self.open(url=url, id=id, headers=headers(user), **options)

    def __getattr__(self, command):
        def send(**options):
            print(json.dumps({"command": command, **options}), file=self._process.stdin, flush=True)
            page = SimpleNamespace(**json.loads(self._process.stdout.readline()))
            assert page.warnings == []
            return page

        return send

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._process.kill()
        self._process.communicate()
