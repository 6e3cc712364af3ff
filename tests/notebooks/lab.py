"""A real JupyterLab, on loopback."""

import contextlib
import json
import os
import secrets
import subprocess
import sys
import time
from pathlib import Path

import nbformat
import pytest


@contextlib.contextmanager
def jupyterlab(folder, cells):
    """Yields the address of a notebook with these cells."""
    pytest.importorskip("jupyterlab", reason="needs the browser dependency group")
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    notebook.metadata.kernelspec = {"name": "python3", "display_name": "Python 3"}
    nbformat.write(notebook, folder / "runs.ipynb")
    token, home = secrets.token_hex(8), folder / "jupyter"
    env = {f"JUPYTER_{kind}_DIR": str(home) for kind in ("CONFIG", "DATA", "RUNTIME")}
    env |= {"IPYTHONDIR": str(home), "PYTHONPATH": str(Path(__file__).parents[2])}
    options = [
        "--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0", f"--IdentityProvider.token={token}",
        "--expose-app-in-browser", "--LabApp.extension_manager=readonly", "--LabApp.news_url=None",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    ]  # fmt: skip
    server = subprocess.Popen(
        [sys.executable, "-m", "jupyterlab", *options], cwd=folder, env=os.environ | env
    )
    try:
        while not (found := [file for file in home.glob("jpserver-*.json") if file.stat().st_size]):
            assert server.poll() is None, "JupyterLab did not start"
            time.sleep(0.1)
        yield f"{json.loads(found[0].read_text())['url']}lab/tree/runs.ipynb?token={token}"
    finally:
        server.terminate()
        server.wait(30)
