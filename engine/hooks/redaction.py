"""Masking secrets and personal data, by their shape."""

import base64
import json
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from pydantic import JsonValue

from stateward.engine.core.credentials import MASK, SENSITIVE, mask_matches
from stateward.engine.core.documents import data_url, is_text
from stateward.engine.core.joins import Child
from stateward.engine.core.limits import Limits
from stateward.engine.core.messages import Message, Reply, Request, ToolCall
from stateward.engine.core.run import Memo
from stateward.engine.core.text import Rewrite, rewritten
from stateward.engine.hooks.hook import Call, Hook, Names, Point
from stateward.engine.tools.plain import Converter

Rule = tuple[str, re.Pattern[str], Callable[[str], int]]
"""A label, a pattern, and a function that says how many characters of a match to mask: 0 if its checksum is wrong."""


def _card(text: str) -> int:
    digits = [int(character) for character in reversed(text) if character.isdigit()]
    luhn = sum(digits[::2]) + sum(sum(divmod(2 * digit, 10)) for digit in digits[1::2])
    return 0 if luhn % 10 else len(text)


def _iban(text: str) -> int:
    """The pattern takes a following word in capitals, such as EUR, for a last group, so try without those too."""
    while len(code := text.replace(" ", "")) >= 15:
        if int("".join(str(int(character, 36)) for character in code[4:] + code[:4])) % 97 == 1:
            return len(text)
        text = text.rpartition(" ")[0]
    return 0


# Each pattern starts only at a boundary or is bounded, so that none takes quadratic time.
SECRETS = (
    re.compile(
        r"(?s)()-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----.*?(?:-----END [A-Z ]{0,20}PRIVATE KEY-----|\Z)"
    ),
    re.compile(
        r"()(?<![\w-])(?:sk-[\w-]{20,}|[sr]k_(?:live|test)_\w{16,}|gh[pousr]_\w{30,}|github_pat_\w{30,}"
        r"|xox[abeprs]-[\w-]{10,}|A[KS]IA[0-9A-Z]{16}\b|AIza[\w-]{35}|eyJ[\w-]{8,}+\.[\w-]{8,}+\.[\w-]*)"
    ),
    re.compile(
        r"""(?i)((?:password|passwd|secret(?:[_-]?(?:access[_-]?)?key)?|api[_-]?key|(?:access|refresh|auth)[_-]?token)"""
        r"""["']?[ \t]{0,3}[=:][ \t]{0,3}["']?)(?:(?<=")[^"\n]+|(?<=')[^'\n]+|[^\s"',;&]+)"""
    ),
)
PERSONAL: tuple[Rule, ...] = (
    ("email", re.compile(r"(?<![\w.+-])[\w.+-]++@(?:[\w-]{1,63}\.){1,8}[^\W\d_]{2,}"), len),
    ("iban", re.compile(r"\b[A-Z]{2}\d\d(?: ?[A-Z0-9]{4}){2,7}(?: ?[A-Z0-9]{1,3})?\b", re.ASCII), _iban),
    (
        "card",
        re.compile(r"(?<![\w-])(?<!\d\.)(?:3\d{3}[ -]?\d{6}[ -]?\d{5}|[2-6]\d{3}(?:[ -]?\d{4}){3})(?![\w-])"),
        _card,
    ),
    ("ssn", re.compile(r"(?<![\w-])\d{3}-\d\d-\d{4}(?![\w-])"), len),
    (
        "phone",
        re.compile(
            r"(?<![\w+-])(?:\+\d(?:[ .()-]{0,2}\d){8,14}|(?:\(\d{3}\) ?|\d{3}[.-])\d{3}[.-]\d{4})(?![\w-])"
        ),
        len,
    ),
)
_CURSOR = re.compile(r"(?i)(?:page|next|continuation|sync)[_-]?token$")
_FILE = re.compile(
    r"data:([\w.+/-]+)(?:;charset=utf-8)?;base64,((?:[A-Za-z0-9+/]{4})*+(?:[A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?)"
)
_INPUT_POINTS = ("model", "memory.write", "handoff")
_RESULT_POINTS = ("tool", "memory.read", "state", "output")


class Redact(Hook):
    """A hook that masks secrets and personal data in prompts, tools' results, memory writes and the final output.

    It goes by the shape of the text, so it is a safety net and not a guarantee.

    - Secrets are the credentials in `deps` and the environment, fields that are named like a credential, private
      keys, JWTs and the keys of some common services.
    - Personal data is email addresses, phone numbers, card numbers, IBANs and US social security numbers. Names and
      street addresses are not found.

    A text document is masked like any other text, but what a PDF or a picture shows is not. Nor are a user's own
    events, a model's replies and tools' arguments, as the journal stores them.

    Args:
        personal: Whether to mask personal data as well as secrets.
        patterns: More to mask, as a dict from a label to a regular expression. A match becomes `[label]`.
        points: The kinds of call to mask. Inputs are masked at `"model"`, `"memory.write"` and `"handoff"`, and
            results at the others.
        only: Limits the hook to calls with this name, dependency or model provider, or with any in a list.
        id: The hook's name in the journal and on diagrams.

    Raises:
        ValueError: `"run"` is among the points.

    Example:
        ::

            from stateward.engine import Agent, UserQueryReceived
            from stateward.engine.hooks import Redact
            from stateward.engine.testing import ScriptedModel
            from stateward.machines import assistant

            model = ScriptedModel("Noted.")
            agent = Agent(assistant(model), hooks=[Redact(patterns={"customer": "CUST-[0-9]+"})])
            agent.run(UserQueryReceived(content="I am CUST-17, ana@example.com"))
            assert model.requests[0].messages[-1].content == "I am [customer], [email]"
    """

    def __init__(
        self,
        *,
        personal: bool = True,
        patterns: Mapping[str, str | re.Pattern[str]] | None = None,
        points: Sequence[Point] = ("model", "tool", "memory.write", "output"),
        only: Names | None = None,
        id: str | None = None,
    ) -> None:
        own: list[Rule] = [(label, re.compile(pattern), len) for label, pattern in (patterns or {}).items()]
        self._rules = (*own, *(PERSONAL if personal else ()))
        self._set_scope(points, only, id)
        if "run" in self.points:
            raise ValueError('a run cannot be redacted as a whole. Take "run" out of the points.')

    def before(self, call: Call) -> Any:
        return self._redacted(call, call.input) if call.point in _INPUT_POINTS else None

    def after(self, call: Call, result: Any) -> Any:
        if call.point == "tool":
            result = _unpacked(result)
        return self._redacted(call, result) if call.point in _RESULT_POINTS else None

    def _redacted(self, call: Call, value: Any) -> Any:
        earlier: dict[str, str] = call.local.get("prompt", {})  # a cache: most of a prompt repeats the last
        masked: dict[str, str] = {}

        def rewrite(text: str, name: object) -> str:
            if text and names_a_secret(name):
                return MASK
            if file := _FILE.fullmatch(text):  # a chance match in its base64 would break the file
                return _rewritten_file(file, rewrite)
            text = str(call._host.show(text))
            masked[text] = earlier.get(text) or self._masked(text)
            return masked[text]

        if isinstance(value, Request):
            call.local["prompt"] = masked
            return value.model_copy(update={"messages": tuple(_message(m, rewrite) for m in value.messages)})
        if isinstance(value, Memo):
            return value.model_copy(update={"value": rewritten(value.value, rewrite, value.key)})
        if call.point == "memory.read" and isinstance(value, list):
            return [
                self._redacted(call, item) if isinstance(item, Memo) else rewritten(item, rewrite)
                for item in value
            ]
        try:
            return rewritten(value, rewrite)
        except RecursionError:  # it is circular or very deep, so only its plain form could be journalled
            return rewritten(_converter().convert(value), rewrite)

    def _report(self, call: Call, value: Any) -> JsonValue:
        """A call's input or result as plain, masked data, for an audit log or a trace."""
        if isinstance(value, Request):  # logging the whole history on every call would be quadratic
            last = value.messages[-1].content if value.messages else ""
            value = {"messages": len(value.messages), "last": last, "tools": [t.name for t in value.tools]}
        elif isinstance(value, Reply):
            calls = [{"name": asked.name, "arguments": asked.arguments} for asked in value.message.tool_calls]
            value = {"text": value.text, "tool_calls": calls, "finish": value.finish}
        elif isinstance(value, Child):
            value = value.model_dump(exclude={"payload"})
        shown: JsonValue = self._redacted(call, call._host.show(self._redacted(call, value)))
        return shown

    def _masked(self, text: str) -> str:
        text = mask_matches(text, SECRETS)
        for rule in self._rules:
            text = _labelled(text, *rule)
        return text


SECRETS_ONLY = Redact(personal=False)


def names_a_secret(name: object) -> bool:
    """Whether a field with this name holds a credential. A page's token does not."""
    return isinstance(name, str) and bool(SENSITIVE.search(name)) and not _CURSOR.search(name)


def _converter() -> Converter:
    return Converter(Limits.payload // 2, attach=lambda attachment: attachment)


def _unpacked(result: Any) -> Any:
    """A result as plain data if it has other libraries' rows or frames, whose text could not be reached otherwise."""
    converter = _converter()
    try:
        data = converter.convert(result)
    except TypeError:
        return result
    return data if converter.has_foreign else result


def _labelled(text: str, label: str, pattern: re.Pattern[str], extent: Callable[[str], int]) -> str:
    return pattern.sub(lambda m: f"[{label}]{m[0][n:]}" if (n := extent(m[0])) else m[0], text)


def _message(message: Message, rewrite: Rewrite) -> Message:
    """Ids pair calls with results, and `provider_data` is signed, so neither is masked."""
    calls = tuple(_tool_call(call, rewrite) for call in message.tool_calls)
    content, documents = rewrite(message.content, None), rewritten(message.documents, rewrite)
    return message.model_copy(update={"content": content, "documents": documents, "tool_calls": calls})


def _rewritten_file(url: re.Match[str], rewrite: Rewrite) -> str:
    """A `data:` URL with its text masked, if it holds text."""
    if not is_text(url[1]):
        return url[0]
    text = base64.b64decode(url[2]).decode(errors="replace")
    new = rewrite(text, None)
    return url[0] if new == text else data_url(url[1], new.encode())


def _tool_call(call: ToolCall, rewrite: Rewrite) -> ToolCall:
    try:
        given = json.loads(call.arguments)
        new = rewritten(given, rewrite)
    except (ValueError, RecursionError):
        text = rewrite(call.arguments, None)
    else:
        text = call.arguments if new is given else json.dumps(new, ensure_ascii=False)
    return call.model_copy(update={"arguments": text})
