"""A real Temporal server on loopback, and real worker processes."""

import contextlib
import socket
import subprocess
import time

from temporalio import workflow
from temporalio.worker import Replayer

from stateward.engine.loop.loops import PortalCall, background_loop
from stateward.engine.temporal import payloads, wire
from stateward.engine.temporal.worker import workflow_options
from tests.support.cli import PROGRAM
from tests.support.kit import until
from tests.support.loopback import free_port

_PROMPT = (
    "transferProcessorMaxPollRPS=1000",
    "timerProcessorMaxPollRPS=1000",
    'timerProcessorMaxTimeShift="50ms"',
)


class Server:
    """`temporal server start-dev`. With `durable` its data is in a file, so that it can be started again.

    By default it looks for new tasks 20 times a second and holds timers back for a second, which is most of what a
    test waits for. `prompt` lifts both. `settings` is more of its dynamic configuration, each as KEY=VALUE.
    """

    def __init__(self, folder, *, durable=False, prompt=False, settings=()):
        self.folder, self.port = folder, free_port()
        self.address = f"127.0.0.1:{self.port}"
        self.options = ["--db-filename", str(folder / "temporal.db")] if durable else []
        self.options += [f"--dynamic-config-value={setting}" for setting in settings]
        if prompt:
            self.options += [f"--dynamic-config-value=history.{setting}" for setting in _PROMPT]

    def start(self):
        command = f"temporal server start-dev --headless --ip 127.0.0.1 --port {self.port}".split()
        with (self.folder / "temporal.log").open("ab") as log:
            self.process = subprocess.Popen([*command, *self.options], stdout=log, stderr=log)
        until(self._answers)
        return self

    def kill(self):
        self.process.kill()
        self.process.wait()

    def cli(self, *words):
        return subprocess.run(["temporal", *words, "--address", self.address], capture_output=True, text=True)

    def _answers(self):
        assert self.process.poll() is None, (self.folder / "temporal.log").read_text()
        with socket.socket() as probe:
            listens = probe.connect_ex(("127.0.0.1", self.port)) == 0
        return listens and self.cli("operator", "namespace", "describe", "-n", "default").returncode == 0

    __enter__ = start

    def __exit__(self, *exception):
        self.kill()


def ask(agent, work):
    """The result of `await work(client)`, with an agent's own Temporal client."""
    return PortalCall(background_loop("asyncio"), lambda: agent._backend.connection.call(work)).wait()


def replay(agent, *histories, **changes):
    """Put histories through Temporal's replayer, with an agent's machine and store. It needs no server."""

    async def each():
        for history in histories:
            yield history

    async def work():
        options = workflow_options(agent._services, 30) | changes
        await Replayer(data_converter=payloads.converter(agent._store), **options).replay_workflows(each())

    PortalCall(background_loop("asyncio"), work).wait()


@workflow.defn(name=wire.WORKFLOW)
class Impostor:
    """A workflow that no real history fits, to show that a replay can fail."""

    @workflow.run
    async def run(self, start):
        await workflow.sleep(1)


@contextlib.contextmanager
def worker(folder, target, address, *options, store="runs.db"):
    """`stateward worker` in a process of its own, once it says that it is serving."""
    log = folder / f"worker-{time.time_ns()}.log"
    command = [*PROGRAM, "worker", target, "--temporal", address, "--store", str(store), *options]
    with log.open("w") as out, subprocess.Popen(command, cwd=folder, stdout=out, stderr=out) as process:
        try:
            until(lambda: "Serving" in log.read_text() or process.poll() is not None)
            assert process.poll() is None, log.read_text()
            process.log = log
            yield process
        finally:
            process.kill()
