import json
import os
import subprocess
import sys

import pytest


@pytest.mark.skipif(not hasattr(os, "fork"), reason="forks its workers")
def test_kill_9_at_random_moments_loses_no_event_and_repeats_no_effect(tmp_path, pytestconfig):
    command = [sys.executable, "-m", "tests.support.kills", tmp_path, "20", "1"]
    done = subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, text=True, check=True)
    found = json.loads(done.stdout)
    assert (found["kills"], found["exits"], done.stderr) == (21, {"0": 1}, "")
    assert {fault: runs for fault, runs in found["faults"].items() if runs} == {}
    assert found["done"] > 0
    assert found["interruptions"] > 0
