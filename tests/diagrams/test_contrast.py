from xml.etree import ElementTree

import pytest

from stateward.diagrams.themes import theme_named
from tests.support.explored import long_chain


def brightness(colour):
    """WCAG's relative luminance, plus the 0.05 that its contrast ratio adds."""
    parts = (byte / 255 for byte in bytes.fromhex(colour[1:]))
    red, green, blue = (c / 12.92 if c <= 0.04045 else ((c + 0.055) / 1.055) ** 2.4 for c in parts)
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue + 0.05


@pytest.mark.parametrize("theme", ["light", "dark"])
def test_what_a_run_did_not_take_can_still_be_read(theme):
    picture = ElementTree.fromstring(long_chain(1).to_svg(theme=theme))
    [ask] = (group for group in picture.findall(".//{*}g") if "s_ask" in group.get("class", "").split())
    pair = brightness(ask.find("{*}text").get("fill")), brightness(theme_named(theme).paper)
    assert max(pair) / min(pair) >= 4.5


@pytest.mark.parametrize("name", ["light", "dark"])
def test_coloured_words_can_be_read_in_any_box(name):
    theme = theme_named(name)
    inks = {theme.ink, theme.muted, *(paint.line for paint in theme.paints.values())}
    fills = {theme.paper, *(paint.fill for paint in theme.paints.values())}
    pairs = [(brightness(ink), brightness(fill)) for ink in inks for fill in fills]
    assert min(max(pair) / min(pair) for pair in pairs) >= 4.5
