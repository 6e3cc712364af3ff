"""Real mail servers on loopback, with certificates from an authority that only these tests trust."""

import base64
import getpass
import os
import shutil
import socket
import ssl
import subprocess
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from types import SimpleNamespace

import pytest
import trustme
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult

from tests.machines.mail.messages import PASSWORD
from tests.support.loopback import free_port


@pytest.fixture(scope="session")
def certificates():
    authority = trustme.CA()
    with authority.cert_pem.tempfile() as path:
        yield path, authority.issue_cert("127.0.0.1")


@pytest.fixture
def certificate(certificates, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", certificates[0])
    monkeypatch.setenv("STATEWARD_SMTP_PASSWORD", PASSWORD)
    monkeypatch.setenv("STATEWARD_IMAP_PASSWORD", PASSWORD)
    return certificates[1]


class PostOffice:
    """Answers each DATA from `script`, then accepts. "drop" takes the mail and hangs up without a word."""

    def __init__(self, script):
        self.script, self.received, self.logins, self.tokens = list(script), [], 0, []

    def check(self, server, session, envelope, mechanism, login):
        self.logins += 1
        return AuthResult(success=login == (b"robin@example.com", PASSWORD.encode()), handled=False)

    async def auth_XOAUTH2(self, server, arguments):
        """As Gmail does, it reports a bad token in a challenge, and wants an empty answer before it refuses."""
        sent = base64.b64decode(arguments[1]) if arguments[1:] else await server.challenge_auth("")
        self.tokens.append(
            sent.decode().removeprefix("user=robin@example.com\1auth=Bearer ").removesuffix("\1\1")
        )
        if not self.tokens[-1].startswith("good"):
            assert await server.challenge_auth('{"status": "401"}') == b""
        return AuthResult(success=self.tokens[-1].startswith("good"), handled=False)

    async def handle_DATA(self, server, session, envelope):
        answer = self.script.pop(0) if self.script else "250 OK"
        answer = answer() if callable(answer) else answer
        if answer in ("drop", "250 OK"):
            self.received.append(envelope)
        if answer == "drop":
            server.transport.abort()
        return answer


@pytest.fixture
def smtp(certificate):
    def start(*script, tls="starttls"):
        office, context = PostOffice(script), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        certificate.configure_cert(context)
        server = Controller(
            office,
            "127.0.0.1",
            free_port(),
            server_hostname="mail.example.com",
            authenticator=office.check,
            auth_require_tls=False,
            **{"starttls": {"tls_context": context}, "implicit": {"ssl_context": context}, None: {}}[tls],
        )
        server.start()
        running.callback(server.stop)
        office.url = f"smtp{'s' * (tls == 'implicit')}://robin%40example.com@127.0.0.1:{server.port}"
        return office

    with ExitStack() as running:
        yield start


DOVECOT = """
base_dir = {home}/run
state_dir = {home}/state
log_path = {home}/log
protocols = imap
listen = 127.0.0.1
ssl = required
ssl_cert = <{home}/server.pem
ssl_key = <{home}/server.pem
auth_failure_delay = 0
auth_mechanisms = plain xoauth2
default_internal_user = {user}
default_internal_group = {group}
default_login_user = {user}
first_valid_uid = 1
mail_location = maildir:{home}/mail/%u
passdb {{
  driver = checkpassword
  args = {home}/no-such-program
  username_filter = backend-down
  result_internalfail = return-fail
  result_failure = return-fail
}}
passdb {{
  driver = static
  args = password={password} nodelay=y
}}
userdb {{
  driver = static
  args = uid={user} gid={group}
}}
service anvil {{
  chroot =
  unix_listener anvil-auth-penalty {{
    mode = 0
  }}
}}
service imap-login {{
  chroot =
  inet_listener imap {{
    port = {plain}
  }}
  inet_listener imaps {{
    port = {secure}
  }}
}}
"""


@pytest.fixture(scope="session")
def dovecot(certificates):
    program = shutil.which("dovecot", path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")
    if program is None:
        pytest.skip("Dovecot is not installed (apt-get install dovecot-imapd)")
    version = subprocess.check_output([program, "--version"], text=True)
    if not version.startswith("2.3"):
        pytest.skip(f"the test's configuration is for Dovecot 2.3, and this is {version}")
    import grp
    import pwd

    user = pwd.getpwnam("nobody" if os.getuid() == 0 else getpass.getuser())  # it will not serve as root
    ports = SimpleNamespace(plain=free_port(), secure=free_port())
    with tempfile.TemporaryDirectory() as folder:
        home, group = Path(folder), grp.getgrgid(user.pw_gid).gr_name
        shutil.chown(home, user.pw_uid, user.pw_gid)
        certificates[1].private_key_and_cert_chain_pem.write_to_path(home / "server.pem")
        values = {"home": home, "user": user.pw_name, "group": group, "password": PASSWORD, **vars(ports)}
        (home / "conf").write_text(DOVECOT.format(**values))
        with subprocess.Popen([program, "-F", "-c", home / "conf"]) as process:
            try:
                while process.poll() is None:
                    with suppress(OSError), socket.create_connection(("127.0.0.1", ports.plain)):
                        break
                    time.sleep(0.02)
                assert process.poll() is None
                yield ports
            finally:
                process.terminate()
