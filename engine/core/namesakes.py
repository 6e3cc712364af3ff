"""Explaining an error such as "takes Order, not Order", which comes of two classes with the same name."""

from collections.abc import Iterable

from stateward.engine.core.class_paths import qualified_name


def explain_namesake(given: type, wanted: Iterable[object]) -> str:
    """Sentences to append, if `given` or a base has the name of a wanted class without being it. Else ""."""
    for other in wanted:
        if not isinstance(other, type) or issubclass(given, other):
            continue
        for kind in given.__mro__:
            if kind.__name__ != other.__name__:
                continue
            if qualified_name(kind) == qualified_name(other):
                return (
                    f" {kind.__name__} was redefined, so these are two classes with one name. That happens when "
                    "a notebook cell or a function runs again. Define it once, or define again all that uses it: "
                    "events, states, the machine and the agent."
                )
            return (
                f" {qualified_name(kind)} and {qualified_name(other)} are two classes with one name. "
                "Use the same one in both places."
            )
    return ""
