import shutil
from pathlib import Path

import pytest


@pytest.fixture
def shop(tmp_path, monkeypatch):
    """The current folder, holding shop.py."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("STATEWARD_STORE", raising=False)
    monkeypatch.setattr("sys.dont_write_bytecode", True)
    shutil.copy(Path(__file__).with_name("shop.py"), tmp_path)
    return tmp_path
