"""Clients for the three protocols that model servers speak, behind one name."""

from stateward.engine.models.names import resolve

__all__ = ["resolve"]
