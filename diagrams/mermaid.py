"""A scene as a Mermaid flowchart. (Its state diagrams have one shape for all states, and no arrow styles.)"""

import json
import re
from collections import defaultdict
from itertools import pairwise

from stateward.diagrams.elements import ANY_STATE, Box, Line, Scene, start_marker
from stateward.diagrams.main_path import main_path
from stateward.diagrams.styles import Style, arrow_style, box_style, legend_entries

_SHAPES = {
    "working": '("{}")',
    "waiting": '("{}")',
    "choice": '{{"{}"}}',
    "anywhere": '["{}"]',
    "retry": '(["{}"])',
    "degraded": '[/"{}"/]',
    "escalate": '{{{{"{}"}}}}',
    "done": '((("{}")))',
    "failed": '[["{}"]]',
    "group": '["{}"]',
    "machine": '["{}"]',
    "each": '[("{}")]',
    "spawn": '>"{}"]',
}

# Mermaid reads Markdown, HTML, icons (fa:fa-x), maths and its own directives inside a quoted label.
_SPECIAL = re.compile(
    r"""[^\w ,.:'()\[\]/?\x80-\U0010ffff]
    | [\xb6\ufb02\u2060]                # its own placeholders for entities, and the joiner below
    | (?<![^\W_])_ | _(?![^\W_])        # emphasis
    | :(?![ ]) | (?<=\])[(:]            # icons and links
    | (?<=\d)[.)](?=[ ]|$)              # lists
    | ^[ ] | [ ]$ | (?<=[ ])[ ]         # spaces that HTML would drop
    | (?<=direction)[ ]                 # a statement that it finds even in quotes
    """,
    re.VERBOSE,
)
# Mermaid finds these even when they are written as entities, so an invisible word joiner splits them.
_NEEDS_JOINER = re.compile(r"(?<=\\)(?=n)|(?<=\$)(?=\$)|(?<=:)(?=fa-)")


def write_mermaid(scene: Scene) -> str:
    theme = scene.theme
    colours = {
        "background": theme.paper,
        "primaryTextColor": theme.ink,
        "textColor": theme.ink,
        "titleColor": theme.ink,
        "lineColor": theme.paints["plain"].line,
        "edgeLabelBackground": theme.paper,
        "fontSize": "14px",
    }
    settings = {"theme": "base", "themeVariables": colours, "flowchart": {"wrappingWidth": 400}}
    out = [f"%%{{init: {json.dumps(settings)}}}%%", "flowchart TB", f'  heading["{_label(scene.heading())}"]']
    links = ["  heading ~~~ start"]
    # The ids of the nodes, and the numbers of the links, that have each CSS style.
    classes = defaultdict(list, {f"fill:{theme.paper},stroke:none,color:{theme.ink}": ["heading"]})
    if panels := scene.panels():
        texts = []
        for title, rules in panels.items():
            texts.append(_label([Line(title, "name")]))
            texts += [
                f"{_label(subject)}<br>{_label([line._replace(style='name') for line in said])}"
                for subject, said in rules
            ]
        out.append(f'  rules["{"<br><br>".join(texts)}"]')
        links = ["  heading ~~~ rules", "  rules ~~~ start"]
        panel = f"fill:{theme.paints['plain'].fill},stroke:{theme.rule},color:{theme.ink},text-align:left"
        classes[panel].append("rules")
    link_styles = defaultdict(list)
    path = main_path(scene)
    order = list(dict.fromkeys([*path, *scene.boxes]))

    def write_contents(cluster: str | None, indent: str) -> None:
        start, starts = start_marker(cluster), scene.start_targets(cluster)
        if scene.is_parallel(
            cluster
        ):  # each machine has its own marker, and invisible links put them in a row
            out.append(f"{indent}direction LR")
            links.extend(f"  {left} ~~~ {right}" for left, right in pairwise(starts))
            starts = []
        if starts:
            out.append(f'{indent}{start}((" "))')
            classes[f"fill:{theme.paints['plain'].line},stroke:none"].append(start)
        links.extend(f"  {start} --> {id}" for id in starts)
        if cluster and scene.has_inward_arrow(cluster):
            out.append(f'{indent}any_{cluster}["{ANY_STATE}"]')
            classes[f"fill:none,stroke:none,color:{theme.muted}"].append(f"any_{cluster}")
        for box in scene.members(cluster, order):
            classes[_css(box_style(box, scene))].append(box.id)
            if box.starts:
                out.append(f'{indent}subgraph {box.id}["{_label(box.lines, " · ")}"]')
                if box.look == "machine":  # Mermaid turns a subgraph on its side if no link leads into it
                    out.append(f"{indent}  direction TB")
                write_contents(box.id, indent + "  ")
                out.append(f"{indent}end")
            else:
                out.append(indent + _node(box))

    write_contents(None, "  ")
    for arrow in scene.arrows:
        style = arrow_style(arrow, scene)
        tail, head = scene.ends(arrow)
        css = f"stroke:{style.line},stroke-width:{style.width:g}px,color:{style.ink}"
        link_styles[css].append(str(len(links)))
        links.append(f'  {tail} {"-.->" if style.dashed else "-->"}|"{_label(arrow.lines)}"| {head}')
    if scene.legend:
        out += ['  subgraph legend["Legend"]', "    direction TB"]
        classes[f"fill:{theme.paper},stroke:{theme.rule},color:{theme.muted}"].append("legend")
        for box, style in legend_entries(scene):
            out.append(f"    {_node(box)}")
            classes[_css(style)].append(box.id)
        out.append("  end")
        links.append(f"  {path[-1]} ~~~ legend")

    out += links
    out += [f"  linkStyle {','.join(numbers)} {css}" for css, numbers in link_styles.items()]
    for number, (css, ids) in enumerate(classes.items()):
        out += [f"  classDef c{number} {css}", f"  class {','.join(ids)} c{number}"]
    return "\n".join(out) + "\n"


def _node(box: Box) -> str:
    return box.id + _SHAPES[box.look].format(_label(box.lines))


def _css(style: Style) -> str:
    dash = ",stroke-dasharray:4 3" * style.dashed
    return f"fill:{style.fill},stroke:{style.line},stroke-width:{style.width:g}px,color:{style.ink}{dash}"


def _label(lines: list[Line], separator: str = "<br>") -> str:
    tags = {"title": "<b>{}</b>", "name": "<b>{}</b>", "folded": "<i>{}</i>", "note": "<i>{}</i>"}
    return separator.join(tags.get(line.style, "{}").format(_escape(line.text)) for line in lines)


def _escape(text: str) -> str:
    text = _NEEDS_JOINER.sub("\u2060", text)
    return _SPECIAL.sub(lambda found: f"#{160 if found[0] == ' ' else ord(found[0])};", text or " ")
