"""Learning which strategy works, by Thompson sampling from Beta distributions in which old results fade."""

import random
from collections.abc import Iterable

from pydantic import Field

from stateward.engine.correction.stored import Stored


class Beliefs(Stored):
    """What one `Switch` has learned, in all runs."""

    SPACE = "beliefs"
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
        rng = random.Random(seed)
        counts = {name: self.evidence.get(name, (0, 0)) for name in strategies}
        return max(counts, key=lambda name: rng.betavariate(*(1 + n for n in counts[name])))
