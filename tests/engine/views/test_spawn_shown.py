"""A `Spawn` in `diff`, the diagrams, the command line and the explorer."""

import pytest

from stateward import diagrams
from stateward.engine import Agent, ChildEnded, Group, Machine, Spawn, Spawned, State
from stateward.engine.testing import VirtualClock
from stateward.engine.views.compatibility import examine
from tests.diagrams.browser import browser_page
from tests.support.cli import stateward
from tests.support.kit import Go, Ok, done, gave_up, single
from tests.support.spawners import desk, gathering, is_last, items, job


def played(store=None):
    with VirtualClock(), Agent(gathering(job(), 1, -2, 0, limit=2), store=store) as agent:
        return agent.run(id="r").explore and agent.get("r") if store else agent.run(id="r")
