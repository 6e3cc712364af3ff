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
from stateward.machines.mail.message import Mail
from stateward.machines.mail.servers import ImapFolder, Server

logger = logging.getLogger("stateward.inbox")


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


def source_at(place: str | Path) -> ImapFolder | LocalFolder:
    if "://" in str(place):
        return ImapFolder(Server.at(str(place), "imap"))
    return LocalFolder(Path(place).expanduser())


async def watch(agent: Agent, place: str | Path, *, every: float | timedelta = 30.0) -> NoReturn:
    """Look at a folder, an mbox or `imaps://USER@HOST/FOLDER` every so many seconds, until cancelled.

    The IMAP password is in STATEWARD_IMAP_PASSWORD. An outage is logged and waited out. A wrong password or
    folder raises `StatewardError`, since trying it again and again can get an account locked.
    """
    source, every, down = source_at(place), seconds(every, "every"), False
    while True:
        try:
            arrivals = await anyio.to_thread.run_sync(source.new_mail, abandon_on_cancel=True)
        except Failure as failure:
            if failure.kind != "transient":
                raise StatewardError(f"cannot watch for mail: {failure}") from None
            if not down:
                logger.warning("%s. Trying again every %g s.", failure, every)
            arrivals, down = [], True
        else:
            if down:
                logger.warning("The mailbox answers again.")
            down = False
        for mail in arrivals:
            if isinstance(mail, BadInput):
                logger.warning("%s", mail.message)
                continue
            try:
                agent.get(mail.identity)
            except RunNotFound:
                await agent.arun(MailReceived(mail=mail), id=mail.identity)
        await anyio.sleep(every)
