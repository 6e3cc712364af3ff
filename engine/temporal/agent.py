"""`TemporalAgent`: an agent whose runs are Temporal's workflows."""

import importlib.util
import json
from typing import Any

from stateward.engine.core.durations import Duration, in_seconds
from stateward.engine.core.errors import StatewardError, StoreError
from stateward.engine.core.machine import Machine
from stateward.engine.journal import Location
from stateward.engine.runtime.agent import Agent

LEASE = 30.0


class TemporalAgent(Agent):
    """An `Agent` whose runs are Temporal workflows, so that they spread over many hosts.

    It needs the `temporal` extra, and has the same methods as `Agent`. Those only start and steer workflows. The
    work is done by the processes that are inside `serving()` or run `stateward worker`.

    It connects at its first call. TLS and API keys come from Temporal's own environment variables and configuration
    file. The store remembers the namespace and the queue that a machine last used at an address, and they become
    the defaults.

    Args:
        machine: The machine to run.
        address: The Temporal server, as `"HOST:PORT"`.
        store: A PostgreSQL URL, the path of a SQLite file or a store. Every worker and client needs the same one.
        namespace: Temporal's namespace. At first it is `$TEMPORAL_NAMESPACE`, or else `default`. Give each store
            its own, since run ids are workflow ids.
        queue: The task queue. At first it is `stateward.` and the machine's name.
        lease: How long a worker may be silent before its work counts as lost.
        **options: The other options of `Agent`, such as `deps`, `hooks` and `limits`.

    Raises:
        StatewardError: The `temporal` extra is not installed.
        StoreError: The store is in memory, or cannot be opened.
        ValueError: `address` is empty, or `lease` is less than a second.

    Usage:
        ::

            import anyio

            from stateward.engine import UserQueryReceived
            from stateward.engine.temporal import TemporalAgent
            from stateward.machines import assistant

            agent = TemporalAgent(assistant("ollama:qwen3:8b"), "localhost:7233", store="postgresql://db/runs")

            async def work():  # in each worker
                async with agent.serving():
                    await anyio.sleep_forever()

            def ask(query):  # anywhere else
                return agent.run(UserQueryReceived(content=query)).event.content
    """

    def __init__(
        self,
        machine: Machine,
        address: str,
        *,
        store: Location,
        namespace: str | None = None,
        queue: str | None = None,
        lease: Duration = LEASE,
        **options: Any,
    ) -> None:
        super().__init__(machine, store=store, **options)
        attach(self, address, namespace=namespace, queue=queue, lease=lease)


def attach(
    agent: Agent,
    address: str | None,
    *,
    namespace: str | None = None,
    queue: str | None = None,
    lease: Duration = LEASE,
) -> None:
    """Make Temporal an agent's backend. With no address, use the endpoint that the store has for its machine."""
    if importlib.util.find_spec("temporalio") is None:
        raise StatewardError(
            'Temporal needs a package that is not installed: pip install "stateward[temporal]"'
        )
    from stateward.engine.temporal.backend import ENDPOINTS, TemporalBackend
    from stateward.engine.temporal.connection import Endpoint

    services, name, seconds = agent._services, agent.machine.name, in_seconds(lease, "lease")
    if services.store.in_memory:
        raise StoreError(
            "workers cannot share a store in memory. Pass store=, with a PostgreSQL URL or a file."
        )
    if seconds < 1:
        raise ValueError(f"lease={lease!r} must be a second or more.")
    last = json.loads(services.store.entries(ENDPOINTS, name).get(name, "{}"))
    address = last.get("address") if address is None else address
    if not isinstance(address, str) or not address.strip():
        raise ValueError(
            f'{address!r} is not the address of a Temporal server. Write it as "localhost:7233".'
        )
    last = last if last.get("address") == address else {}
    endpoint = Endpoint(
        address, namespace or last.get("namespace"), queue or last.get("queue") or f"stateward.{name}"
    )
    agent._use_backend(TemporalBackend(services, agent._local, endpoint, seconds))
