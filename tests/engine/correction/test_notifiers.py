import email
import email.policy
import ssl

import pytest
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult

from stateward.engine import Failure
from stateward.engine.correction import MailNotifier, Notice, WebhookNotifier, notifier
from stateward.machines.practice import Service
from tests.support.loopback import free_port, private_tls

NOTICE = Notice(subject="café is down\r\nBcc: else@example.com", body="Ünïcode\n.\nend", key="k")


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
    (authority, served), trusting = private_tls(), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    authority.configure_trust(trusting)
    mailbox, port = Mailbox(), free_port()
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
