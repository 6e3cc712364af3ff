"""The work that rules add to a turn does not grow with the chat. It is counted in functions entered."""

import asyncio
import shutil

import pytest

from stateward.engine import Agent
from stateward.engine.core import snapshot
from tests.support.refund_chat import QUESTIONS, functions_entered, machine, play, say, say_to_a_new_agent

EARLY, LATE = 10, 120


@pytest.fixture(scope="module")
def stores(tmp_path_factory):
    """By whether the chat has rules, and its number of turns."""
    folder, found = tmp_path_factory.mktemp("chats"), {}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(snapshot, "WHOLE_EVERY", 20)  # two turns, so that 120 turns are a long chat
        for is_ruled in (False, True):
            chat, path = machine((lambda log: True) if is_ruled else None), folder / f"{is_ruled}.db"
            for turns in (range(EARLY), range(EARLY, LATE)):
                asyncio.run(play(chat, path, turns))
                found[is_ruled, turns.stop] = shutil.copy(path, folder / f"{is_ruled} {turns.stop}.db")
        yield found


async def on_one_agent(chat, path):
    async with Agent(chat, store=path) as agent:
        await say(agent, "refund first")
        await say(agent, "refund second")
        with functions_entered() as entered:
            await say(agent, "refund third")
            await say(agent, "refund fourth")
    return len(entered)


async def on_new_agents(chat, path):
    await say_to_a_new_agent(chat, path, "refund first")
    await say_to_a_new_agent(chat, path, "refund second")
    with functions_entered() as entered:
        await say_to_a_new_agent(chat, path, "refund third")
        await say_to_a_new_agent(chat, path, "refund fourth")
    return len(entered)


@pytest.mark.parametrize("count", [on_one_agent, on_new_agents])
@pytest.mark.slow
def test_rules_add_no_more_work_to_a_late_turn_than_to_an_early_one(stores, count, tmp_path):
    def work(does, turn):
        path = shutil.copy(stores[does is not None, turn], tmp_path / f"{does} {turn}.db")
        return asyncio.run(count(machine(QUESTIONS.get(does)), path))

    base = {turn: work(None, turn) for turn in (EARLY, LATE)}
    for does in QUESTIONS:
        early, late = (work(does, turn) - base[turn] for turn in (EARLY, LATE))
        assert 0 < late <= 1.1 * early, f"with a guard that {does}"
