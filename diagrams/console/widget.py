"""The console as a Jupyter widget. Importing this needs the `notebook` extra."""

import anywidget
import traitlets

from stateward.diagrams.console.page import script


class ConsoleWidget(anywidget.AnyWidget):
    """It holds no run. Its page asks for what it shows, by messages."""

    _esm = script("widget.js")
    theme = traitlets.Unicode().tag(sync=True)
    height = traitlets.Int().tag(sync=True)
