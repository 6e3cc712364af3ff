"""A machine that leans on one dependency, whose every call does as its event says."""

import anyio

from stateward.engine import Event, Failure, Machine, state
from tests.support.kit import done


class Job(Event):
    fail: str | None = None
    seconds: float = 0


class Served(Event):
    by: str = ""


def leaning(*more, dependency="eu", **options):
    @state(dependency=dependency, **options)
    async def work(run, job: Job) -> Served:
        await anyio.sleep(job.seconds)
        if job.fail:
            raise Failure(job.fail, "HTTP 500")
        return Served()

    return Machine("leaning", work.on(Served).to(done), *(make(work) for make in more), initial=work)


BAD, GOOD = Job(fail="transient"), Job()


def noted(outcome, event):
    """The data of each such event in a run's records."""
    return [record.data for record in outcome.records if record.type == event.__tag__]
