"""An agent over HTTP: chat front ends, MCP and the console. Install `stateward[web]`."""

from stateward.engine.web.access import Identity
from stateward.engine.web.app import web_app
from stateward.engine.web.limits import WebLimits

__all__ = ["Identity", "WebLimits", "web_app"]
