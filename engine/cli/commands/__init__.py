"""The subcommands. `--help` imports all of these modules, so they import anything heavy only when run."""
