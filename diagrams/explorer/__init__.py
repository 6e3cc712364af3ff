"""The run explorer: one viewer, as a file or a notebook widget, fed with plain data."""
