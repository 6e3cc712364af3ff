"""The manual as a site. To build it: `uv run --group docs sphinx-build -W docs docs/_build`."""

import sys
from importlib import metadata
from pathlib import Path

DOCS = Path(__file__).parent
sys.path[:0] = [str(DOCS / "site"), str(DOCS.parent)]  # our extensions, and the tests' list of what is public

project = html_title = "Stateward"
release = metadata.version("stateward")

extensions = [
    "myst_parser",
    "sphinx.ext.autodoc",
    "sphinx.ext.napoleon",
    "sphinx_copybutton",
    "plain_markdown",
    "public_names",
]
exclude_patterns = ["_build"]

myst_heading_anchors = 4
suppress_warnings = ["misc.highlighting_failure"]  # for samples that leave parts out

add_module_names = False
autodoc_member_order = "bysource"
autodoc_preserve_defaults = True
autodoc_typehints = "description"
autodoc_typehints_description_target = "documented_params"
default_role = "name"
maximum_signature_line_length = 88
napoleon_use_ivar = True
python_use_unqualified_type_names = True
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_static_path = ["site/style.css"]
html_css_files = ["style.css"]
html_copy_source = html_show_copyright = html_domain_indices = False
