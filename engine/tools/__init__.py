"""Typed tools, MCP servers and memory."""
