"""A fake operations service on loopback, with a webhook for each of the fleet's actions."""

from stateward.machines.fleets.actions import Webhooks
from stateward.machines.practice import Received, Service

ALERT, POWER, CALL = "POST /alert", "POST /power", "POST /call"


class PracticeSite(Service):
    """`done` holds the body of each action that took effect. It ignores idempotency keys, so repeats show."""

    def __init__(self) -> None:
        self.done: list[dict[str, str]] = []
        super().__init__(dict.fromkeys((ALERT, POWER, CALL), self._record))

    def webhooks(self) -> Webhooks:
        alert, power, call = (f"{self.url}/{path}" for path in ("alert", "power", "call"))
        return Webhooks(alert=alert, power_cycle=power, call_technician=call, client=self.client())

    def _record(self, request: Received) -> object:
        self.done.append(request.body)
        return {}
