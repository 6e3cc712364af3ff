"""A simulated machine that refines its work, and what must be true of its journal."""

import json

import anyio

from stateward.engine import Event, Machine, Retry, State, recover, state
from stateward.engine.correction import Verdict, refine
from tests.simulation.parts import No, Remark, Yes, done

SCORES = (1, 3, 2)
"""Of the attempts of each round. Only the last attempt of a round after the first can pass."""


class Drafted(Event, tag="SimulatedDrafted"):
    attempt: int


def redrafting(effect):
    ask, reminded = State("ask"), State("reminded")

    @state
    async def draft(run, event) -> Drafted:
        last = Verdict.pending(run)
        attempt = last.attempt + 1 if last else 1
        await effect(run, f"attempt {attempt} of round {run.log.count(Yes)}")
        return Drafted(attempt=attempt)

    async def mark(run, drafted: Drafted):
        await anyio.sleep(run.deps().simulation.latency())
        return Verdict(ok=drafted.attempt == 3 and run.log.count(Yes) > 1, score=SCORES[drafted.attempt - 1])

    return Machine(
        "redrafting",
        refine(draft, check=mark, passed=done, degraded=reminded, escalate=ask),
        recover(draft, retry=Retry(attempts=2, wait=0.01)),
        [(each.on(Yes).to(draft), each.on(No).stay(), each.on(Remark).stay()) for each in (ask, reminded)],
        initial=ask,
    )


def breaches(runs):
    """Each attempt has one verdict, and the check hands on the one that passed or else the best."""
    for head, records in runs.values():
        checked = 0
        for record in records:
            data = json.loads(record.payload)
            if record.target == "draft" and record.type == "SimulatedYes":
                checked = 0
            elif record.type == "Verdict" and data["attempt"] != (checked := checked + 1):
                yield f"verdict {checked} of {head.id} is for attempt {data['attempt']}"
            elif record.source == "draft.check" and record.target in ("done", "reminded"):
                if (checked, data["attempt"]) != (3, 3 if record.target == "done" else 2):
                    yield f"{head.id} handed on attempt {data['attempt']} of {checked} to {record.target}"
