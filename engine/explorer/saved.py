"""Showing a widget so that a saved notebook still has something to show.

A widget dies with its kernel. JupyterLab then prints an error, and ignores the output's other formats. So a hidden
output goes before the widget's, with a style that shows it in place of that error. Elsewhere it stays hidden.
"""

import base64
from typing import Any

from stateward.diagrams.svg import escape

_WIDGET = "application/vnd.jupyter.widget-view+json"
_STAND_IN = ".jp-OutputArea-child:has(.stateward-saved)"
_DEAD_WIDGET = ".jp-OutputArea-child > .jp-OutputArea-output.jupyter-widgets"
_STYLE = f"""<style>
{_STAND_IN}:not(:has(+ {_DEAD_WIDGET})) {{ display: none }}
{_STAND_IN}:has(+ {_DEAD_WIDGET}) .stateward-saved {{ display: block !important }}
{_STAND_IN} + .jp-OutputArea-child:has(> .jp-OutputArea-output.jupyter-widgets) {{ display: none }}
</style>"""


def widget_bundle(model_id: str, note: str, svg: str | None = None) -> dict[str, Any]:
    """A widget's part of a MIME bundle. This also displays its stand-in: a note, and a run's diagram if given."""
    from IPython.display import publish_display_data

    content = f"<p>{escape(note)}</p>"
    if svg is not None:
        source = f"data:image/svg+xml;base64,{base64.b64encode(svg.encode()).decode()}"
        content += f'<img alt="The run\'s diagram" src="{source}">'
    html = f'{_STYLE}<div class="stateward-saved" style="display: none">{content}</div>'
    publish_display_data({"text/html": html}, {"stateward": "stand-in"})  # type: ignore[no-untyped-call]
    return {_WIDGET: {"version_major": 2, "version_minor": 1, "model_id": model_id}}
