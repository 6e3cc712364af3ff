"""An assistant whose first refund has an unknown outcome."""

import anyio

from stateward.engine import (
    Approve,
    Failure,
    Run,
    UserQueryReceived,
    at_most_once,
    tool,
)
from stateward.engine.testing import ScriptedModel, tool_call
from stateward.machines import assistant


class LosingShop:
    """Its first refund raises `error`, or hangs if that is None. Later ones work."""

    def __init__(self, error, approval=False):
        self.keys = []

        @tool(approval=approval)
        async def refund(run: Run, order: str) -> str:
            """Pay back."""
            self.keys.append(run.key)
            if len(self.keys) > 1:
                return "Paid."
            if error is None:
                await anyio.sleep_forever()
            raise error

        def reply(request):
            last = request.messages[-1].content
            return tool_call(refund, order=last[7:]) if last.startswith("refund ") else f"Seen: {last}"

        self.refund = refund
        once = at_most_once(refund, per="order")
        self.machine = assistant(
            ScriptedModel(default=reply), tools=[refund], require=[once], hand_over_on_bug=True
        )


def ask_for_refund(agent, order="7", approval=False):
    outcome = agent.send("c", UserQueryReceived(content=f"refund {order}"), start=True)
    return agent.send("c", Approve(call=outcome.pending[0].id)) if approval else outcome


def lost():
    return Failure("unknown", "reply lost")
