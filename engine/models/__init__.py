"""Clients for the three protocols that model servers speak. `stateward.engine.model` is the way in."""
