"""A machine that answers a task in SQL, and is sent back while the query is wrong on the example database."""

import os
import re
import zlib

from stateward.engine import Event, Final, Machine, Message, Run, model, state
from stateward.engine.correction import Verdict, refine
from tests.support.sql_tasks import SCHEMA, TASKS, fault

LIVE_URL = os.environ.get("STATEWARD_LIVE_URL")
NO_SERVER = "STATEWARD_LIVE_URL names no model server"

SYSTEM = f"Answer with one SQLite query and nothing else.\n{SCHEMA}"
EXAMPLE = (
    Message(role="user", content="List the ids of orders with a quantity of 1."),
    Message(role="assistant", content="SELECT id FROM orders WHERE quantity = 1;"),
)
SAMPLING = {"temperature": 0.7, "max_tokens": 60, "stop": [";", "\n\n"]}


class Question(Event):
    task: str


class Query(Event):
    task: str
    sql: str
    attempt: int = 0
    """Set to make each result unlike the others, so that `refine` does not stop at a repeated query."""


def live_model():
    return model(f"openai:{os.environ.get('STATEWARD_LIVE_MODEL', 'smol')}", base_url=LIVE_URL, api_key="")


def runs_right(run: Run, query: Query) -> Verdict:
    problem = fault(TASKS[query.task], query.sql)
    return Verdict(ok=not problem, feedback=problem)


def writer(llm, name="writer", *, attempts=3, tell=True, stops_on_repeat=True, system=SYSTEM):
    """A call's seed depends on its task and attempt, so machines that differ in `tell` sample alike."""

    @state(repeatable=True)
    async def write(run: Run, question: Question) -> Query:
        attempt = run.log.count(Verdict) + 1
        prompt = [*EXAMPLE, Message(role="user", content=TASKS[question.task].question)]
        call_seed = zlib.crc32(f"{question.task} {attempt}".encode()) // 2
        reply = await run.ask(llm, prompt, system=system, seed=call_seed, **SAMPLING)
        sql = re.sub(r"```(sqlite|sql)?", "", reply.text).strip()
        return Query(task=question.task, sql=sql, attempt=0 if stops_on_repeat else attempt)

    ends = {"passed": Final("passed"), "degraded": Final("not_passed")}
    return Machine(name, refine(write, check=runs_right, attempts=attempts, tell=tell, **ends), initial=write)
