"""Where runs part, marked on their machine's table."""

from collections import Counter

from stateward.diagrams import labels
from stateward.diagrams.formats import Options
from stateward.diagrams.report.data import Report
from stateward.diagrams.table import Mark, Table, tabulate


def marked(report: Report) -> tuple[Table, Options]:
    """The table with a count on each state, and options that hide the children and recovery where none part."""
    table = tabulate(report.graph)
    ids: dict[tuple[str, str], str] = {}
    for id, state in table.states.items():
        ids.setdefault((state.within[-1] if state.within else report.graph["name"], state.name), id)
    counts = Counter(ids.get((parting.machine, parting.state)) for parting in report.partings)
    if lacking := counts.pop(None, 0):
        table.caption.append(
            f"Not drawn: {labels.count(lacking, 'run')} that part in no state of this table."
        )
    for found, count in counts.items():
        assert found is not None
        note = f"{labels.count(count, 'run')} part{'s' * (count == 1)} here"
        table.states[found].mark = Mark("plain", (note,), 0.25 + 0.75 * count / max(counts.values()))
    table.heat = table.fade = True
    return table, options_for(table)


def options_for(table: Table) -> Options:
    """Keep the picture small: draw in full only the children and the recovery that have marks."""
    states = table.states.values()
    opened = {table.states[id].name for state in states if state.mark for id in table.ancestors(state.id)}
    is_in_recovery = any(state.mark and (state.recovers or state.look == "degraded") for state in states)
    return {
        "collapse": [state.name for state in states if state.node["children"] and state.name not in opened],
        "fold_recovery": not is_in_recovery,
        "legend": False,
    }
