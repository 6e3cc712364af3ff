"""Clients for the three protocols that model servers speak. `stateward.engine.model` is the way in."""

from stateward.engine.models.names import model as resolve

__all__ = ["resolve"]
