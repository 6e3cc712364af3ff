"""Each format read back, as (source, target, label) by what a person sees, and never by an id."""

import html
import math
import re
from xml.etree import ElementTree

import pygraphviz
from markdown_it import MarkdownIt


def groups(svg, *classes):
    found = ElementTree.fromstring(svg).findall(".//{*}g")
    return [group for group in found if set(classes) <= set(group.get("class", "").split())]


def texts(element):
    element = ElementTree.fromstring(element) if isinstance(element, str | bytes) else element
    return [text.text or "" for text in element.findall(".//{*}text")]


def states(svg):
    return {texts(group)[0]: group for group in groups(svg, "state")}


def points(shape):
    if shape.tag.endswith("ellipse"):
        x, y, across, down = (float(shape.get(key)) for key in ("cx", "cy", "rx", "ry"))
        return [(x - across, y - down), (x + across, y + down)]
    return [(float(x), float(y)) for x, y in re.findall(r"(-?[\d.]+),(-?[\d.]+)", shape.get("d"))]


def bounds(group):
    outline = [point for shape in group if shape.tag.endswith(("path", "ellipse")) for point in points(shape)]
    xs, ys = zip(*outline, strict=True)
    return min(xs), min(ys), max(xs), max(ys)


def holds(outer, inner):
    (left, top, right, bottom), box = bounds(outer), bounds(inner)
    return left < box[0] and top < box[1] and box[2] < right and box[3] < bottom


def svg_edges(svg):
    boxes = [(texts(box)[0], bounds(box)) for box in groups(svg, "state") + groups(svg, "signpost")]

    def nearest(x, y):
        def distance(box):
            left, top, right, bottom = box[1]
            return math.hypot(max(left - x, 0, x - right), max(top - y, 0, y - bottom))

        return min(boxes, key=distance)[0]

    edges = []
    for arrow in groups(svg, "row"):
        line, head = arrow.findall("{*}path")
        tip = points(head)[1]
        start = max(points(line)[0], points(line)[-1], key=lambda end: math.dist(end, tip))
        edges.append((nearest(*start), nearest(*tip), " ".join(texts(arrow))))
    return sorted(edges)


def dot_edges(dot):
    def lines(item):
        cells = ElementTree.fromstring(re.search("<table.*</table>", item.attr["label"])[0]).iter("td")
        return ["".join(cell.itertext()).replace("\\\\", "\\") for cell in cells]

    parsed = pygraphviz.AGraph(string=dot)  # its edges die with it
    edges = [edge for edge in parsed.edges() if edge.attr["label"]]
    ends = [edge[::-1] if edge.attr["dir"] == "back" else edge for edge in edges]
    return sorted(
        (lines(tail)[0], lines(head)[0], " ".join(lines(edge)))
        for edge, (tail, head) in zip(edges, ends, strict=True)
    )


def mermaid_lines(label):
    lines = re.sub("</?[bi]>|#8288;", "", label).split("<br>")
    return [re.sub(r"#(\d+);", lambda found: chr(int(found[1])), line) for line in lines]


def mermaid_boxes(source):
    """The lines under each state's name."""
    boxes = map(mermaid_lines, re.findall(r'^ *[sxm]_\w+[^\w" ]+"(.*)"', source, re.M))
    return {name: lines for name, *lines in boxes}


def mermaid_edges(source):
    names = {id: mermaid_lines(label)[0] for id, label in re.findall(r'^ *(\w+)[^\w" ]+"(.*)"', source, re.M)}
    links = re.findall(r'^ *(\w+) -\.?->\|"(.*)"\| (\w+)$', source, re.M)
    return sorted((names[tail], names[head], " ".join(mermaid_lines(label))) for tail, label, head in links)


def markdown_tables(source):
    def shown(cell):
        return html.unescape(re.sub("</?code>", "", cell).replace("<br>", "\n"))

    page = MarkdownIt().enable("table").render(source)
    return [
        [list(map(shown, re.findall("<td>(.*)</td>", line))) for line in body.split("<tr>")[1:]]
        for body in re.findall("<tbody>(.*?)</tbody>", page, re.S)
    ]


def markdown_edges(source):
    return sorted((tail, head, label) for tail, label, head, _ in markdown_tables(source)[0])


READERS = {"svg": svg_edges, "dot": dot_edges, "mermaid": mermaid_edges, "markdown": markdown_edges}
