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


class LosesMessages(MemoryStore):
    def _apply(self, write):
        write.posts = () if write.head.seq % 5 == 0 else write.posts
        return super()._apply(write)


class KeepsMessagesAndForgetsKeys(ForgetsKeys):
    def _apply(self, write):
        if write.answers and write.head.seq % 5 == 0:
            write.answers = None
        return super()._apply(write)


class ReordersMail(MemoryStore):
    def mail(self, *, run=None, owner=None):
        return super().mail(run=run, owner=owner)[::-1]


class WakesHeldForks(MemoryStore):
    def due(self, root, now, limit):
        due, following = super().due(root, now, limit)
        return [*due, *(head.id for head in self._heads.values() if head.phase == "held")], following
