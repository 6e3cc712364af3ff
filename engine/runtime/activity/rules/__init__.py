"""Enforcing the rules on tools. See core/rules/ for what they are, and `gate.py` for the order of the steps."""
