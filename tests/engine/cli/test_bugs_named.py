"""The command line names a bug's exception, which its stored message does not."""

from tests.support.cli import stateward

MACHINE = """
from stateward.engine import Approve, Failed, Final, Machine, State, state

@state
async def work(run, event) -> Approve:
    return {}["colour"]

done, ask = Final("done"), State("ask", role="escalate")
ends = Machine("ends", work.on(Approve).to(done), initial=work)
asks = Machine("asks", work.on(Approve).to(done), work.on(Failed).to(ask), ask.on(Approve).to(done), initial=work)
"""


def test_a_key_error_is_named_by_run_show_and_inbox_and_is_stored_as_before(folder):
    (folder / "key_error.py").write_text(MACHINE)
    ran = stateward("run", "key_error.py:ends", "--id", "r")
    assert "work failed (bug): KeyError: 'colour'" in ran.out + ran.err
    assert "bug: KeyError: 'colour'" in stateward("show", "r").out
    assert stateward("show", "r", "--json").lines[0]["event"]["data"]["message"] == "'colour'"
    stateward("run", "key_error.py:asks")
    assert "bug: KeyError: 'colour'" in stateward("inbox").out
