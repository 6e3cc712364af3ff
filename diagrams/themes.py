"""Colours. Each meaning also has a shape, a line style or a word, so none rests on colour alone."""

from typing import Literal, NamedTuple

ThemeName = Literal["light", "dark"]

# These share their metrics, so a layout made with one fits in a browser that has another.
FONT = "Helvetica,Arial,Liberation Sans,Arimo,sans-serif"


class Paint(NamedTuple):
    """The outline and fill colours for one meaning, such as "failed"."""

    line: str
    fill: str


class Theme(NamedTuple):
    """The colours of a picture: its background, text, secondary text, dividing lines, and shapes."""

    paper: str
    ink: str
    muted: str
    rule: str
    paints: dict[str, Paint]  # by a state's look or a mark's tone

    def faded(self, colour: str, amount: float) -> str:
        return mix(colour, self.paper, amount)


def mix(start: str, end: str, amount: float) -> str:
    pairs = zip(bytes.fromhex(start[1:]), bytes.fromhex(end[1:]), strict=True)
    return "#" + bytes(round(a + (b - a) * amount) for a, b in pairs).hex()


def _theme(paper: str, ink: str, muted: str, rule: str, tint: float, **hues: str) -> Theme:
    uses = {
        "slate": ("waiting", "group", "machine", "choice", "anywhere", "plain", "shared"),
        "blue": ("working", "each", "spawn", "taken", "first", "now"),
        "green": ("done", "added"),
        "red": ("failed", "removed", "failing", "halted"),
        "amber": ("retry", "changed"),
        "violet": ("degraded",),
        "orange": ("escalate", "second", "heat"),
    }
    paints = {name: Paint(line, mix(paper, line, tint)) for hue, line in hues.items() for name in uses[hue]}
    return Theme(paper, ink, muted, rule, paints)


_THEMES = {
    "light": _theme(
        "#ffffff", "#172033", "#566176", "#d5dae3", 0.09, slate="#5b677d", blue="#2b5fd0", green="#15723f",
        red="#bf2636", amber="#875c00", violet="#7d4bc9", orange="#b83f08",
    ),
    "dark": _theme(
        "#0f141c", "#e9edf4", "#a3aec0", "#323c4d", 0.16, slate="#94a1b7", blue="#72a5ff", green="#55c98a",
        red="#ff7d88", amber="#e3b341", violet="#bb98f7", orange="#ff9659",
    ),
}  # fmt: skip


def theme_named(name: ThemeName) -> Theme:
    if name not in _THEMES:
        raise ValueError(f"There is no theme {name!r}. Use 'light' or 'dark'.")
    return _THEMES[name]
