import pytest

from stateward.engine import (
    Agent,
    Hook,
    hook,
    tool,
)
from tests.support.kit import asking


class Misspelt(Hook):
    def on_before(self, call): ...


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: hook("tool", "before"), "part is one of"),
        (lambda: hook("before", "tools")(print), "must be a tuple of: run"),
        (lambda: hook("after", "tool")(lambda call: None), r"must take \(call, result\)"),
        (lambda: Agent(asking(), hooks=[print]), "is not a Hook"),
        (lambda: Agent(asking(), hooks=[Misspelt]), r"Pass one of them: Misspelt\(\)"),
        (lambda: Agent(asking(), hooks=[Misspelt()]), "does nothing"),
        (lambda: tool(len, hooks=[hook("before", "model")(print)]), 'with "tool" among its points'),
        (lambda: Agent(asking()).chain("tools"), "tools"),
    ],
)
def test_a_hook_that_could_never_work_is_refused_at_once(make, words):
    with pytest.raises((TypeError, ValueError), match=words):
        make()
