"""The report of an evaluation, from plain data: as HTML for a cell or a file, and as Markdown."""
