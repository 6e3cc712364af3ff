"""Making tools' results uniform before a model or the journal sees them."""

import re
import unicodedata
from collections.abc import Callable
from typing import Any

from stateward.engine.core.text import rewritten
from stateward.engine.hooks.hook import Call, Hook, Names
from stateward.engine.hooks.notes import clipped
from stateward.engine.hooks.trimming import SHORTEST
from stateward.engine.loop import threads

# Terminal colours, control characters, and the invisible ones that can hide words from a person. The joiners
# stay, since Persian and emoji need them.
_NOISE = re.compile(
    r"\x1b\[[0-?]*[ -/]*[@-~]|[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]"
    r"|[\u200b\u202a-\u202e\u2066-\u2069\ufeff\ud800-\udfff\U000e0000-\U000e007f]"
)


class Normalise(Hook):
    """A hook that cleans each string in a tool's result, before a model or the journal sees it.

    Text is put in Unicode's NFC form, with Unix line ends. Terminal colour codes, control characters and invisible
    characters are removed.

    Args:
        convert: A function, plain or async, that is applied to the whole result first. What it returns must fit the
            tool's return type.
        longest: The most characters in one string. A longer one keeps its start and its end.
        only: Limits the hook to calls with this name, dependency or model provider, or with any in a list.
        id: The hook's name in the journal and on diagrams.

    Raises:
        ValueError: `longest` is less than 200.
    """

    def __init__(
        self,
        convert: Callable[[Any], Any] | None = None,
        *,
        longest: int | None = None,
        only: Names | None = None,
        id: str | None = None,
    ) -> None:
        if longest is not None and longest < SHORTEST:
            raise ValueError(f"Normalise(longest={longest!r}) leaves too little. Use {SHORTEST} or more.")
        self._convert, self._longest = convert, longest
        self._set_scope(("tool",), only, id)

    async def after(self, call: Call, result: Any) -> Any:
        if self._convert is not None:
            result = await threads.resolved(self._convert(result))
        return rewritten(result, self._clean)

    def _clean(self, text: str, name: object) -> str:
        text = unicodedata.normalize("NFC", _NOISE.sub("", text)).replace("\r\n", "\n").replace("\r", "\n")
        return text if self._longest is None else clipped(text, self._longest)
