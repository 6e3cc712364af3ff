"""The console: the page and the widget that show many runs."""
