"""Long chats: `uv run --group peers python -m tests.benchmarks.chats [--quick]`.

The first rows compare a late turn with an early one, on one agent. The others take a late turn as a serverless
handler does: the machine or graph is defined once, and each turn opens the SQLite file, answers and closes it.
Each of those trials is a new process, and contenders take turns. Figures are means, so they include snapshots.
"""

import asyncio
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.benchmarks import progress, scaled

EARLY, LATE = 100, 1_000
TIMED = 50
"""Turns, centred on the one that is named. A chat without tools writes a snapshot once in that many."""
ROUNDS = scaled(5, 1)


def question(turn):
    return f"Question {turn}. " + "word " * 10


def answer(turn):
    return f"Answer {turn}. " + "word " * 30


def chat_machine(tools):
    from stateward.engine import Message, Reply, ToolCall
    from stateward.machines import assistant

    async def add(a: int, b: int) -> int:
        """Add two numbers."""
        return a + b

    class Fake:
        name = "fake:model"

        async def complete(self, request, on_chunk=None):
            count = len(request.messages)
            if tools and request.messages[-1].role == "user":
                call = ToolCall(id=f"call-{count}", name="add", arguments=f'{{"a": {count}, "b": 2}}')
                return Reply(message=Message(role="assistant", tool_calls=(call,)), finish="tool_calls")
            return Reply(message=Message(role="assistant", content=answer(count // (4 if tools else 2))))

    return assistant(Fake(), tools=[add] if tools else [], system="Be brief.")


async def say(agent, turn):
    from stateward.engine import UserQueryReceived

    outcome = await agent.asend("chat", UserQueryReceived(content=question(turn)), start=True)
    return outcome.event.content


async def on_one_agent(tools, turns, store=None):
    """The CPU seconds of each turn."""
    from stateward.engine import Agent

    took = []
    async with Agent(chat_machine(tools), store=store) as agent:
        for turn in range(1, turns + 1):
            started = time.process_time()
            assert await say(agent, turn) == answer(turn)
            took.append(time.process_time() - started)
    return took


def stateward_handler(path):
    from stateward.engine import Agent

    machine = chat_machine(tools=False)

    async def handle(turn):
        async with Agent(machine, store=path) as agent:
            return await say(agent, turn)

    return handle


def langgraph_handler(path, blocking=False):
    """With its default durability, which unlike ours does not wait for each step's checkpoint."""
    from langchain_core.messages import AIMessage, HumanMessage, SystemMessage
    from langgraph.checkpoint.sqlite import SqliteSaver
    from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
    from langgraph.graph import START, MessagesState, StateGraph

    def think(state):
        prompt = [SystemMessage("Be brief."), *state["messages"]]
        return {"messages": [AIMessage(answer(len(prompt) // 2))]}

    async def athink(state):
        return think(state)

    graph = (
        StateGraph(MessagesState).add_node("think", think if blocking else athink).add_edge(START, "think")
    )
    config = {"configurable": {"thread_id": "chat"}}

    async def handle(turn, history=()):
        given = {"messages": [*history, HumanMessage(question(turn))]}
        if blocking:
            with SqliteSaver.from_conn_string(path) as saver:
                return graph.compile(checkpointer=saver).invoke(given, config)["messages"][-1].content
        async with AsyncSqliteSaver.from_conn_string(path) as saver:
            return (await graph.compile(checkpointer=saver).ainvoke(given, config))["messages"][-1].content

    return handle


HANDLERS = {
    "stateward": stateward_handler,
    "langgraph async": langgraph_handler,
    "langgraph sync": lambda path: langgraph_handler(path, blocking=True),
}
SEEDED = LATE - TIMED // 2 - 1


async def seed(contender, path):
    """LangGraph is given its history at once, which spares it a file with a copy of the chat for every step."""
    if contender == "stateward":
        await on_one_agent(False, SEEDED, path)
    else:
        pairs = [(("user", question(turn)), ("assistant", answer(turn))) for turn in range(1, SEEDED)]
        await HANDLERS[contender](path)(SEEDED, [message for pair in pairs for message in pair])


async def trial(contender, path):
    handle = HANDLERS[contender](path)
    await handle(SEEDED + 1)  # to warm up
    started, cpu = time.perf_counter(), time.process_time()
    for turn in range(SEEDED + 2, SEEDED + 2 + TIMED):
        assert await handle(turn) == answer(turn)
    print((time.perf_counter() - started) / TIMED, (time.process_time() - cpu) / TIMED)


def in_new_process(*arguments):
    command = [sys.executable, "-m", "tests.benchmarks.chats", *map(str, arguments)]
    return subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout


def late_over_early(folder):
    for store in ("memory", "SQLite"):
        for tools in (False, True):
            name, rounds = f"{store}, {'with' if tools else 'no'} tools", []
            for number in range(ROUNDS):
                progress(f"{name}, round {number + 1} of {ROUNDS}")
                path = None if store == "memory" else folder / f"{tools}-{number}.db"
                took = asyncio.run(on_one_agent(tools, LATE + TIMED // 2, path))
                rounds.append([statistics.mean(took[at - TIMED // 2 :][:TIMED]) for at in (EARLY, LATE)])
            early, late = map(statistics.median, zip(*rounds, strict=True))
            print(
                f"{name:20}turn {EARLY}: {early * 1e3:.2f} ms of CPU, turn {LATE:,}: {late * 1e3:.2f} ms  "
                f"{late / early:.2f}x  (target at most 1.5x: {'met' if late <= 1.5 * early else 'MISSED'})"
            )


def from_a_new_agent(folder):
    trials = {contender: [] for contender in HANDLERS}
    for number in range(ROUNDS):
        for contender, results in trials.items():
            progress(f"a new agent, round {number + 1} of {ROUNDS}: {contender}")
            seeded, path = folder / f"{contender}.db", folder / "trial.db"
            if number == 0:
                in_new_process("seed", contender, seeded)
            shutil.copy(seeded, path)
            results.append([float(word) for word in in_new_process("trial", contender, path).split()])
            if number == ROUNDS - 1:
                wall, cpu = map(statistics.median, zip(*results, strict=True))
                line = f"{contender:20}turn {LATE:,} from a new agent: {wall * 1e3:.1f} ms ({cpu * 1e3:.1f} of CPU)"
                if contender != "stateward":
                    ratio = wall / statistics.median(ours for ours, _ in trials["stateward"])
                    line += f"  {ratio:.2f}x  (target 2x: {'met' if ratio >= 2 else 'MISSED'})"
                print(line)


def main(step=None, *arguments):
    if step is not None:
        return asyncio.run({"seed": seed, "trial": trial}[step](*arguments))
    with tempfile.TemporaryDirectory() as folder:
        late_over_early(Path(folder))
        from_a_new_agent(Path(folder))


if __name__ == "__main__":
    main(*sys.argv[1:])
