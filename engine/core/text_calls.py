"""Finds a tool call that a model wrote as text, as happens when a server does not know the model's format.

Such a call is never run, since it may be quoted from a document. It is told from an answer that explains or quotes
a call by the words round it. In doubt it counts as a call: that costs one more try, in which the model can mark its
quotation, while the other mistake gives a user markup for an answer.

Every pattern starts at a fixed mark and reads a bounded way on, so the time is linear in the text.
"""

# ruff: noqa: RUF001 (the marks of some formats are not ASCII)

import bisect
import functools
import itertools
import re
from collections.abc import Collection, Iterable, Iterator
from operator import attrgetter
from typing import NamedTuple

from stateward.engine.core.text import strip_fence

_NAME = r"(?:(?:functions|default_api|tools)\.)?(?P<name>[\w-]{1,64}+)"
_GAP = r"\s{0,40}+"
_QUOTE = r"""\\?["']"""
_NAME_KEYS = "name|tool|tool_name|function|function_name|action|recipient_name"
_ARGUMENT_KEYS = "arguments|parameters|args|params|input|action_input|tool_input|tool_args|kwargs"

_MARK = (
    r"<[|｜]?(?:\w{1,12}:)?(?:tool[_▁]?calls?(?:[_▁]\w{1,20})?|tool_use|tool_code|function_?calls?|python_tag"
    r"|python_start|start_function_call|START_ACTION|action_start)[|｜]?>|\[TOOL_(?:CALLS|REQUEST)\]|functools\["
)
_MARKED = (
    # Hermes, Qwen, GLM, Mistral, Kimi, Gemma and DeepSeek 3.1 have the name straight after a mark of their own.
    rf"(?:{_MARK}){_GAP}\[?(?:call:|print\()?{_NAME}(?={_GAP}(?:[({{<\[]|[:.]\w|\Z))",
    rf"<｜tool▁sep｜>{_NAME}",  # DeepSeek 3 and R1
    rf"<(?:function={_GAP}|(?:｜DSML｜|\w{{1,12}}:)?(?:invoke|function|tool|tool_call|tool_use) name=)"
    rf"(?:{_QUOTE})?{_NAME}",
    rf"<(?:function|tool_name)>{_GAP}{_NAME}{_GAP}[<{{]",
    rf"<(?:tool_call|tool_use|function_call|invoke|tool)>{_GAP}<name>{_NAME}",
    rf"(?:<\|channel\|>\w{{1,12}} |commentary |assistant )?to={_NAME}(?= ?(?:<\||json|code|{{))",  # gpt-oss
    rf"(?m:^)\**Action:\** {{0,4}}`?{_NAME}`?{_GAP}(?:\**Action Input:|[\[(])",  # ReAct
    # A call as a transcript shows it: "Tool: f" and then "Arguments: {", or "[Calling f with {".
    rf"(?m:^)\**(?:Tool|Function)(?: name)?:\** {{0,4}}`?{_NAME}`?{_GAP}\**(?:{_ARGUMENT_KEYS}):\**"
    rf"(?:{_GAP}(?:{{|```|\w{{1,64}}=)|\n {{1,8}}\w{{1,64}}:)",
    rf"(?m:^)\[?(?:(?:Tool|Function)[ _]call|Calling(?: tool| function)?):? `?{_NAME}`?"
    r"(?:\(|(?: with)?(?: arguments| args)?:? ?{)",
    rf"✿FUNCTION✿: {_NAME}",
    rf"```tool_(?:code|call){_GAP}\[?(?:print\()?{_NAME}\(",
)
_OPENED = (
    rf"(?:{_MARK})(?:{_GAP}(?:[{{<\[]|\Z|(?:call:)?[\w.-]{{1,64}}+\n?[({{<\[])|\n?[\w.-]{{1,64}}+\Z)"
    r"|<function=\w|<｜DSML｜invoke|to=functions\.|✿FUNCTION✿:|```tool_(?:code|call)\n"
)
"""The start of a call in a model's own markup, which is one even if it is cut off or names no tool on offer."""
_TOKEN = r"<[|｜][^\s<>]{1,40}>|</?(?:s|eos|end_of_turn|tool_call)>|\[(?:/?INST|TOOL_CALLS)\]"
_ONLY_TOKENS = rf"(?:[\s\u200b-\u200d\ufeff]|{_TOKEN})++"
_AS_KEY = rf'(?m:^)\[?{{{_GAP}"{_NAME}"{_GAP}:{_GAP}{{'
_IN_JSON = rf"(?P<key>{_QUOTE}(?:{_NAME_KEYS}){_QUOTE}){_GAP}:{_GAP}{_QUOTE}{_NAME}{_QUOTE}"
_AS_CODE = (
    rf"(?m:^)[ \t]{{0,8}}\[?(?:print\()?{_NAME}"
    rf"""(?:\((?={_GAP}(?:\w{{1,64}} ?=|["'{{\d])|\)[)\]]?(?m:$))|:?{_GAP}{{{_GAP}["}}])"""
)
_AS_ELEMENT = rf"(?m:^)[ \t]{{0,8}}<{_NAME}(?:>{_GAP}[<{{]| \w{{1,64}}=| ?/>)"

_SIGN = re.compile(r"[{<(\[✿]|Action|to=|[Aa]rg|[Pp]aram|[Ii]nput:|```tool")
"""Every format has one of these, and most answers have none."""

_QUOTES = (
    r"\b(?:examples?|e\.g|for instance|such as|looks? like|like (?:this|so)|format|syntax|says?|said|reads|wrote"
    r"|writes?|written|contain(?:s|ed)?|quot\w+|emits?|ignored?|explain|show you|I (?:called|made|used|sent))\b"
)
_EXPLAINS = rf"{_QUOTES}|\b(?:templates?|would|could|means|you (?:can|may|might|should|send|call))\b"
"""The weaker words do not excuse a format's own marks, unless those are set as code."""
_INTENDS = (
    r"\b(?:let me|let['’]s|I['’]ll|I will|I need to|I should|I(?: am|['’]m) going to|I(?: am|['’]m) calling"
    r"|one moment|please wait)\b(?! (?:know|explain|show|illustrate|quote|not|ignore|give))"
)
_DESCRIBES = r"\b(?:fields?|keys?|arguments?|parameters?|JSON|payload|snippet|above|(?:this|that|here) is)\b"
_REPORTS = r"\b(?:(?:has|have) (?:now )?been|is now|I(?: have|['’]ve)|done|successful(?:ly)?)\b"
"""Words after a call that make up its outcome."""
_CONTEXT = 300
"""Characters on each side of a call in which to look for the words that say what it is."""
_MAX_JUDGED = 50
"""Candidates judged at each end of a text, which bounds the time that one made of nothing else can take."""


class _Patterns:
    """Compiled on first use, since most programs that import this never offer a tool."""

    def __init__(self) -> None:
        self.mark = re.compile(_MARK, re.IGNORECASE)
        self.marked = [re.compile(pattern, re.IGNORECASE) for pattern in _MARKED]
        self.in_json, self.unmarked = re.compile(_IN_JSON), [re.compile(_AS_CODE), re.compile(_AS_ELEMENT)]
        self.arguments = re.compile(rf"{_QUOTE}({_ARGUMENT_KEYS}){_QUOTE}{_GAP}:")
        self.opened, self.as_key = re.compile(_OPENED, re.IGNORECASE), re.compile(_AS_KEY)
        self.discusses = re.compile(f"{_EXPLAINS}|{_DESCRIBES}", re.IGNORECASE)
        self.reports = re.compile(_REPORTS, re.IGNORECASE)
        self.describes = re.compile(rf"{_GAP},{_GAP}{_QUOTE}description{_QUOTE}")
        self.explains, self.intends = (
            re.compile(_EXPLAINS, re.IGNORECASE),
            re.compile(_INTENDS, re.IGNORECASE),
        )
        self.quotes = re.compile(_QUOTES, re.IGNORECASE)
        self.quotation = re.compile(r"(?m)^ {0,3}>.*")
        self.code = re.compile(r"```(?s:.*?)(?:```|\Z)|`[^`\n]++`")
        self.markup = re.compile(r"""[{<]|\[[{A-Z]{1,4}(?![a-z ])|```""")
        self.sentence_end = re.compile(r"[.!?]\s+(?=\S)")


_patterns = functools.cache(_Patterns)


class _Candidate(NamedTuple):
    """Text that has the form of a call."""

    name: str
    at: int
    is_marked: bool = False
    """Whether it has a mark that means nothing but a call."""
    is_code: bool = False
    """Whether it is as likely to be a line of a program."""


def has_only_tokens(text: str) -> bool:
    """Whether a reply is nothing but control tokens that its server should have taken out."""
    return bool(text.strip()) and re.fullmatch(_ONLY_TOKENS, text) is not None


def call_in_text(text: str, names: Collection[str], fields: Collection[str] = ()) -> str | None:
    """The name of a tool, among `names`, that the text tries to call, or "a tool" if its markup names none of them.

    `fields` are those of the JSON answer that was asked for, if any, which may look like a call by design.
    """
    if not _SIGN.search(text):
        return None
    text = _patterns().quotation.sub("", text)
    is_data = bool(fields) and strip_fence(text).lstrip().startswith("{")  # so any mark is inside a string
    named = _candidates(text, names, fields, is_data) if any(name in text for name in names) else ()
    opened = () if is_data else _patterns().opened.finditer(text)
    unnamed = (_Candidate("a tool", found.start(), is_marked=True) for found in opened)
    return _first_meant(text, named) or _first_meant(text, unnamed)


def _first_meant(text: str, found: Iterable[_Candidate]) -> str | None:
    candidates = sorted(found, key=attrgetter("at"))
    spans = [each.span() for each in _patterns().code.finditer(text)] if candidates else []
    del candidates[_MAX_JUDGED:-_MAX_JUDGED]
    for candidate in candidates:
        place = bisect.bisect_right(spans, (candidate.at, len(text))) - 1
        code = spans[place] if place >= 0 and candidate.at < spans[place][1] else None
        if _is_meant(text, candidate, code):
            return candidate.name
    return None


def _candidates(
    text: str, names: Collection[str], fields: Collection[str], is_data: bool
) -> Iterator[_Candidate]:
    patterns = _patterns()
    for found in itertools.chain.from_iterable(pattern.finditer(text) for pattern in patterns.marked):
        if found["name"] in names and not is_data:
            yield _Candidate(found["name"], found.start(), is_marked=True)
    marks = [] if is_data else [found.start() for found in patterns.mark.finditer(text)]
    has_arguments = any(found[1] not in fields for found in patterns.arguments.finditer(text))
    for found in patterns.in_json.finditer(text):
        if found["name"] not in names or (is_data and found["key"].startswith("\\")):
            continue
        if earlier := bisect.bisect(marks, found.start()):
            yield _Candidate(found["name"], marks[earlier - 1], is_marked=True)
        is_after_a_mark = earlier and found.start() - marks[earlier - 1] < _CONTEXT // 3
        is_a_definition = patterns.describes.match(text, found.end())
        if has_arguments and not (is_after_a_mark or is_a_definition):
            yield _Candidate(found["name"], found.start())
    for found in patterns.as_key.finditer(text):
        if found["name"] in names and found["name"] not in fields:
            yield _Candidate(found["name"], found.start())
    for found in itertools.chain.from_iterable(pattern.finditer(text) for pattern in patterns.unmarked):
        if found["name"] in names:
            yield _Candidate(found["name"], found.start(), is_code=True)


def _is_meant(text: str, call: _Candidate, code: tuple[int, int] | None) -> bool:
    """Whether the text round a candidate leaves it as a call, and not as something that is spoken of."""
    patterns = _patterns()
    start = code[0] if code else call.at
    before = text[max(start - _CONTEXT, 0) : start]
    if not (code or call.is_marked or call.is_code) and (markup := patterns.markup.search(before)):
        before = before[: markup.start()]  # the name is some way into the JSON
    after = text[code[1] : code[1] + _CONTEXT] if code else ""
    if before.endswith(('"', "'", "“")):
        return False
    if code and call.is_code and text[code[0] : min(call.at, code[0] + _CONTEXT)].strip().count("\n"):
        return False  # a line in the middle of a program
    if not (before.strip() or after.strip()):
        return True
    lead_in = patterns.sentence_end.split(before)[-1]
    if patterns.intends.search(lead_in):
        return True
    if call.is_marked and not code:
        return not patterns.quotes.search(lead_in) or lead_in.rstrip().endswith((".", "!", "?"))
    if patterns.explains.search(lead_in):
        return False
    if patterns.intends.search(before) or patterns.intends.search(after):
        return not patterns.explains.search(after)
    if code is None:
        return not call.is_code
    if not text.startswith("```", start) or patterns.discusses.search(after):
        return False
    if not before.strip() or patterns.reports.search(after):
        return True
    return not (after.strip() or call.is_code)
