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
    """Look at a folder, an mbox or `imaps://USER@HOST/FOLDER` every so many seconds, until cancelled.

    The IMAP password is in STATEWARD_IMAP_PASSWORD. For OAuth, `token` or STATEWARD_IMAP_TOKEN is an access
    token; a plain function is asked for one at each look.

    An outage is logged and waited out. A refused login or folder raises `StatewardError`, since trying it again
    and again can get an account locked: at once, or the third time in a row if the mailbox has worked.
    If it has worked and `token` is a function, it is tried less and less often for an hour.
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
