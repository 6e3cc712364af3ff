"""Hooks around calls: the chain, and ready-made ones."""
