"""Model calls, tokens and money, counted against `Limits`."""

from collections.abc import Callable, Mapping
from typing import Any

from stateward.engine.core.errors import Failure
from stateward.engine.core.limits import Limits
from stateward.engine.core.messages import ONE_CALL, Usage


class SharedBudget:
    """What a parent and its running children have used between them."""

    def __init__(self, used: Usage) -> None:
        self._used = used

    async def spend(self, usage: Usage, check: Callable[[Usage], None] | None = None) -> None:
        """Add to the total, in one step with `check`, which is given the total so far and raises to refuse."""
        if check is not None:
            check(self._used)
        self._used += usage


async def reserve_call(
    shared: SharedBudget | None, own: Mapping[str, Any], model: str, limits: Limits
) -> None:
    """Raise unless another model call is within the limits. `own` is what the run has used in this turn."""
    if shared is None:
        _require_room(limits, own, model)
    else:
        await shared.spend(ONE_CALL, lambda used: _require_room(limits, vars(used), model))


def _require_room(limits: Limits, used: Mapping[str, Any], model: str) -> None:
    if limits.cost is not None and model not in limits.prices:
        problem = f"there is a cost limit, and no price for {model!r}."
        raise Failure("bug", f"{problem} Pass Limits(prices={{{model!r}: Price(input=..., output=...)}}).")
    for name, spent, limit in (
        ("calls", used["calls"], limits.calls),
        ("tokens", (used["input_tokens"] or 0) + (used["output_tokens"] or 0), limits.tokens),
        ("cost", used["cost"] or 0, limits.cost),
    ):
        if limit is not None and spent >= limit:
            raise Failure(
                "exhausted", f"the run has used {spent:,g} of Limits({name}={limit:,g}).", code=name
            )


def priced(usage: Usage, model: str, limits: Limits) -> Usage:
    """A reply's usage with its cost. The call itself was counted when it was sent."""
    price, cost = limits.prices.get(model), usage.cost
    if price is not None and (usage.input_tokens is not None or usage.output_tokens is not None):
        read, written = usage.cache_read_tokens or 0, usage.cache_write_tokens or 0
        cost = (
            ((usage.input_tokens or 0) - read - written) * price.input
            + read * (price.input if price.cache_read is None else price.cache_read)
            + written * (price.input if price.cache_write is None else price.cache_write)
            + (usage.output_tokens or 0) * price.output
        ) / 1e6
    if cost is None and limits.cost is not None:
        problem = f"there is a cost limit, and {model!r} reported no usage, so its cost is not known."
        raise Failure("bug", f"{problem} Have it report usage, or bound it with Limits(calls=...).")
    return (
        usage
        if cost == usage.cost and not usage.calls
        else usage.model_copy(update={"calls": 0, "cost": cost})
    )
