"""The folder of replies and invitations. A reply's file is the proof that its mail was answered."""

import os
import tempfile
from pathlib import Path
from typing import NamedTuple

from stateward.machines.mail.message import Mail


class Outbox(NamedTuple):
    """Names the files of each mail in `folder`."""

    folder: Path

    def reply(self, mail: Mail) -> Path:
        return self.folder / f"{mail.identity}.eml"

    def invitation(self, mail: Mail) -> Path:
        return self.folder / f"{mail.identity}.ics"

    def invitations(self) -> list[Path]:
        return sorted(self.folder.glob("mail-*.ics"))


def write_once(path: Path, data: bytes) -> bool:
    """Create the file atomically. If it already exists, leave it alone and return False."""
    path.parent.mkdir(parents=True, exist_ok=True)
    handle, temporary = tempfile.mkstemp(prefix=".", dir=path.parent)
    try:
        with os.fdopen(handle, "wb") as stream:
            stream.write(data)
            stream.flush()
            os.fsync(handle)
        os.link(temporary, path)  # unlike a rename, this fails if another process got there first
    except FileExistsError:
        return False
    finally:
        os.unlink(temporary)
    return True
