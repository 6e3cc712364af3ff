"""The publisher's states and table.

Nothing is posted while an earlier attempt may have succeeded. The feeds are read before each attempt, and
after an attempt whose outcome is unknown, the feed is polled until the deadline.
"""

import contextlib
from collections.abc import Mapping, Sequence
from datetime import timedelta

import anyio

from stateward.engine import Failed, Failure, Final, Log, Machine, Retry, Run, State, recover, state, tool
from stateward.engine.correction import Chosen, Notifier, Switch, confirm, page
from stateward.machines.durations import seconds
from stateward.machines.publishing.events import (
    Absent,
    Accepted,
    FeedMarked,
    GiveUp,
    Post,
    PostedByHand,
    Published,
    Receipt,
    TryAgain,
    Withdrawn,
)
from stateward.machines.publishing.outlet import Outlet

Outlets = Mapping[str, Outlet]
_LOOKS = 10


def in_doubt(log: Log, asked: TryAgain) -> bool:
    """Whether an attempt's outcome is unknown. "no_strategy" means that every attempt is known to have failed."""
    return log.last(Failed).code != "no_strategy" and log.count(Chosen) > 0


@tool
async def send(run: Run[Outlets], outlet: str) -> Receipt:
    return await run.deps[outlet].post(run.log.last(Post).text, run.key)


@tool(repeatable=True)
async def read_feed(run: Run[Outlets], outlet: str) -> Receipt | None:
    return await _find(run, outlet)


async def _find(run: Run[Outlets], outlet: str, id: str | None = None) -> Receipt | None:
    return await run.deps[outlet].find(run.log.last(Post).text, _marks(run.log)[outlet], id)


def _marks(log: Log) -> dict[str, tuple[str, ...]]:
    return {marked.outlet: marked.mark for marked in log.all(FeedMarked)}


def _outlet(name: str) -> State[Chosen]:
    @state(name=name, dependency=name)
    async def post(run: Run[Outlets], chosen: Chosen) -> Accepted:
        """Post here, unless an earlier try has turned up in a feed."""
        if name not in (run.deps or ()):
            raise Failure("permanent", f"deps has no outlet {name!r}. Pass deps={{{name!r}: Mastodon(...)}}.")
        marks = _marks(run.log)
        for earlier in marks:
            # Attempts on an earlier outlet are known to have failed, so an outage there need not stop this one.
            with contextlib.suppress(*(() if earlier == name else (Exception,))):
                if found := await _find(run, earlier):
                    return Accepted(outlet=earlier, receipt=found, seen=True)
        if name not in marks:
            run.emit(FeedMarked(outlet=name, mark=await run.deps[name].mark(run.log.last(Post).text)))
        return Accepted(outlet=name, receipt=await run.call(send, name))

    return post


@state(repeatable=True, role="retry")
async def withdraw(run: Run[Outlets], cause: Failed | Absent) -> Withdrawn:
    """Take back a post that was accepted and never shown, so that it cannot appear beside the next."""
    accepted = run.log.last(Accepted, None)
    if accepted is not None and accepted.receipt.id is not None:
        await run.deps[accepted.outlet].withdraw(accepted.receipt.id)
    return Withdrawn()


def publisher(
    outlets: Sequence[str] = ("mastodon", "webhook"),
    *,
    retry: Retry | None = None,
    lag: float | timedelta = 60.0,
    patience: float | timedelta = 86_400.0,
    notify: Notifier | None = None,
) -> Machine:
    """Make a machine that publishes a post, and reports success only once it has seen the post in a feed.

    Each post is one run. Start it with `Post`, and give the agent as `deps` a dict from each outlet's name to its
    `Outlet`. Nothing is posted while an earlier try may have succeeded. A run ends in "published", or as degraded
    in "published_elsewhere" if the first outlet did not show the post. If it cannot go on, it waits in "ask_editor"
    for `TryAgain`, `PostedByHand` or `GiveUp`. Durations are seconds or a `timedelta`.

    Args:
        outlets: The outlets' names, in order of preference.
        retry: How a failed post is tried again at each outlet. The default is `Retry(attempts=4, wait=2)`.
        lag: The longest that a feed may take to show a post. One that shows later than this can be posted twice.
        patience: How long to wait for the editor, before the run fails in "abandoned".
        notify: Who is told when the editor is needed. By default it is logged.

    Raises:
        TypeError: If `outlets` is not a list of one or more names.
        ValueError: If a duration is not above zero.

    Example:
        ::

            from stateward.engine import Agent
            from stateward.machines import publisher
            from stateward.machines.publishing import Mastodon, Post
            from stateward.machines.publishing.practice import PracticePlatform

            with PracticePlatform() as social:
                outlets = {"mastodon": Mastodon(social.url, token=social.token, client=social.client())}
                with Agent(publisher(list(outlets), lag=1), deps=outlets) as agent:
                    assert agent.run(Post(text="We open at nine.")).state == "published"
            assert len(social.posts) == 1
    """
    if isinstance(outlets, str) or not all(isinstance(name, str) for name in outlets) or not outlets:
        raise TypeError(
            'outlets is a list of names, such as ["mastodon"]. The outlets themselves go in deps.'
        )
    backoff, longest = retry or Retry(attempts=4, wait=2), seconds(lag, "lag")

    @confirm(after=longest / 60, every=longest / _LOOKS, deadline=longest)
    async def in_feed(run: Run[Outlets], accepted: Accepted) -> Published | None:
        """Look for the post as a reader would."""
        found = accepted.receipt if accepted.seen else await _find(run, accepted.outlet, accepted.receipt.id)
        return None if found is None else Published(outlet=accepted.outlet, url=found.url)

    async def watch_feed(run: Run[Outlets], cause: Failed | TryAgain) -> Accepted | None:
        """Only the last look may fail the state, and only its silence proves that nothing was posted."""
        outlet = run.log.last(Chosen).strategy
        if outlet not in _marks(run.log):
            return None
        for _ in range(_LOOKS):
            with contextlib.suppress(Exception):  # the journal has it
                if found := await run.call(read_feed, outlet):
                    return Accepted(outlet=outlet, receipt=found, seen=True)
            await anyio.sleep(longest / _LOOKS)
        found = await run.call(read_feed, outlet)
        return None if found is None else Accepted(outlet=outlet, receipt=found, seen=True)

    @state(repeatable=True, role="retry")
    async def recheck(run: Run[Outlets], asked: TryAgain) -> Accepted | Absent:
        """Settle the try that was left in doubt."""
        return await watch_feed(run, asked) or Absent()

    ask_editor = State("ask_editor", role="escalate")
    ask_editor.on_enter(page() if notify is None else page(notify))
    published, abandoned = Final("published"), Final("abandoned", status="failed")
    published_elsewhere = Final("published_elsewhere", role="degraded", doc="Not on the preferred outlet.")

    choices = [_outlet(name) for name in outlets]
    pick_outlet = Switch("pick_outlet", *choices, retry=backoff, verify=watch_feed, escalate=ask_editor)
    machine = Machine(
        "publisher",
        pick_outlet.rows,
        [outlet.on(Accepted).to(in_feed) for outlet in choices],
        in_feed.rows,
        in_feed.on(Published).when(lambda log, seen: seen.outlet == outlets[0], "preferred").to(published),
        in_feed.on(Published).to(published_elsewhere),
        in_feed.on(Failed).when(lambda log, failure: failure.kind == "soft", "not in the feed").to(withdraw),
        withdraw.on(Withdrawn).to(pick_outlet, again=True),
        recover(in_feed, escalate=ask_editor),
        recover(withdraw, retry=backoff, escalate=ask_editor),
        ask_editor.on(TryAgain).when(in_doubt).to(recheck),
        ask_editor.on(TryAgain).to(pick_outlet),
        recheck.on(Accepted).to(in_feed),
        recheck.on(Absent).to(withdraw),
        recover(recheck, escalate=ask_editor),
        ask_editor.on(PostedByHand).to(published),
        ask_editor.on(GiveUp).to(abandoned),
        ask_editor.after(patience).to(abandoned),
        initial=pick_outlet,
    )
    machine._assumed_in_evaluation = [*outlets, in_feed.name, withdraw.name]
    return machine
