"""The service in docs/guides/fastapi.md, run by uvicorn as that page says."""

import contextlib
import json
import os
import socket
import subprocess
import sys

import httpx
import pytest

from stateward.engine import Archive
from tests.support.providers import Answer, FakeProvider
from tests.test_docs import ROOT, samples

pytestmark = pytest.mark.skipif(
    sys.platform == "win32", reason="uvicorn is handed a socket by its descriptor"
)


@contextlib.contextmanager
def served(folder, fake):
    (folder / "app.py").write_text(samples(ROOT / "docs/guides/fastapi.md"), encoding="utf-8")
    environment = {**os.environ, "OPENAI_BASE_URL": fake.url, "OPENAI_API_KEY": "test-key"}
    with socket.create_server(("127.0.0.1", 0)) as door:
        command = [sys.executable, "-m", "uvicorn", "app:app", "--timeout-graceful-shutdown", "1"]
        options = {"cwd": folder, "env": environment, "pass_fds": [door.fileno()]}
        with subprocess.Popen([*command, "--fd", str(door.fileno())], **options) as server:
            try:
                yield f"http://127.0.0.1:{door.getsockname()[1]}"
            finally:
                server.terminate()


def signed_in(url, name):
    return httpx.Client(base_url=url, cookies={"token": f"{name}-token"}, timeout=60, trust_env=False)


def until(lines, outcome):
    """The stream's events, up to its rest with this outcome."""
    events, fields = [], {}
    for line in lines:
        if line:
            fields.update([line.split(": ", 1)])
            continue
        events.append(json.loads(fields["data"]))
        assert fields["id"] == events[-1]["cursor"]
        if (events[-1]["type"], events[-1].get("outcome")) == ("rested", outcome):
            return events
        fields = {}
    raise AssertionError(f"the stream ended before {outcome}: {events}")


def of_type(events, kind, field):
    return [event[field] for event in events if event["type"] == kind]


@pytest.mark.slow
def test_a_refund_is_asked_for_approved_after_a_restart_and_streamed(tmp_path):
    with FakeProvider(Answer(calls=[("refund", {"order": "7", "amount": 250})]), "It is refunded.") as fake:
        with served(tmp_path, fake) as url, signed_in(url, "ana") as ana:
            for _ in range(2):
                assert ana.post("/chats/c", json={"content": "Refund 7", "key": "k"}).status_code == 202
            with ana.stream("GET", "/chats/c/events") as stream:
                before = until(stream.iter_lines(), "waiting")
            assert of_type(before, "user_message", "text") == ["Refund 7"]
            assert of_type(before, "wait_started", "name") == ["refund"]

        with served(tmp_path, fake) as url, contextlib.ExitStack() as stack:
            ana, ben, sam, nobody = (
                stack.enter_context(signed_in(url, n)) for n in ("ana", "ben", "sam", "x")
            )
            assert nobody.post("/chats/c", json={"content": "Hi"}).status_code == 401
            assert ben.get("/chats/c/events").status_code == 404
            [waiting] = sam.get("/approvals").json()
            assert (waiting["chat"], waiting["arguments"]) == ("ana:c", {"order": "7", "amount": 250})
            decision = {"call": waiting["call"], "approve": True}
            assert ana.post("/approvals", json=decision).status_code == 403
            assert sam.post("/approvals", json={**decision, "arguments": {}}).status_code == 409
            with ana.stream(
                "GET", "/chats/c/events", headers={"last-event-id": before[-1]["cursor"]}
            ) as stream:
                assert sam.post("/approvals", json=decision).status_code == 202
                after = until(stream.iter_lines(), "answered")
            assert sam.post("/approvals", json=decision).status_code == 409
            assert of_type(after, "state_entered", "state") == ["collect", "think", "answered"]
            assert "".join(of_type(after, "text_added", "text")) == after[-1]["text"] == "It is refunded."
            assert fake.requests[-1].messages[-1].content == "Refunded 250."

            fake.add(Answer(calls=[("refund", {"order": "8", "amount": 40})]), "That is not yours.")
            ana.post("/chats/other", json={"content": "Refund 8"})
            with ana.stream("GET", "/chats/other/events") as stream:
                until(stream.iter_lines(), "answered")
            assert "this customer has no order 8" in fake.requests[-1].messages[-1].content
    with contextlib.closing(Archive(tmp_path / "chats.db")) as archive:
        assert [r.actor for r in archive.get(waiting["call"]).records if r.type == "Approve"] == ["sam"]
