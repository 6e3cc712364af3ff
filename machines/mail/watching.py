"""Starting a run for each mail that arrives in an IMAP mailbox or a folder."""

import logging
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import NoReturn

import anyio

from stateward.engine import Agent, BadInput, Failure, RunNotFound, StatewardError
from stateward.machines.durations import seconds
from stateward.machines.mail.events import MailReceived
from stateward.machines.mail.files import mail_files, read_mail
from stateward.machines.mail.login import Token
from stateward.machines.mail.message import Mail
from stateward.machines.mail.servers import ImapFolder, Server

logger = logging.getLogger("stateward.inbox")

_MAX_REFUSALS = 3
"""In a row, from a mailbox that has worked. Microsoft 365, for one, refuses a good login now and then."""
_TOKEN_PATIENCE = 3600.0
"""Seconds for which a token's function may give tokens that are refused, as it does while it cannot refresh."""
_LONGEST_WAIT = 900.0


class LocalFolder:
    """Mail on disk. A file is read once it is unchanged between two polls, so half a mail is never answered."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._last: set[tuple[Path, int, int]] = set()
        self._read: set[tuple[Path, int, int]] = set()

    def new_mail(self) -> list[Mail | BadInput]:
        if not self._path.exists():
            raise Failure("permanent", f"{self._path} does not exist")
        present = set()
        for file in mail_files(self._path):
            with suppress(FileNotFoundError):  # a mail program may move it at any moment
                status = file.stat()
                present.add((file, status.st_mtime_ns, status.st_size))
        stable = present & self._last
        found = [mail for file, *_ in sorted(stable - self._read) for mail in read_mail(file)]
        self._last, self._read = present, stable
        return found


def source_at(place: str | Path, token: Token | None) -> ImapFolder | LocalFolder:
    if "://" in str(place):
        return ImapFolder(Server.at(str(place), "imap", token))
    return LocalFolder(Path(place).expanduser())


async def watch(
    agent: Agent, place: str | Path, *, every: float | timedelta = 30.0, token: Token | None = None
) -> NoReturn:
    """Start a run for each mail that arrives in a folder or an IMAP mailbox, until cancelled.

    A mail that already has a run is passed over. If the mailbox cannot be reached, that is logged and it is tried
    again.

    Args:
        agent: An agent of the `inbox` machine.
        place: A folder, an mbox, or `imaps://USER@HOST/FOLDER` (`imap://` for STARTTLS). Put the IMAP password in
            `STATEWARD_IMAP_PASSWORD`.
        every: The time between looks, in seconds or as a `timedelta`.
        token: An OAuth access token to use in place of the password, or a plain function that is asked for one at
            each look. The default is `STATEWARD_IMAP_TOKEN`.

    Raises:
        StatewardError: If `place` is not valid or does not exist, or the server refuses the login or the folder.
            Trying a refused login again and again can get an account locked, so this is raised at once. If the
            mailbox has worked before, it is raised at the third refusal in a row; and if `token` is also a
            function, only after an hour of trying less and less often.
        ValueError: If `every` is not above zero.
    """
    source, every = source_at(place, token), seconds(every, "every")
    patience = _TOKEN_PATIENCE if callable(token) else 0.0
    down, has_worked = False, False
    waits: list[float] = []  # one for each refusal since the mailbox last answered
    while True:
        wait = every
        try:
            arrivals = await anyio.to_thread.run_sync(source.new_mail, abandon_on_cancel=True)
        except (Failure, OSError) as failure:
            plan = f"every {every:g} s"
            if isinstance(failure, Failure) and failure.kind != "transient":
                if not has_worked or (len(waits) + 1 >= _MAX_REFUSALS and sum(waits) >= patience):
                    raise StatewardError(f"cannot watch for mail: {failure}") from None
                if patience:
                    plan = "for an hour, less and less often"
                    wait = max(every, min(4 * waits[-1], _LONGEST_WAIT)) if waits else every
                down = down and bool(waits)  # the first refusal is news, even in an outage
                waits.append(wait)
            if not down:
                logger.warning("%s. Trying again %s.", str(failure).rstrip("."), plan)
            arrivals, down = [], True
        else:
            if down:
                logger.warning("The mailbox answers again.")
            down, has_worked, waits = False, True, []
        for mail in arrivals:
            if isinstance(mail, BadInput):
                logger.warning("%s", mail.message)
                continue
            try:
                agent.get(mail.identity)
            except RunNotFound:
                await agent.arun(MailReceived(mail=mail), id=mail.identity)
        await anyio.sleep(wait)
