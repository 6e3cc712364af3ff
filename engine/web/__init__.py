"""An agent over HTTP: chat front ends, MCP and the console. Install `stateward[web]`."""

try:
    from stateward.engine.web.access import Identity
    from stateward.engine.web.app import web_app
    from stateward.engine.web.limits import WebLimits
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        f'serving over HTTP needs {error.name}. Install it with: pip install "stateward[web]"',
        name=error.name,
    ) from None

__all__ = ["Identity", "WebLimits", "web_app"]
