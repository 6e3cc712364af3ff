"""Model calls, tokens and money, counted against `Limits`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from stateward.engine.core.errors import Failure
from stateward.engine.core.limits import Limits, Price
from stateward.engine.core.messages import ONE_CALL, Message, Model, Reply, Request, Usage
from stateward.engine.hooks.trimming import estimate_tokens
from stateward.engine.models import prices


class SharedBudget:
    """What a parent and its running children have used between them."""

    def __init__(self, used: Usage) -> None:
        self._used = used

    async def open_turn(self) -> None:
        """Called before a run starts children, for a budget that outlasts a turn."""

    async def spend(self, usage: Usage, check: Callable[[Usage], None] | None = None) -> None:
        """Add to the total, in one step with `check`, which is given the total so far and raises to refuse."""
        if check is not None:
            check(self._used)
        self._used += usage


async def reserve_call(shared: SharedBudget | None, own: Mapping[str, Any], limits: Limits) -> None:
    """Raise unless another model call is within the limits. `own` is what the run has used in this turn."""
    if shared is None:
        _require_room(limits, own)
    else:
        await shared.spend(ONE_CALL, lambda used: _require_room(limits, vars(used)))


def _require_room(limits: Limits, used: Mapping[str, Any]) -> None:
    for name, spent, limit in (
        ("calls", used["calls"], limits.calls),
        ("tokens", (used["input_tokens"] or 0) + (used["output_tokens"] or 0), limits.tokens),
        ("cost", used["cost"] or 0, limits.cost),
    ):
        if limit is not None and spent >= limit:
            raise Failure(
                "exhausted", f"the run has used {spent:,g} of Limits({name}={limit:,g}).", code=name
            )


@dataclass(slots=True)
class Pricing:
    """How one call is priced: by the user's price, or else by the cost that the model reports, or else by the list."""

    model: str
    own: Price | None
    listed: prices.ListPrice | None
    required: bool

    @classmethod
    async def of(cls, model: Model, request: Request, limits: Limits) -> "Pricing":
        """Raises if there is a cost limit and no price, so that nothing is spent unseen."""
        name, required = model.name, limits.cost is not None
        own = limits.prices.get(name)
        listed = None if own else await prices.list_price(model, request)
        if required and not (own or listed):
            raise Failure(
                "bug",
                f"there is a cost limit, and no price for {name!r}. {prices.why_unlisted(model)} "
                f"To give it one, pass Limits(prices={{{name!r}: Price(input=..., output=...)}}).",
            )
        return cls(name, own, listed, required)

    def priced(self, usage: Usage, served_by: str | None = None) -> Usage:
        """A reply's usage with its cost. The call itself was counted when it was sent."""
        cost = usage.cost
        if usage.input_tokens is not None or usage.output_tokens is not None:
            if self.own:
                cost = _cost(usage, self.own)
            elif self.listed and cost is None:
                cost = self.listed.cost(usage, served_by)
        if cost == usage.cost and not usage.calls:
            return usage
        return usage.model_copy(update={"calls": 0, "cost": cost})

    def estimate(self, request: Request, reply: Reply) -> float | None:
        """The cost of a call that reported no usage, by the length of its text."""
        tools = Message(role="system", content="".join(tool.model_dump_json() for tool in request.tools))
        reasoning = Message(role="assistant", content=reply.reasoning)
        sent, written = (
            estimate_tokens((tools, *request.messages)),
            estimate_tokens((reasoning, reply.message)),
        )
        return self.priced(Usage(input_tokens=sent, output_tokens=written)).cost

    def no_usage(self) -> Failure:
        """It is permanent, so that no retry spends more that cannot be counted."""
        return Failure(
            "permanent",
            f"there is a cost limit, and {self.model!r} reported no usage that can be priced, so its cost is "
            "not known. Have it report usage, or bound it with Limits(calls=...).",
            code="no_usage",
        )


def _cost(usage: Usage, price: Price) -> float:
    read, written = usage.cache_read_tokens or 0, usage.cache_write_tokens or 0
    return (
        ((usage.input_tokens or 0) - read - written) * price.input
        + read * (price.input if price.cache_read is None else price.cache_read)
        + written * (price.input if price.cache_write is None else price.cache_write)
        + (usage.output_tokens or 0) * price.output
    ) / 1e6
