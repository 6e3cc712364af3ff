"""A pretend operations service on loopback, with a webhook for each of the fleet's actions."""

from stateward.machines.fleets.actions import Webhooks
from stateward.machines.practice import Received, Service

ALERT, POWER, CALL = "POST /alert", "POST /power", "POST /call"


class PracticeSite(Service):
    """`done` holds the body of each action that took effect. It ignores keys, so that a repeat would show."""

    def __init__(self) -> None:
        self.done: list[dict[str, str]] = []
        super().__init__(dict.fromkeys((ALERT, POWER, CALL), self._do))

    def webhooks(self) -> Webhooks:
        alert, power, call = (f"{self.url}/{path}" for path in ("alert", "power", "call"))
        return Webhooks(alert=alert, power_cycle=power, call_technician=call, client=self.client())

    def _do(self, request: Received) -> object:
        self.done.append(request.body)
        return {}
