import ssl

import anyio
import pytest
from imapclient import IMAPClient

from stateward.engine import Agent, Approve, StatewardError, Transition
from stateward.machines import inbox
from stateward.machines.mail import Desk, watch
from stateward.machines.mail.servers import ImapFolder
from stateward.machines.mail.watching import LocalFolder
from tests.machines.mail.messages import PASSWORD, ROBIN, mail, opened, raw
from tests.support.kit import eventually


def test_a_file_is_read_once_and_only_when_it_has_stopped_growing(tmp_path):
    folder, file = LocalFolder(tmp_path), tmp_path / "one.eml"
    file.write_bytes(raw()[:-10])
    assert folder.new_mail() == []
    file.write_bytes(raw())
    assert [folder.new_mail() for _ in range(3)] == [[], [mail()], []]


async def watch_until_review(agent, place):
    async with anyio.create_task_group() as tasks:
        reached = anyio.Event()

        async def notice(move):
            if move.target == "review":
                reached.set()

        agent.subscribe(Transition, notice)
        tasks.start_soon(lambda: watch(agent, place, every=0.01))
        with anyio.fail_after(30):
            await reached.wait()
        tasks.cancel_scope.cancel()


@pytest.mark.anyio
async def test_a_watched_folder_starts_runs_and_names_what_is_not_mail(tmp_path, caplog):
    (tmp_path / "a.txt").write_text("Eggs")
    (tmp_path / "b.eml").write_bytes(raw())
    async with Agent(inbox(), deps=Desk(outbox=tmp_path / ".out")) as agent:
        await watch_until_review(agent, tmp_path)
        assert [run.id for run in agent.runs()] == [mail().identity]
    assert caplog.text.count("a.txt is not an email") == 1


@pytest.mark.anyio
async def test_an_outage_is_told_once_and_so_is_its_end(certificate, closed_port, caplog, monkeypatch):
    looks, look = [], ImapFolder.new_mail

    def down_for_three_looks(mailbox):
        looks.append(mailbox)
        return look(mailbox) if len(looks) <= 3 else []

    monkeypatch.setattr(ImapFolder, "new_mail", down_for_three_looks)
    async with Agent(inbox(), deps=Desk()) as agent, anyio.create_task_group() as tasks:
        tasks.start_soon(lambda: watch(agent, f"imaps://robin@127.0.0.1:{closed_port}", every=0.001))
        await eventually(lambda: len(looks) > 5)
        tasks.cancel_scope.cancel()
    assert caplog.text.count("no answer from") == caplog.text.count("answers again") == 1


@pytest.mark.anyio
async def test_a_wrong_place_stops_the_watch(tmp_path):
    async with Agent(inbox(), deps=Desk()) as agent:
        with pytest.raises(StatewardError, match="typo does not exist"):
            await watch(agent, tmp_path / "typo")


@pytest.mark.imap
@pytest.mark.anyio
async def test_mail_comes_by_imap_and_its_reply_leaves_by_smtp(dovecot, smtp, tmp_path):
    office, user = smtp(), tmp_path.name
    with IMAPClient("127.0.0.1", dovecot.secure, ssl_context=ssl.create_default_context()) as client:
        client.login(user, PASSWORD)
        client.append("INBOX", raw())
    async with Agent(inbox(), deps=Desk(writer=str(ROBIN), smtp=office.url, outbox=tmp_path)) as agent:
        await watch_until_review(agent, f"imaps://{user}@127.0.0.1:{dovecot.secure}")
        assert (await agent.asend(mail().identity, Approve())).state == "answered"
    [envelope] = office.received
    assert opened(envelope.content)["In-Reply-To"] == "<1@example.com>"
