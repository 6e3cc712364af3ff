import pytest

from tests.engine.temporal import shop
from tests.support.cli import stateward
from tests.support.loopback import free_port
from tests.support.temporal import worker

TARGET = f"{shop.__file__}:machine"


@pytest.mark.temporal
def test_the_command_line_starts_shows_and_answers_a_run_that_a_worker_drives(server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("STATEWARD_STORE", "runs.db")
    with worker(tmp_path, TARGET, server.address, "--queue", "tills") as process:
        with monkeypatch.context() as patch:
            patch.setenv("STATEWARD_TEMPORAL", server.address)
            assert stateward("run", TARGET, '{"wait_in": "confirming"}', "--id", "typed").code == 3
        assert "confirming" in stateward("show", "typed").out
        refused = stateward("send", "typed", "Order")
        assert refused.code != 0 and "Confirm" in refused.err
        assert stateward("send", "typed", "Confirm").code == 0
        process.terminate()
        assert process.wait(60) == 0
    assert {line.split()[2] for line in (tmp_path / "effects").read_text().splitlines()} == {str(process.pid)}
    assert "done" in process.log.read_text() and "Traceback" not in process.log.read_text()


def test_a_worker_with_no_server_says_so(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = stateward("worker", TARGET, "--temporal", f"127.0.0.1:{free_port()}")
    assert result.code == 2 and "cannot connect to Temporal" in result.err
