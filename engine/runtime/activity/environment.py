"""What the user's code shares from one activity of a run to the next."""

import functools
from typing import Any

from stateward.engine.correction.classify import to_failed
from stateward.engine.correction.scrub import Scrubber
from stateward.engine.loop import threads
from stateward.engine.runtime.activity.relatives import stopping_on_error
from stateward.engine.runtime.backend import ActivityHost, root_of

_NOBODY = object()


class Environment:
    """A run's deps and the scrubber of their secrets. It lasts as long as its host."""

    __slots__ = ("_deps_actor", "deps", "host", "repeated_keys", "root", "scrub")

    def __init__(self, host: ActivityHost) -> None:
        self.host = host
        self.deps: Any = host.services.deps
        self.scrub = host.services.scrub
        self.root: str | None = None
        """In a child: the top-level run of its family, once `find_root` has been called."""
        self.repeated_keys: tuple[str, ...] = ()
        """The keys of the calls from before a crash that the resumed activity has asked for again."""
        self._deps_actor: object = _NOBODY
        """The actor for whom `deps_for` last made the deps."""

    async def find_root(self, parent: str) -> None:
        host = self.host
        if self.root is None:
            with stopping_on_error(host):
                self.root = await root_of(host.services, host.backend, parent)

    async def update_deps(self) -> None:
        """With `deps_for`: make the deps, unless they are already those of the run's present requester."""
        host = self.host
        services, actor = host.services, host.interpreter.run_state.requester
        if services.deps_for is not None and self._deps_actor != actor:
            self.deps = await threads.call(services.deps_for, host.id, actor)
            self._deps_actor, self.scrub = actor, Scrubber(self.deps, services.hooks)
            host.interpreter.classify_with(functools.partial(to_failed, scrub=self.scrub))

    def mark_repeated(self, key: str) -> None:
        self.repeated_keys += (key,)
