"""Events, states, rows, the log and the step: everything that decides. No I/O and no clock."""
