"""The viewer as a Jupyter widget. Importing this needs the `notebook` extra."""

import anywidget
import traitlets

from stateward.diagrams.explorer.page import script


class Viewer(anywidget.AnyWidget):
    """`base` and `tail` are packed runs. `tail` has the records since `base`, so a long run is seldom sent whole."""

    _esm = script("widget.js")
    base = traitlets.Unicode().tag(sync=True)
    tail = traitlets.Unicode().tag(sync=True)
    focused = traitlets.Unicode().tag(sync=True)  # the id of a run to show
    live = traitlets.Bool().tag(sync=True)
    acts = traitlets.Bool().tag(sync=True)  # whether it has buttons that act on the run
    theme = traitlets.Unicode().tag(sync=True)
    height = traitlets.Int().tag(sync=True)
