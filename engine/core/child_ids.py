"""Reading a child's id, which is "PARENT/VISIT.INDEX". The part after the slash is the child's *step*.

VISIT is the `seq` of the record with which the parent entered the `Each` or `Spawn`. INDEX is the child's place among
the children of that visit. Each function takes a step, or anything that ends in a slash and a step.
"""

import re

CHILD_STEP = re.compile(r"/[0-9]+\.[0-9]+")
"""What a child's id adds to its parent's."""


def visit_and_index(step: str) -> tuple[int, int]:
    """Sorting siblings by this puts them in the order in which they were asked for."""
    visit, _, index = step.rpartition("/")[2].partition(".")
    return int(visit), int(index)


def visit_of(step: str) -> int:
    return visit_and_index(step)[0]


def index_of(step: str) -> int:
    return visit_and_index(step)[1]
