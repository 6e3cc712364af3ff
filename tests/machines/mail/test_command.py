import json
import os
import shutil
import subprocess

import pytest

from tests.machines.mail.messages import ROBIN, SAMPLES, opened, raw, text_of
from tests.support.cli import PROGRAM, started, stateward

pytestmark = pytest.mark.usefixtures("folder")
LIVE = os.environ.get("STATEWARD_LIVE_URL")


def test_a_batch_runs_past_a_file_that_is_not_mail_and_takes_each_mail_once(tmp_path):
    shutil.copytree(SAMPLES / "mail", "mail")
    (tmp_path / "mail/0-notes.txt").write_text("Eggs")
    (tmp_path / "mail/copy.eml").write_bytes((SAMPLES / "mail/1-samples.eml").read_text().encode("utf-16"))
    result = stateward("run", "inbox", "mail", "--json")
    assert sorted({line["id"]: line["state"] for line in result.lines if "state" in line}.values()) == [
        "review", "review", "skipped",
    ]  # fmt: skip
    [complaint] = [line for line in result.err.splitlines() if "0-notes.txt" in line]
    assert "not an email" in complaint


def test_the_writer_sees_the_recipient_the_draft_and_that_no_model_wrote_it(tmp_path):
    (tmp_path / "one.eml").write_bytes(raw(Reply_To="desk@example.com"))
    result = stateward("run", "inbox", "one.eml", "--id", "one", "--set", f"articles={SAMPLES / 'articles'}")
    assert result.code == 3
    assert all(text in result.out for text in ("To: desk@example.com", "Rooftop Bees", "no model is set"))
    edited = stateward("send", "one", "Edit", '{"content": "My own words."}')
    [reply] = (tmp_path / "outbox").iterdir()
    assert edited.code == 0 and reply.name in edited.out
    assert text_of(reply.read_bytes()).startswith("My own words.")


@pytest.mark.slow
def test_a_process_killed_while_sending_leaves_the_reply_sent_once(tmp_path, smtp):
    office = smtp(lambda: sender.kill() or "drop")
    (tmp_path / "one.eml").write_bytes(raw())
    stateward(
        "run", "inbox", "one.eml", "--id", "one", "--set", f"smtp={office.url}", "--set", f"writer={ROBIN}"
    )
    with started("send", "one", "Approve") as sender:
        assert sender.wait(60) != 0
    resumed = stateward("resume", "one")
    assert resumed.code == 3 and "a plain TryAgain is refused" in resumed.out
    assert len(office.received) == 1


@pytest.mark.parametrize(
    ("setting", "fix"),
    [
        ("writer=Robin", "Name <name@example.com>"),
        ("hours=17-9", "forwards"),
        ("hours=mornings", "9-17"),
        ("every=0", "above zero"),
        ("timezone=Mars", "Europe/Berlin"),
        ("smtp=smtps://robin@127.0.0.1", "needs writer"),
        ("calendar=https://127.0.0.1/private.ics", "STATEWARD_CALENDAR"),
        ("watch=pop://127.0.0.1", "imaps://USER@HOST"),
    ],
)
def test_a_wrong_setting_is_refused_with_its_fix(setting, fix):
    result = stateward("run", "inbox", str(SAMPLES / "mail"), "--set", setting)
    assert result.code == 2 and fix in result.err


@pytest.mark.live
@pytest.mark.skipif(not LIVE, reason="STATEWARD_LIVE_URL names no model server")
@pytest.mark.timeout(900)
def test_a_real_model_drafts_a_reply_that_a_second_process_approves(tmp_path):
    command = ["run", "inbox", SAMPLES / "mail/1-samples.eml", "--model", "openai:smol", "--base-url", LIVE]
    ran = subprocess.run([*PROGRAM, *command, "--json"], capture_output=True, text=True)
    outcome = json.loads(ran.stdout)
    assert (ran.returncode, outcome["state"], outcome["degraded"]) == (3, "review", False)
    assert outcome["usage"]["output_tokens"] > 0

    subprocess.run([*PROGRAM, "send", outcome["id"], "Approve"], check=True)
    [reply] = (tmp_path / "outbox").glob("*.eml")
    assert text_of(reply.read_bytes()).startswith(outcome["event"]["data"]["content"])
    assert opened(reply.read_bytes())["In-Reply-To"] == "<bees-1@magazine.example.com>"
