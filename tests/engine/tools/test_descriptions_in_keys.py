import pytest

from stateward.engine import Agent, Failure, Retry, recover, tool
from stateward.engine.testing import ScriptedModel, tool_call
from tests.support.kit import Go, Ok, single

RELEASED = "Pay.\n\nReturns:\n    : The receipt."
"""What the first release made of the docstring below."""


@pytest.mark.parametrize("offer", [lambda tool: tool, lambda tool: tool.schema], ids=["tool", "schema"])
def test_work_begun_under_the_released_description_is_not_done_again(offer):
    paid = []

    @tool
    async def refund(amount: int) -> None:
        """Pay.

        Args:
            amount: In euros.

        Notes:
            Ask first.

        Returns:
            The receipt.
        """
        paid.append(amount)

    async def work(run, event):
        released = refund.schema.model_copy(update={"description": RELEASED})
        reply = await run.ask(model, "Pay", tools=[released if run.attempt == 1 else offer(refund)])
        await run.call(refund, refund.parse(reply.message.tool_calls[0].arguments))
        if run.attempt == 1:
            raise Failure("transient", "upgrading")
        await run.ask(model, "And now?", tools=[offer(refund)])
        return Ok()

    model = ScriptedModel(tool_call("refund", amount=10), tool_call("refund", amount=20), "Done.")
    outcome = Agent(single(work, lambda work: recover(work, retry=Retry(wait=0)))).run(Go())
    assert outcome.status == "done" and paid == [10]
    assert "Ask first." in model.requests[-1].tools[0].description
