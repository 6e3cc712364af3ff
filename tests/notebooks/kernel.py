"""Running a notebook in a real kernel. As a program, this saves each one in notebooks/ with fresh outputs."""

import tempfile
from pathlib import Path

import nbformat
from nbclient import NotebookClient

NOTEBOOKS = sorted((Path(__file__).parents[2] / "notebooks").glob("*.ipynb"))
WIDGET = "application/vnd.jupyter.widget-view+json"


def execute(notebook):
    with tempfile.TemporaryDirectory() as folder:
        options = {"record_timing": False, "store_widget_state": False, "coalesce_streams": True}
        return NotebookClient(notebook, kernel_name="python3", timeout=100, **options).execute(cwd=folder)


def is_stand_in(output):
    """Whether it is only shown in place of a dead widget."""
    return "stateward" in output.get("metadata", {})


def outputs(notebook):
    return [
        output for cell in notebook.cells for output in cell.get("outputs", ()) if not is_stand_in(output)
    ]


def main():
    for path in NOTEBOOKS:
        notebook = execute(nbformat.read(path, 4))
        for output in outputs(notebook):
            output.get("data", {}).pop(WIDGET, None)  # it dies with its kernel, and would hide the picture
        for cell in (cell for cell in notebook.cells if "outputs" in cell):
            cell.outputs = [output for output in cell.outputs if not is_stand_in(output)]
        notebook.metadata.language_info = {"name": "python"}
        nbformat.write(notebook, path)


if __name__ == "__main__":
    main()
