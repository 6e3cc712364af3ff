"""Stateward beside LangGraph, LangChain, Burr and pydantic-ai."""
