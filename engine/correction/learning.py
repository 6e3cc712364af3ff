"""Which strategy works: a Beta belief for each, in which old evidence fades, sampled as Thompson proposed."""

import random
from collections.abc import Iterable

from pydantic import Field

from stateward.engine.correction.history import Stored
from stateward.engine.journal.store import Store

SPACE = "beliefs"


class Beliefs(Stored):
    evidence: dict[str, tuple[float, float]] = Field(default_factory=dict)
    """For each strategy, its faded successes and failures."""

    def update(self, strategy: str, worked: bool, half_life: float) -> None:
        """All evidence fades, so a strategy that has been left alone becomes worth another try."""
        fade = 0.5 ** (1 / half_life)
        self.evidence = {name: (good * fade, bad * fade) for name, (good, bad) in self.evidence.items()}
        good, bad = self.evidence.get(strategy, (0, 0))
        self.evidence[strategy] = (good + worked, bad + (not worked))

    def chance(self, strategy: str) -> float:
        good, bad = self.evidence.get(strategy, (0, 0))
        return round((1 + good) / (2 + good + bad), 4)

    def draw(self, strategies: Iterable[str], seed: str) -> str:
        """Each is picked as often as it is likely to be the best."""
        dice = random.Random(seed)
        return max(
            strategies, key=lambda name: dice.betavariate(*(1 + n for n in self.evidence.get(name, (0, 0))))
        )


def read(store: Store, key: str) -> Beliefs:
    return Beliefs.model_validate_json(store.entries(SPACE, key).get(key, "{}"))


def update(store: Store, key: str, strategy: str, worked: bool, half_life: float) -> Beliefs:
    def change(text: str | None) -> str:
        beliefs = Beliefs.model_validate_json(text or "{}")
        beliefs.update(strategy, worked, half_life)
        return beliefs.model_dump_json()

    return Beliefs.model_validate_json(store.update(SPACE, key, change) or "{}")
