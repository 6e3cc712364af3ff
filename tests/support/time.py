"""Tests on virtual time."""

import functools

import trio
import trio.testing


def virtual(test):
    """Run an async test on trio, with a clock that leaps whenever every task is asleep."""

    @functools.wraps(test)
    def run(*args, **kwargs):
        trio.run(functools.partial(test, *args, **kwargs), clock=trio.testing.MockClock(autojump_threshold=0))

    return run
