"""Server-sent events, split as bytes so that U+2028 and its kin inside JSON are not taken for line ends."""


class EventSplitter:
    """Takes a stream in pieces of any size, and gives its events as (name, data)."""

    def __init__(self) -> None:
        self._line: list[bytes] = []
        self._after_cr = False
        self._name = ""
        self._data: list[str] = []

    def feed(self, piece: bytes) -> list[tuple[str, str]]:
        if not piece:
            return []
        rest = piece.removeprefix(b"\n") if self._after_cr else piece
        self._after_cr = piece.endswith(b"\r")
        events = []
        for part in rest.splitlines(keepends=True):
            self._line.append(part)
            if part.endswith((b"\n", b"\r")) and (event := self._end_line()):
                events.append(event)
        return events

    def finish(self) -> list[tuple[str, str]]:
        """The last event, if the server left out the blank line after it. Its data may be cut short."""
        return self.feed(b"\r\r")

    def _end_line(self) -> tuple[str, str] | None:
        line = b"".join(self._line).rstrip(b"\r\n").decode(errors="replace").removeprefix("\ufeff")
        self._line.clear()
        if not line:
            name, data = self._name, "\n".join(self._data)
            self._name, self._data = "", []
            return (name, data) if data else None
        field, _, value = line.partition(":")
        if field == "data":
            self._data.append(value.removeprefix(" "))
        elif field == "event":
            self._name = value.strip()
        return None
