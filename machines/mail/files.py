"""Finding the mail in a file or folder: .eml, mbox and Maildir."""

import codecs
import io
import re
from collections.abc import Iterator
from pathlib import Path

from stateward.engine import BadInput
from stateward.machines.mail.message import Mail, NotMail, parse_mail
from stateward.machines.mail.text import UTF16_MARKS

# `mailbox.mbox` splits at any line that starts with "From ", and cannot read past a byte-order mark.
_SEPARATOR = re.compile(rb"From (\S+ +\w{3},? .*\d:\d\d.*)?\s*$")
_MBOX_HANDLED = re.compile(rb"(?m)^X-Status: *[A-Z]*[ADT]")
_MAILDIR_HANDLED = re.compile(r"[:;!]2,[A-Z]*[DRT]")


def read_mail(path: str | Path) -> Iterator[Mail | BadInput]:
    """Read the mail in a file or a folder.

    Mail that a mail program has marked as answered, deleted or a draft is left out.

    Args:
        path: An .eml file, an mbox, a Maildir, or a folder of these.

    Yields:
        A `Mail` for each message, and a `BadInput` that says why for each thing that cannot be read as mail.
    """
    for file in mail_files(Path(path)):
        try:
            yield from _read_file(file)
        except OSError as error:
            yield BadInput(f"{file} cannot be read: {error.strerror}.")


def mail_files(path: Path) -> Iterator[Path]:
    if not path.is_dir():
        yield path
    elif (path / "cur").is_dir() or ((path / "new").is_dir() and (path / "tmp").is_dir()):
        files = (file for folder in ("cur", "new") for file in sorted(path.glob(f"{folder}/[!.]*")))
        yield from (file for file in files if not _MAILDIR_HANDLED.search(file.name))
    else:
        for entry in sorted(path.glob("[!.]*")):
            if entry.is_file() or (entry.is_dir() and not entry.is_symlink()):
                yield from mail_files(entry)


def parse_or_report(raw: bytes, source: str) -> Mail | BadInput:
    try:
        return parse_mail(raw)
    except NotMail as error:
        return BadInput(f"{source} is not an email: {error}.")


def _read_file(file: Path) -> Iterator[Mail | BadInput]:
    lines = _lines(file)
    first = next((line for line in lines if line.strip()), b"")
    if not first.startswith(b"From "):
        yield parse_or_report(first + b"".join(lines), str(file))
        return
    for number, raw in enumerate(_split_mbox(lines), 1):
        if not _MBOX_HANDLED.search(raw.partition(b"\n\n")[0]):
            yield parse_or_report(raw, f"{file}, message {number}")


def _split_mbox(lines: Iterator[bytes]) -> Iterator[bytes]:
    message: list[bytes] = []
    for line in lines:
        if _SEPARATOR.match(line):
            yield b"".join(message)
            message = []
        else:
            message.append(line)
    yield b"".join(message)


def _lines(file: Path) -> Iterator[bytes]:
    """The file's lines, each ending in LF. They are streamed, since an mbox may be gigabytes long."""
    with file.open("rb") as stream:
        is_utf16 = stream.peek(2).startswith(UTF16_MARKS)
        # Latin-1 leaves the bytes as they are, for each part to be decoded by its own charset.
        with io.TextIOWrapper(stream, "utf-16" if is_utf16 else "latin-1", "replace") as text:
            for line in text:
                yield line.encode("utf-8" if is_utf16 else "latin-1").removeprefix(codecs.BOM_UTF8)
