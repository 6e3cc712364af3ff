"""Telling what kind of failure an exception is, and adapting to failures."""
