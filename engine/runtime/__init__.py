"""Agents: what performs a machine's decisions, and keeps them."""
