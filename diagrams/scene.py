"""Composing the `Scene` of a marked table: what its picture shows, whatever the format."""

from collections import defaultdict
from collections.abc import Iterable

from stateward.diagrams.arrows import look_of_ends, make_arrow
from stateward.diagrams.boxes import hide_rows, is_mostly_repeatable, list_in_box, make_boxes
from stateward.diagrams.elements import Arrow, Box, Scene, notes_of
from stateward.diagrams.folding import Folds, choose_folds
from stateward.diagrams.row_order import Wording, plain_wording, wordings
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
    boxes = make_boxes(folds, marks_repeatable=fold_recovery is False or not is_mostly_repeatable(table))
    arrows = _place_rows(folds, boxes)
    waypoints = list(dict.fromkeys(map(folds.shown, table.main_path)))
    scene = Scene(table, theme_named(theme), legend, folds.shown(table.initial), boxes, arrows, waypoints)
    add_signposts(scene, folds)
    for box in boxes.values():
        box.lines += notes_of(box.mark)
    for id in [id for id, box in boxes.items() if box.mark and table.fade]:
        for outer in scene.around(id):  # a cluster does not fade if something in it is marked
            boxes[outer].mark = boxes[outer].mark or Mark("plain")
    return scene


def _place_rows(folds: Folds, boxes: dict[str, Box]) -> list[Arrow]:
    """Make each row part of an arrow, a line in a box, or only a CSS class of the box that hides it.

    Rows with the same two ends share an arrow, unless only some are failures or a diff treats them differently.
    """
    table, words = folds.table, _words(folds)
    bundles: dict[tuple[str, str, str | None, bool], list[Row]] = defaultdict(list)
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
            stands_apart = row.is_failure and look_of_ends(table, source, target) is None
            bundles[source, target, row.edit, stands_apart].append(row)
    for id, rows in hidden.items():
        hide_rows(boxes[id], rows)
    return [make_arrow(folds, source, target, rows, words) for (source, target, *_), rows in bundles.items()]


def _words(folds: Folds) -> dict[Row, Wording]:
    """A row's place in the order counts only the rows that can be seen, and none that a diff removes."""

    def counts(row: Row) -> bool:
        is_folded = row.target in folds.hosts or (folds.level == "recovery" and row.edge["recovery"])
        return row.edit != "removed" and not is_folded and folds.shown(row.source) == row.source

    rows = folds.table.rows
    return {row: plain_wording(row.edge) for row in rows} | wordings(filter(counts, rows))
