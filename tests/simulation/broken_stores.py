"""Stores that break their contract, to show that the oracle notices."""

from stateward.engine import MemoryStore


class Unfenced(MemoryStore):
    def _apply(self, write):
        write.old = self.head(write.head.id) if write.old else None
        return super()._apply(write)


class LosesWakeUps(MemoryStore):
    def _apply(self, write):
        write.wake = None
        return super()._apply(write)


class ForgetsKeys(MemoryStore):
    def seen(self, run, key):
        return False
