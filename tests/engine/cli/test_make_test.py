import base64
import json
import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path
from urllib.parse import unquote

import pytest

from stateward.engine import Agent, App, Event, Failed, Final, Machine, hook, state
from stateward.engine.cli import pytest_check
from stateward.engine.hooks import Redact
from stateward.engine.testing import ScriptedModel, VirtualClock
from tests.support import drafts, help_desk, spawners
from tests.support.cli import folder, stateward  # noqa: F401
from tests.support.help_desk import CHAT, NAME, PERSONAL, store_chat

pytestmark = pytest.mark.usefixtures("folder")

DESK = "tests.support.help_desk:desk"
MASK = ("--mask-value", NAME, "--mask-pattern", r"CUST-\d{6}")


@pytest.fixture
def here(monkeypatch):
    """Check the written test in this process, which is quicker."""

    def failure_of(file, test):
        try:
            return runpy.run_path(str(file))[test]()
        except AssertionError as error:
            return str(error)

    monkeypatch.setattr(pytest_check, "failure_of", failure_of)


def readings(text, depth=5):
    """A text, and all that can be decoded from it."""
    yield text
    if depth:
        unescaped = re.sub(r"\\+u([0-9a-f]{4})", lambda found: chr(int(found[1], 16)), text).replace("\\", "")
        inner = [unquote(unescaped)]
        for run in set(re.findall(r"[\w+/-]{12,}", text, re.ASCII)):
            inner.append(
                base64.urlsafe_b64decode(run[: len(run) // 4 * 4 + (len(run) % 4 > 1) * 3] + "==").decode(
                    errors="ignore"
                )
            )
        for part in set(inner) - {text}:
            yield from readings(part, depth - 1)


def values_in(where):
    text = "\n".join(f"{file.name}\n{file.read_text('utf-8')}" for file in Path(where).glob("test_*"))
    everything = "\n".join(readings(text)).lower()
    return {
        value for value in PERSONAL for form in (value, value.replace(" ", "")) if form.lower() in everything
    }


def test_no_masked_value_is_left_in_any_encoding_and_the_test_passes(here):
    store_chat("stateward.db")
    plain = stateward("make-test", DESK, CHAT, "-o", "plain/test_chat.py")
    assert (
        plain.code == 0
        and "Nothing is masked, and the run holds card number (1), email address (2)" in plain.out
    )
    assert values_in("plain") == set(PERSONAL)

    done = stateward("make-test", DESK, CHAT, *MASK)
    assert done.code == 0, done.out
    assert values_in("tests") == set()
    assert re.fullmatch(r"test_chat_person\d_example_com.py", max(os.listdir("tests")))
    assert "email address (2)" in done.out and "cannot find names" in done.out and "Still in" not in done.out

    keys = [
        set(re.findall(r'"call":"([0-9a-f-]{36})"', next(Path(f).glob("*.jsonl")).read_text()))
        for f in ("plain", "tests")
    ]
    assert len(keys[0]) == len(keys[1]) > 0 and not keys[0] & keys[1]


def test_the_scan_for_values_reads_a_document_and_bytes(tmp_path):
    for encode in (base64.b64encode, base64.urlsafe_b64encode):
        for pad in ("", " ", "  "):
            (tmp_path / "test_a").write_bytes(b"x," + encode(json.dumps(pad + NAME).encode()))
            assert values_in(tmp_path) == {NAME}


@pytest.mark.slow
def test_it_passes_under_pytest_in_a_copy_with_no_store_and_fails_with_the_first_difference(folder):  # noqa: F811
    source = (
        Path(help_desk.__file__)
        .read_text("utf-8")
        .replace("model or ScriptedModel(default=play)", 'model or "openai:gpt-6"')
    )
    Path("project").mkdir()
    Path("project/desk.py").write_text(source, "utf-8")
    store_chat("stateward.db", model=ScriptedModel(default=help_desk.play, name="openai:gpt-6"))
    done = stateward("make-test", "project/desk.py:desk", CHAT, *MASK, "-o", "project/tests/test_chat.py")
    assert done.code == 0 and "The test passes" in done.out, done.out
    copy = Path(shutil.move("project", folder / "copy"))
    os.remove("stateward.db")

    def run_with(old, new):
        (copy / "desk.py").write_text(source.replace(old, new), "utf-8")
        clean = {name: value for name, value in os.environ.items() if "KEY" not in name}
        words = [sys.executable, "-B", "-P", "-m", "pytest", "-q", "-p", "no:cacheprovider"]
        return subprocess.run(words, cwd=copy, env=clean, capture_output=True, text=True).stdout

    assert "1 passed" in run_with("", "")
    assert re.search("system prompt.*Be brief.*Be kind", run_with("Be brief.", "Be kind."))
    assert "refused by the rule" in run_with("= 1_000", "= 100")


@pytest.mark.slow
def test_a_target_that_needs_a_key_to_load_is_found_out(monkeypatch):
    store_chat("stateward.db")
    monkeypatch.setenv("DESK_API_KEY", "a-key-for-the-desk")
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([*sys.path]))
    Path("keyed.py").write_text(
        "import os\nfrom tests.support.help_desk import desk\nos.environ['DESK_API_KEY']\n"
    )
    done = stateward("make-test", "keyed:desk", CHAT, "-o", "test_a.py")
    assert done.code == 1 and "KeyError: 'DESK_API_KEY'" in done.out and "with this shell's keys" in done.out


def test_the_test_tells_the_story_and_keeps_the_settings(here):
    store_chat("stateward.db", "chat-1", limit=300)
    assert stateward("make-test", DESK, "chat-1/" + child_of("chat-1"), "--set", "limit=300").code == 0
    text = Path("tests/test_chat_1.py").read_text("utf-8")
    assert "def test_chat_1_is_unchanged" in text and "desk(limit=300)" in text
    assert "#   UserQueryReceived -> think: I am" in text and '#     calls find {"email"' in text
    assert "#     a child gets Approve\n#     calls refund" in text


def child_of(id):
    with Agent(help_desk.desk(), store="stateward.db") as agent:
        return agent.get(id).children[0].id.rpartition("/")[2]


def test_the_recording_has_the_children(here):
    store_chat("stateward.db", "chat-1")
    stateward("make-test", DESK, "chat-1")
    recording = Path("tests/test_chat_1.jsonl").read_text()
    assert [line["run"]["parent"] for line in map(json.loads, recording.splitlines()) if "run" in line] == [
        None,
        "chat-1",
    ]


def test_it_says_why_a_test_does_not_pass(here):
    store_chat("stateward.db", system="Write to help@desk.test.")
    changed = stateward("make-test", DESK, CHAT, "-o", "test_a.py")
    assert (
        changed.code == 1
        and "system prompt" in changed.out
        and "does not replay on today's code" in changed.out
    )
    same = (
        "make-test",
        DESK,
        CHAT,
        "-o",
        "test_a.py",
        "--force",
        "--set",
        "system=Write to help@desk.test.",
        "--mask",
    )
    own = stateward(*same)
    assert own.code == 1 and "The code itself writes 'help@desk.test'" in own.out
    assert stateward(*same, "--keep", "help@desk.test").code == 0


class Mail(Event):
    to: str


class Sent(Event):
    pass


@state
async def post(run, mail: Mail) -> Sent:
    await run.call(deliver, mail.to, run.key)
    raise LookupError(mail.to)


async def deliver(to: str, key: str) -> None:
    pass


mailer = Machine(
    "mailer",
    post.on(Sent).to(Final("sent")),
    post.on(Failed).to(Final("lost", status="failed")),
    initial=post,
)


@pytest.mark.parametrize("kind", ["mailer", "agent", "app"])
def test_a_traceback_and_a_key_that_derives_from_the_id_are_masked_for_each_kind_of_target(here, kind):
    module = sys.modules["mail_target"] = type(sys)("mail_target")
    vars(module).update(
        mailer=mailer, agent=Agent(mailer), app=App(mailer), __file__="/elsewhere/mail_target.py"
    )
    try:
        with Agent(mailer, store="stateward.db") as agent:
            assert help_desk.EMAIL in agent.run(Mail(to=help_desk.EMAIL), id=CHAT).event.traceback
        done = stateward("make-test", f"mail_target:{kind}", CHAT, "--mask")
    finally:
        del sys.modules["mail_target"]
    assert done.code == 0, done.out
    assert values_in("tests") == set()


def test_a_fork_brings_the_children_that_it_shares_with_its_original(here):
    store_chat("stateward.db")
    with Agent(help_desk.desk(), store="stateward.db") as agent:
        fork = agent.fork(CHAT, at=len(agent.get(CHAT).records) - 3)
        agent.resume(fork.id)
    done = stateward("make-test", DESK, fork.id, *MASK)
    assert done.code == 0, done.out
    assert values_in("tests") == set()


@pytest.mark.parametrize("existing", ["test_a.py", "test_a.jsonl"])
def test_nothing_is_overwritten_unasked(here, existing):
    store_chat("stateward.db")
    Path(existing).write_text("mine")
    done = stateward("make-test", DESK, CHAT, "-o", "test_a.py")
    assert done.code == 2 and "--force" in done.err
    assert [file.read_text() for file in Path().glob("test_a.*")] == ["mine"]


def test_text_in_a_run_does_not_become_code(here):
    store_chat("stateward.db", id := '"""\'\u2028import os; os.abort() \\')
    assert stateward("make-test", DESK, id, "-o", "test_a.py").code == 0


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["--mask-pattern", "("], "is not a regular expression"),
        (["--mask-value", " "], "is empty"),
        (["--keep", "a"], "Add --mask"),
        (["-o", "a.txt"], "must be a Python file"),
        (["--assume", "thnik"], "no state 'thnik'"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(words, said):
    store_chat("stateward.db")
    done = stateward("make-test", DESK, CHAT, *words)
    assert done.code == 2 and said in done.err and not Path("tests").exists()


@hook("after", "model", "tool")
def signed(call, result):
    if call.point == "tool":
        return f"{result}!"
    return result.model_copy(
        update={"message": result.message.model_copy(update={"content": f"{result.text}!"})}
    )


@state
async def remember(run, mail: Mail) -> Sent:
    await run.memory.write("seen", mail.to, {"by": run.id})
    await run.memory.read("seen", mail.to)
    for _ in range(2):
        await run.call(deliver, mail.to, run.key)
    await run.ask(ScriptedModel("Hello"), f"Greet {mail.to}")
    return Sent()


keyed = App(Machine("keyed", remember.on(Sent).to(Final("sent")), initial=remember), hooks=[signed, Redact()])


def test_the_keys_are_those_that_the_masked_run_would_have_had(here, monkeypatch):
    """A playback finds what memory and hooks did by their keys alone."""
    monkeypatch.setitem(sys.modules, "keyed_target", module := type(sys)("keyed_target"))
    vars(module).update(keyed=keyed, __file__="/elsewhere/keyed_target.py")

    def keys_of(address, store=None):
        with Agent(keyed.machine, hooks=keyed.hooks, store=store) as agent:
            records = agent.run(Mail(to=address), id=f"to-{address}").records
        return [record.data["call"] for record in records if "call" in record.data]

    keys_of(help_desk.EMAIL, "stateward.db")
    done = stateward("make-test", "keyed_target:keyed", f"to-{help_desk.EMAIL}", "--mask", "-o", "test_a.py")
    assert done.code == 0, done.out
    assert re.findall(r'"call":"(.*?)"', Path("test_a.jsonl").read_text()) == keys_of("person1@example.com")


@state
async def tell_parent(run, draft: drafts.Draft) -> Sent:
    await run.send(run.parent, Mail(to=draft.text))
    return Sent()


def spawning():
    write = drafts.writer(drafts.reviser(help_desk.OPERATOR, f"good:{help_desk.EMAIL}"))
    child = drafts.refined(write, lambda *_: tell_parent.on(Sent).to(Final("told")), passed=tell_parent)
    return spawners.gathering(
        child,
        over=lambda log, mail: [drafts.Task(text=mail.to)] * 2,
        more=lambda wait: wait.on(Mail).stay(),
    )


def test_a_run_that_spawns_refines_and_sends_is_masked_and_still_passes(here, monkeypatch):
    monkeypatch.setitem(sys.modules, "spawning_target", module := type(sys)("spawning_target"))
    vars(module).update(spawning=spawning, __file__="/elsewhere/spawning_target.py")
    with VirtualClock() as clock, Agent(spawning(), store="stateward.db") as agent:
        agent.run(Mail(to=help_desk.EMAIL), id=CHAT)
        clock.advance(1, agent)
        stored = agent.get(CHAT)
        assert [child.path.count("write") for child in stored.children] == [2, 2]
        assert (stored.status, stored.log.count(Mail)) == ("done", 3)
    done = stateward("make-test", "spawning_target:spawning", CHAT, "--mask")
    assert done.code == 0 and "recording of 3 runs" in done.out, done.out
    assert values_in("tests") == set()
