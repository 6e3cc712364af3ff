"""A report as a short comment on a pull request, in GitHub's Markdown.

All that a user or a model wrote stands in code, where GitHub makes no link, mention, picture or formula of it.
"""

import json
import re
from collections.abc import Iterator

from stateward.diagrams import labels
from stateward.diagrams.markdown import code, grid, prose
from stateward.diagrams.mermaid import write_mermaid
from stateward.diagrams.report.data import Group, Report, alikeness, by_reason
from stateward.diagrams.report.edits import Edit
from stateward.diagrams.report.partings import marked
from stateward.diagrams.scene import compose

MAX_GROUPS, MAX_DIFFS, MAX_REASONS = 10, 5, 5
_MAX_EDITS, _MAX_LINES, _MAX_LINE, _MAX_DIAGRAM = 3, 6, 240, 15_000
"""With these the whole stays under GitHub's limit for a comment, which is 65,536 characters."""


def write_comment(report: Report) -> str:
    parts = [f"### {_code(report.graph['name'])}: {prose(report.summary)}", prose(report.how)]
    if report.figures:
        parts.append(grid(["", "Stored", "Now"], [list(map(prose, row)) for row in report.figures]))
    if groups := report.groups:
        rows = [
            [f"{len(group.partings):,}", _code(report.place(group)), _code(group.headline, 160)]
            for group in groups[:MAX_GROUPS]
        ]
        if rest := groups[MAX_GROUPS:]:
            runs = sum(len(group.partings) for group in rest)
            rows.append([f"{runs:,}", "", labels.count(len(rest), "rarer difference")])
        parts.append(grid(["Runs", "Part in", "What differs first"], rows))
        for number, group in enumerate(groups[:MAX_DIFFS], 1):
            parts += _example(group, number)
        parts += _diagram(report)
    for title, listed in report.problems:
        if reasons := by_reason(listed):
            rows = [[f"{len(ids):,}", _code(ids[0]), _code(why, 200)] for why, ids in reasons[:MAX_REASONS]]
            if others := reasons[MAX_REASONS:]:
                rows.append([f"{sum(len(ids) for _, ids in others):,}", "", "rarer reasons"])
            parts += [f"**{prose(title)}**", grid(["Runs", "Such as", "Why"], rows)]
    return "\n\n".join(parts) + "\n"


def _example(group: Group, number: int) -> Iterator[str]:
    [parting] = group.examples(1)
    if not parting.edits:
        return
    lines = [line for edit in parting.edits[:_MAX_EDITS] for line in _diff(edit)]
    lines += ["  … and more fields"] * (len(parting.edits) > _MAX_EDITS)
    count = labels.count(len(group.partings), "run")
    yield f"<details{' open' * (number == 1)}><summary>Row {number} ({count}): what changed</summary>"
    yield f"{_code(parting.headline, 120)}, in run {_code(parting.run)}. {alikeness(group)}".rstrip()
    yield _fenced("diff", "\n".join(lines))
    yield "</details>"


def _diff(edit: Edit) -> Iterator[str]:
    """The lines that changed. Where only spaces did, the text is quoted, so that they show."""
    if edit.path:
        yield f"@@ {labels.clip(edit.path[:200], 100)} @@"
    texts = ["".join(piece[side] for piece in edit.pieces) for side in (0, 1)]
    if texts[0].split() == texts[1].split():
        texts = [json.dumps(text, ensure_ascii=False) for text in texts]
    old, new = (labels.visible(text).split("\n") for text in texts)
    for sign, has, lines, others in (("-", edit.has_old, old, new), ("+", edit.has_new, new, old)):
        changed = lines if set(old) == set(new) else [line for line in lines if line not in others]
        changed = changed if has else []
        yield from (f"{sign} {labels.clip(line, _MAX_LINE)}" for line in changed[:_MAX_LINES])
        if len(changed) > _MAX_LINES:
            yield f"{sign} … and more lines"


def _diagram(report: Report) -> list[str]:
    table, options = marked(report)
    text = write_mermaid(compose(table, **options))
    if len(text) > _MAX_DIAGRAM:
        return ["The diagram is too large for a comment. The HTML report has it."]
    return [
        "<details><summary>Where runs part, on the diagram</summary>",
        _fenced("mermaid", text),
        "</details>",
    ]


def _fenced(language: str, text: str) -> str:
    """No line of `text` starts with a backtick, so none can close the block."""
    assert not re.search(r"^\s*`", text, re.MULTILINE)
    return f"```{language}\n{text.rstrip()}\n```"


def _code(text: str, length: int = 60) -> str:
    return code(labels.clip(text[: 2 * length], length))
