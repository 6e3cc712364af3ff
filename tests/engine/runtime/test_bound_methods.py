"""A call's key leaves out a bound method's object, and the manual's two ways to tell such calls apart."""

import pytest

from stateward.engine import Agent, Failure, Retry, Run, recover, tool
from tests.support.kit import Ok, single
from tests.support.time import virtual


class Cloud:
    def __init__(self, region):
        self.region = region

    async def create(self, count: int) -> str:
        return f"{count} in {self.region}"


CLOUDS = {region: Cloud(region) for region in ("eu", "us")}


async def create(run: Run, region: str, count: int) -> str:
    return await run.deps[region].create(count)


@pytest.mark.parametrize(
    ("call", "second"),
    [
        (lambda run, region: run.call(CLOUDS[region].create, 2), "2 in eu"),
        (lambda run, region: run.call(create, region, 2), "2 in us"),
        (lambda run, region: run.call(tool(CLOUDS[region].create, name=f"create_{region}"), 2), "2 in us"),
    ],
    ids=["the object alone is not enough", "an argument", "a name"],
)
@virtual
async def test_a_retry_tells_two_objects_apart_only_by_an_argument_or_a_name(call, second):
    results = []

    async def work(run, event):
        results.append(await call(run, "eu" if run.attempt == 1 else "us"))
        if run.attempt == 1:
            raise Failure("transient", "try the other region")
        return Ok()

    await Agent(single(work, lambda s: recover(s, retry=Retry())), deps=CLOUDS).arun()
    assert results == ["2 in eu", second]
