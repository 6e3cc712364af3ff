"""One module for each command. `--help` imports them all, so they import anything heavy only when run."""
