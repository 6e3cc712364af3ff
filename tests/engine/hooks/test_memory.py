from stateward.engine import MemoryRead
from stateward.engine.hooks import FilterMemory, FlagConflicts, MemoryConflict
from tests.support.calls import failure_of, journal, result_of

own = FilterMemory(lambda call, memo: memo.value["owner"] == call.run.actor)


def test_what_is_filtered_out_reaches_neither_the_run_nor_its_journal_and_takes_no_place():
    async def body(run):
        for n in range(30):
            await run.memory.write("notes", f"b{n}", {"owner": "bo", "text": "tea tea private"})
        for n in range(3):
            await run.memory.write(
                "notes", f"a{n}", {"owner": "ana", "text": "tea and a good many other words"}
            )
        return await run.memory.read("notes", "b1"), await run.memory.search("notes", "tea", limit=2)

    (read, found), outcome = result_of(body, own)
    assert read is None and [memo.value["owner"] for memo in found] == ["ana", "ana"]
    assert "private" not in journal(outcome) and [len(r.keys) for r in outcome.log.all(MemoryRead)] == [0, 2]


async def writes(run):
    for value in ({"owner": "bo"}, {"owner": "bo"}, {"owner": "cy"}, None):
        await run.memory.write("notes", "k", value)


def test_a_write_that_disagrees_is_flagged_even_if_the_old_value_is_filtered_out():
    _, outcome = result_of(writes, own, FlagConflicts())
    assert outcome.log.all(MemoryConflict) == [
        MemoryConflict(namespace="notes", key="k", stored={"owner": "bo"}, offered={"owner": "cy"})
    ]
    _, outcome = result_of(writes, FlagConflicts(lambda stored, offered: stored.keys() != offered.keys()))
    assert outcome.log.count(MemoryConflict) == 0


def test_a_write_that_disagrees_can_be_refused():
    failure, outcome = failure_of(writes, FlagConflicts(deny=True))
    assert (failure.kind, failure.code) == ("denied", "memory_conflict")
    assert [record.type for record in outcome.records].count("MemoryWritten") == 2
