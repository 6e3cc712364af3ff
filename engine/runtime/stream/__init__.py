"""A chat as its user may see it, read from the journals of its runs. See `Archive.stream`."""
