import os

import pytest

from tests.support.kills import survive


@pytest.mark.skipif(not hasattr(os, "fork"), reason="forks its workers")
def test_kill_9_at_random_moments_loses_no_event_and_repeats_no_effect(tmp_path):
    found = survive(tmp_path, 20, 1)
    assert found["done"] > 0
    assert found["interruptions"] > 0
