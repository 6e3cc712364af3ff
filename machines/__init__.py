"""Ready-made agents. Each name is a function that returns an ordinary `Machine`.

Its events and `deps` are in a subpackage: assistants, fleets, mail, provisioning or publishing.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from stateward.machines.assistants.machine import assistant
    from stateward.machines.fleets.machine import fleet
    from stateward.machines.mail.machine import inbox
    from stateward.machines.provisioning.machine import provisioner
    from stateward.machines.publishing.machine import publisher

__all__ = ["assistant", "fleet", "inbox", "provisioner", "publisher"]

_PACKAGES = {
    "assistant": "assistants",
    "fleet": "fleets",
    "inbox": "mail",
    "provisioner": "provisioning",
    "publisher": "publishing",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        """Import an agent on first use, so that using one does not import the libraries of the others."""
        if name not in _PACKAGES:
            raise AttributeError(f"stateward.machines has no {name!r}. It has: {', '.join(__all__)}.")
        return getattr(importlib.import_module(f"{__name__}.{_PACKAGES[name]}.machine"), name)
