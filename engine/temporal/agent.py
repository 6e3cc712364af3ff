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
    """Use it in endpoint of `Agent` to spread runs over many hosts. It takes the same options and calls.

    Its calls start and steer workflows on the Temporal server at `address`. The work is done by whichever
    processes are inside `serving()`, or run `stateward worker`. All of them need the same `store`.

    `queue` names the task queue, by default after the machine. A worker that is silent for `lease` counts as
    lost. TLS and API keys come from Temporal's own environment variables and configuration file.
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
