"""Composing the `Scene` of a marked table: what its picture shows, whatever the format."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import dropwhile

from stateward.diagrams import labels
from stateward.diagrams.arrows import look_of_ends, make_arrow
from stateward.diagrams.boxes import hide_rows, list_in_box, make_boxes
from stateward.diagrams.elements import Arrow, Box, Scene, notes_of
from stateward.diagrams.folding import Folds, choose_folds
from stateward.diagrams.row_order import Wording, plain_wording, rivals, wordings
from stateward.diagrams.signposts import add_signposts
from stateward.diagrams.table import Mark, Row, Table
from stateward.diagrams.themes import ThemeName, theme_named


def compose(
    table: Table,
    theme: ThemeName = "light",
    fold_recovery: bool | None = None,
    collapse: Iterable[str] | None = None,
    legend: bool = True,
    *,
    children: bool = True,
) -> Scene:
    """Takes the `Options` of a diagram. Without `children`, each state that has child machines is one box."""
    folds = choose_folds(table, fold_recovery, collapse)
    if not children:
        folds.collapsed |= {id for id, state in table.states.items() if state.node["children"]}
    words = _words(folds)
    boxes = make_boxes(folds, words)
    arrows = _place_rows(folds, boxes, words)
    waypoints = list(dict.fromkeys(map(folds.shown, table.main_path)))
    scene = Scene(table, theme_named(theme), legend, folds.shown(table.initial), boxes, arrows, waypoints)
    add_signposts(scene, folds)
    for box in boxes.values():
        box.lines += notes_of(box.mark)
    for id in [id for id, box in boxes.items() if box.mark and table.fade]:
        for outer in scene.around(id):  # a cluster does not fade if something in it is marked
            boxes[outer].mark = boxes[outer].mark or Mark("plain")
    return scene


def _place_rows(folds: Folds, boxes: dict[str, Box], words: dict[Row, Wording]) -> list[Arrow]:
    """Make each row part of an arrow, a line in a box, or only a CSS class of the box that hides it.

    Rows with the same two ends share an arrow, unless only some are failures, are degraded or never fire, or a
    diff treats them differently.
    """
    table = folds.table
    bundles: dict[tuple[str, str, str | None, bool, bool], list[Row]] = defaultdict(list)
    hidden: dict[str, list[Row]] = defaultdict(list)
    for row in table.rows:
        source = folds.shown(row.source)
        target = source if row.target is None else folds.shown(row.target)
        is_turns_own = (
            row.edge["action"] == "defer" and source in folds.phases.values()
        )  # untrue of the phase
        if row.target is None and source == row.source and not is_turns_own:
            list_in_box(boxes[source], row, words[row])
        elif target == source and {row.source, row.target} != {source}:
            hidden[source].append(row)
        else:
            is_setback = row.is_failure or labels.is_degraded_exit(row.edge)
            stands_apart = is_setback and look_of_ends(table, source, target) is None
            bundles[source, target, row.edit, stands_apart, row.never_fires].append(row)
    for id, rows in hidden.items():
        hide_rows(boxes[id], rows)
    return [make_arrow(folds, source, target, rows, words) for (source, target, *_), rows in bundles.items()]


def _words(folds: Folds) -> dict[Row, Wording]:
    """Folded rows have no place in the order if they are tried first. Nor has a row that a diff removes."""

    def is_folded(row: Row) -> bool:
        return row.target in folds.hosts or (folds.level == "recovery" and row.edge["recovery"])

    rows = folds.table.rows
    counted = []
    for group in rivals(r for r in rows if r.edit != "removed" and folds.shown(r.source) == r.source):
        drawn = list(dropwhile(is_folded, group))
        counted += group if any(map(is_folded, drawn)) else drawn
    return {row: plain_wording(row) for row in rows} | wordings(counted)
