"""The servers in each region. They are remembered, because a region that is down still costs money."""

from collections.abc import Iterable

from stateward.engine import Run, tool
from stateward.engine.correction import observe
from stateward.machines.provisioning.cloud import Cloud
from stateward.machines.provisioning.events import Server

_NAMESPACE = "provisioner"


@tool(repeatable=True)
async def list_servers(run: Run[Cloud], region: str) -> tuple[Server, ...]:
    return await run.deps.servers(region)


async def fetch(run: Run[Cloud], region: str) -> tuple[Server, ...] | None:
    """None if the region is paused or does not answer.

    This bypasses the breaker, since a successful listing does not prove that the region can create a server.
    """
    if ((await observe(run, region)).next_probe or 0) > run.log.now:
        return None
    try:
        servers = await run.call(list_servers, region)
    except Exception:  # the journal has the failure
        return None
    await remember(run, region, servers)
    return servers


async def remember(run: Run[Cloud], region: str, servers: Iterable[Server]) -> None:
    await run.memory.write(_NAMESPACE, region, [server.model_dump() for server in servers])


async def remembered(run: Run[Cloud], region: str) -> tuple[Server, ...]:
    known = await run.memory.read(_NAMESPACE, region)
    return tuple(map(Server.model_validate, known)) if isinstance(known, list) else ()
