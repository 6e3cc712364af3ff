"""Runs a machine many times on virtual time, injecting different faults each time."""
