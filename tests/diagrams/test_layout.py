import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from stateward.diagrams import DrawingError, render, to_svg
from tests.diagrams.browser import browser_page
from tests.diagrams.graphs import awkward, newsroom, provisioner
from tests.diagrams.readers import states


@pytest.fixture
def install_dot(tmp_path, monkeypatch):
    """No Graphviz program, until the test writes one."""
    monkeypatch.setenv("PATH", str(tmp_path))

    def install(script):
        (tmp_path / "dot").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "dot").chmod(0o755)

    return install


def test_without_a_graphviz_program_threads_draw_every_format_in_silence(install_dot, capfd):
    with ThreadPoolExecutor(6) as pool:
        files = list(pool.map(lambda format: render(provisioner(), format), ["png", "pdf", "svg"] * 2))
    assert [file[:4] for file in files] == [b"\x89PNG", b"%PDF", b"<svg"] * 2
    assert files[2] == files[5]
    assert capfd.readouterr() == ("", "")


def test_the_systems_dot_comes_first(install_dot):
    install_dot('printf "drawn with $1"')
    assert render(provisioner(), "pdf") == b"drawn with -Tpdf"


def test_a_dot_that_lacks_the_format_gives_way_to_the_bundled_one(install_dot):
    install_dot("echo 'Format: png not recognized' >&2; exit 1")
    assert render(provisioner(), "png").startswith(b"\x89PNG")


def test_with_no_graphviz_at_all_the_error_names_the_formats_that_need_none(install_dot, monkeypatch):
    render(provisioner(), "dot")
    monkeypatch.setattr(sys, "path", [folder for folder in sys.path if "site-packages" not in folder])
    with pytest.raises(DrawingError, match=r"No module named 'pygraphviz'.*'mermaid' or 'dot'"):
        to_svg(provisioner())


@pytest.mark.skipif(sys.platform != "linux", reason="fonts are found by Fontconfig only on Linux")
def test_a_machine_with_no_fonts_draws_with_the_bundled_one(install_dot, tmp_path, monkeypatch):
    (tmp_path / "none.conf").write_text("<fontconfig/>")
    monkeypatch.setenv("FONTCONFIG_FILE", str(tmp_path / "none.conf"))
    assert b"Arimo" in render(provisioner(), "pdf")
    name = states(to_svg(provisioner()))["ask_operator"].find("{*}text")
    assert float(name.get("textLength")) == pytest.approx(82, abs=3)  # its width in Arial Bold


@pytest.mark.browser
def test_text_fits_its_shape_in_a_browser_with_a_wider_font():
    pictures = "".join(map(to_svg, [provisioner(), newsroom(), awkward()]))
    overflowing = """() => [...document.querySelectorAll(".state text")].filter((text) => {
        const shape = text.parentNode.querySelector("path, ellipse"), box = text.getBBox();
        const y = box.y + box.height / 2;
        return ![box.x, box.x + box.width].every((x) => shape.isPointInFill(new DOMPoint(x, y)));
    }).map((text) => text.textContent)"""
    with browser_page() as page:
        page.set_content(f"<style>text {{ font-family: monospace; letter-spacing: 2px }}</style>{pictures}")
        assert page.evaluate(overflowing) == []
        page.evaluate('document.querySelectorAll("text").forEach((t) => t.removeAttribute("textLength"))')
        assert page.evaluate(overflowing)


def test_clusters_that_one_ranking_fails_on_are_drawn_with_the_other(install_dot, monkeypatch):
    install_dot('while read -r line; do [ "$line" = newrank=true ] && exit 1; done; printf drawn')
    monkeypatch.setattr(sys, "executable", "missing")
    assert render(newsroom(), "pdf") == b"drawn"
