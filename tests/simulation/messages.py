"""The simulated machines whose runs send messages, and what must be true of those. The oracle runs no engine code."""

import json
from collections import Counter, defaultdict

import anyio

from stateward.engine import (
    ChildEnded,
    Each,
    Event,
    Failed,
    Failure,
    Group,
    Joined,
    Machine,
    Spawn,
    Spawned,
    State,
    state,
)
from tests.simulation.parts import No, Open, Remark, Worked, Yes, done, gave_up


class Word(Event, tag="SimulatedWord"):
    label: str
    """No two pieces of work in one run send the same."""


class Echo(Word, tag="SimulatedEcho"):
    back: str


async def say(run, to, kind, label, **fields):
    process = run.deps()
    await process.go_on()
    await run.send(to, kind(label=label, **fields))
    await anyio.sleep(process.simulation.latency())
    if process.simulation.strikes("refused call"):
        raise Failure("transient", "refused")


def gossip():
    """Runs that send to each other and to themselves, from work that is retried, work that is not, and a hook."""
    ask, pause = State("ask"), State("pause")

    @state(repeatable=True)
    async def tell(run, event) -> Worked:
        other, turn = "b" if run.id == "a" else "a", run.log.count(No)
        await say(run, run.id, Word, f"{turn} to itself")
        await say(run, other, Word, f"{turn} first")
        await say(run, other, Echo, f"{turn} second", back=run.id)
        await say(run, other, Word, f"{turn} third")
        return Worked()

    @state
    async def reply(run, event) -> Worked:
        await say(run, run.log.last(Echo).back, Word, f"reply {run.log.count(Echo)}")
        return Worked()

    @reply.on_enter
    async def nod(run, event):
        await run.deps().go_on()
        await run.send(run.log.last(Echo).back, Word(label=f"nod {run.log.count(Echo)}"))

    return Machine(
        "gossip",
        ask.on(Yes).at_most(1, otherwise=done).to(ask),
        ask.on(No).to(tell),
        ask.on(Echo).to(pause),
        pause.after(0.01).to(reply),
        pause.defer(Word),
        ask.on(Word).stay(),
        tell.on(Worked).to(ask),
        tell.on(Failed)
        .when(lambda log, failure: failure.kind == "transient")
        .at_most(3)
        .to(tell, again=True),
        tell.on(Failed).to(ask),
        reply.on(Worked).to(ask),
        reply.on(Failed).to(ask),
        Group("open", ask, tell, pause, reply).on(Remark).stay(),
        initial=ask,
    )


def reporters():
    """Children that report to the parent whose join is running them, before and after they wait for a person."""
    sign = State("sign")

    @state(repeatable=True)
    async def report(run, event) -> Worked:
        for step in range(2):
            await say(run, run.parent, Word, f"{run.log.count(Yes)}.{step}")
        return Worked()

    child = Machine(
        "reporter",
        report.on(Worked).when(lambda log, worked: log.count(Yes) > 0).to(done),
        report.on(Worked).to(sign),
        report.on(Failed).at_most(3).to(report, again=True),
        report.on(Failed).to(gave_up),
        sign.on(Yes).to(report),
        sign.on(No).to(gave_up),
        initial=report,
    )
    pack = Each("pack", child, over=lambda log, event: [Open()] * 2)
    return Machine(
        "reporters", pack.on(Word).stay(), pack.on(Remark).stay(), pack.on(Joined).to(done), initial=pack
    )


def foreman():
    """Spawned children that report, and a parent that steers them at each remark, which has them report again."""
    sign, collect = State("sign"), State("collect")

    @state(repeatable=True)
    async def report(run, event) -> Worked:
        for step in range(2):
            await say(run, run.parent, Word, f"{run.log.count(Yes)} {run.log.count(Word)} {step}")
        return Worked()

    @state(repeatable=True)
    async def steer(run, event) -> Worked:
        for id in run.log.last(Spawned).ids:
            await say(run, id, Word, f"remark {run.log.count(Remark)}")
        return Worked()

    child = Machine(
        "hand",
        report.on(Worked).when(lambda log, worked: log.count(Yes) > 0).to(done),
        report.on(Worked).to(sign),
        report.on(Failed).at_most(3).to(report, again=True),
        report.on(Failed).to(gave_up),
        sign.on(Yes).to(report),
        sign.on(Word).to(report),
        sign.on(No).to(gave_up),
        initial=report,
    )
    launch = Spawn("launch", child, over=lambda log, event: [Open()] * 2)
    return Machine(
        "foreman",
        launch.on(Spawned).to(collect),
        collect.on(Word).stay(),
        collect.on(Remark).to(steer),
        collect.on(ChildEnded).when(lambda log, ended: not ended.remaining).to(done),
        collect.on(ChildEnded).stay(),
        steer.on(Worked).to(collect),
        steer.on(Failed)
        .when(lambda log, failure: failure.kind == "transient")
        .at_most(3)
        .to(steer, again=True),
        steer.on(Failed).to(collect),
        initial=launch,
    )


def breaches(store, runs):
    """Each message that was lost, doubled, reordered or made up. `runs` has each run's head and records."""
    sent_at_all = set()
    for id, (_, records) in runs.items():
        forks = [record for record in records if record.type == "Forked"]
        own_from, top = forks[-1].seq if forks else 0, id.partition("/")[0]
        originals = {r.data["run"] for r in runs[top][1] if r.type == "Forked"}
        by_receiver = defaultdict(list)
        for record in (record for record in records if record.type == "EventSent"):
            sent = record.data
            sent_at_all.add(sent["call"])
            to_top, slash, rest = sent["to"].partition("/")
            if to_top in originals and record.seq > own_from:
                yield f"the fork {id} sent to {sent['to']}, of its original's family"
            elif to_top in originals and (copy := top + slash + rest) in runs:
                if any(r.type == "Forked" for r in runs[copy][1]):  # or else the fork has started it afresh
                    by_receiver[copy].append(sent)
            elif record.seq > own_from:
                by_receiver[sent["to"]].append(sent)
        for to, all_sent in by_receiver.items():
            yield from _faults_between(id, to, all_sent, runs[to][1], store.mail(run=to))
    for id, (_, records) in runs.items():
        yield from _broken_chains(id, records)
        for record in _received(records):
            if record.key not in sent_at_all or record.actor is not None:
                yield f"record {record.seq} of {id} is a message that no run sent"
            if record.kind == "late" and record.detail["sent_by"].startswith(f"{id}/"):
                if any(_is_end_of(record.detail["sent_by"], r) for r in records[: record.seq]):
                    yield f"{id} took the end before it took a message from {record.detail['sent_by']}"


def _broken_chains(id, records):
    """What is sent after the pause before a reply is the next hop, unless an outside event has come since."""
    at_pause = hops = None
    for record in records:
        if record.target == "pause":
            chain = record.detail.get("chain", {})
            at_pause = None if "report" in chain else chain.get("hops")  # a fork echoes to itself
        elif record.target == "reply" and record.source == "pause":
            hops = at_pause
        elif record.target or (record.origin == "outside" and record.kind == "stay"):
            hops = None
        elif hops and record.type == "EventSent" and record.data["chain"]["hops"] != hops + 1:
            yield f"record {record.seq} of {id} answers hop {hops}, and is hop {record.data['chain']['hops']}"


def _is_end_of(child, record):
    """Whether a row has taken that child's end, or the join of all of them."""
    return bool(record.row) and (
        record.type == "Joined" or (record.type == "ChildEnded" and record.data["child"]["id"] == child)
    )


def _received(records):
    return [record for record in records if "sent_by" in record.detail and record.key]


def _faults_between(sender, to, all_sent, records, mail):
    arrived = [(record.key, record.detail["sent_by"]) for record in _received(records)]
    arrived += [(r.key, "a replacement") for r in records if r.key and "replaces" in r.detail]
    times = Counter(key for key, _ in arrived)
    waiting = {json.loads(each.body).get("sender", {}).get("key") for each in mail}  # `unrest` judges these
    for label, count in Counter(sent["data"]["label"] for sent in all_sent).items():
        if count > 1:
            yield f"{sender} sent {label!r} to {to} {count} times"
    for sent in all_sent:
        if times[sent["call"]] > 1:
            yield f"{sent['data']} from {sender} came to {to} {times[sent['call']]} times"
        elif not times[sent["call"]] and sent["call"] not in waiting:
            yield f"{sent['data']} from {sender} to {to} was lost"
    # A fork shares the keys of its original's work in progress, so the other of the two may have been first.
    keys = [sent["call"] for sent in all_sent]
    theirs = [key for key, by in arrived if by == sender and key in keys]
    if theirs != [key for key in keys if key in theirs]:
        yield f"the messages from {sender} came to {to} in another order"
