"""Rules on tools: what they say, which of them a table keeps, and the ledger that they are judged by.

A rule holds the calls of the machine that has it and of all its descendants. It is judged on a *chat*: that machine's
run with all its descendants. A child that shares its parent's log, or that a turn started, is part of its parent's
chat, so its rules are judged there. Judging needs I/O, and is in `runtime/activity/rules/`.
"""
