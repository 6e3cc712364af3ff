import email
import email.policy
import socket
import ssl

import anyio
import pytest
import trustme
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult

from stateward.engine import Agent, Failure, Retry, State, recover
from stateward.engine.correction import MailNotifier, Notice, Notified, WebhookNotifier, notifier, page
from stateward.machines.practice import Service
from tests.support.kit import Answer, done, gave_up
from tests.support.regions import BAD, leaning, noted
from tests.support.time import virtual

NOTICE = Notice(subject="café is down\r\nBcc: else@example.com", body="Ünïcode\n.\nend", key="k")


def escalating(*notifiers):
    ask = State("ask")
    ask.on_enter(page(*notifiers))
    return leaning(
        lambda work: recover(work, retry=Retry(attempts=2), escalate=ask),
        lambda work: [ask.on(Answer).to(done), ask.after(3600).to(gave_up)],
    )


@virtual
async def test_a_person_hears_what_was_tried_and_the_run_goes_on_from_the_answer():
    told = []
    agent = Agent(escalating(told.append))
    outcome = await agent.arun(BAD, id="order-7")
    (notice,) = told
    assert notice.subject == "leaning needs a person: run 'order-7' is in 'ask'"
    assert notice.tried == (
        "work, try 1: transient: HTTP 500 (1 failure in 10 minutes from eu, in 1 call)",
        "work, try 2: transient: HTTP 500 (2 failures in 10 minutes from eu, in 2 calls)",
    )
    assert (notice.takes, notice.deadline.timestamp()) == (
        ("Answer",),
        pytest.approx(outcome.deadline, abs=1e-3),
    )
    assert all(line in notice.body for line in (*notice.tried, "Send run 'order-7' Answer by 20"))
    assert (await agent.asend("order-7", Answer())).status == "done"


@virtual
async def test_with_no_answer_the_deadline_decides_and_the_log_is_the_default(caplog):
    agent = Agent(escalating())
    await agent.arun(BAD, id="r")
    assert "leaning needs a person" in caplog.text
    await anyio.sleep(3600)
    assert (await agent.aresume("r")).state == "gave_up"


@virtual
async def test_a_notifier_that_fails_is_tried_again_and_never_ends_the_wait(caplog):
    told = []

    async def broken(notice):
        raise ConnectionError("no route")

    outcome = await Agent(escalating(broken, told.append)).arun(BAD)
    assert [one["error"] for one in noted(outcome, Notified)] == ["no route", "", "no route", "no route"]
    assert (outcome.status, len(told), "What was tried" in caplog.text) == ("waiting", 1, False)
    assert (await Agent(escalating(broken)).arun(BAD)).status == "waiting"
    assert "What was tried" in caplog.text


@pytest.mark.anyio
async def test_a_webhook_gets_json_with_a_steady_key_and_its_path_stays_out_of_errors():
    with Service({"POST /hooks/s3cret": lambda request: {}}) as service:
        service.fail("POST /hooks/s3cret", 503, times=1)
        with pytest.raises(Failure, match=r"^127.0.0.1 answered HTTP 503.$"):
            await notifier(f"{service.url}/hooks/s3cret")(NOTICE)
        async with service.client() as client:
            await WebhookNotifier(f"{service.url}/hooks/s3cret", headers={"X-Team": "ops"}, client=client)(
                NOTICE
            )
    first, second = service.requests
    assert (Notice(**second.body), second.headers["x-team"]) == (NOTICE, "ops")
    assert first.headers["idempotency-key"] == second.headers["idempotency-key"]


class Mailbox(list):
    async def handle_DATA(self, server, session, envelope):
        self.append(
            (envelope.rcpt_tos, email.message_from_bytes(envelope.content, policy=email.policy.default))
        )
        return "250 OK"


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:Requiring AUTH")
@pytest.mark.parametrize("security", ["none", "starttls", "tls"])
def test_mail_reaches_a_real_server_and_a_subject_cannot_add_a_header(security):
    authority, mailbox = trustme.CA(), Mailbox()
    served, trusting = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    authority.issue_cert("127.0.0.1").configure_cert(served)
    authority.configure_trust(trusting)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    login = {
        "authenticator": lambda *given: AuthResult(success=given[-1].password == b"pw"),
        "auth_required": True,
    }
    options = {
        "none": {},
        "starttls": {"tls_context": served, **login},
        "tls": {"ssl_context": served, "auth_require_tls": False, **login},
    }
    server = Controller(mailbox, "127.0.0.1", port, server_hostname="localhost", **options[security])
    server.start()
    try:
        if security == "none":
            notifier(f"smtp://127.0.0.1:{port}?to=ops+eu@example.com&from=bot@example.com&security=none")(
                NOTICE
            )
        else:
            addresses = {"to": "ops+eu@example.com", "sender": "bot@example.com", "port": port}
            MailNotifier(
                "127.0.0.1", security=security, user="bot", password="pw", ssl_context=trusting, **addresses
            )(NOTICE)
    finally:
        server.stop()
    ((recipients, mail),) = mailbox
    assert (recipients, mail["Bcc"]) == (["ops+eu@example.com"], None)
    assert mail["Subject"].startswith("café is down")
    assert mail.get_content().splitlines() == NOTICE.body.splitlines()


@pytest.mark.parametrize(
    ("address", "fix"),
    [
        ("ops@example.com", "smtp://user@host"),
        ("smtp://example.com?to=ops&from=bot", "addresses"),
        ("smtp://bot@example.com?to=a@example.com&from=b@example.com&security=none", "in the clear"),
        ("https://", "a host"),
    ],
)
def test_a_bad_address_names_the_fix(address, fix, monkeypatch):
    monkeypatch.setenv("STATEWARD_NOTIFY", address)
    with pytest.raises(ValueError, match=fix):
        notifier()
