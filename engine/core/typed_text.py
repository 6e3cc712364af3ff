"""A fork's replacement as it comes from the command line or the explorer."""

from dataclasses import dataclass


@dataclass(frozen=True)
class TypedText:
    """Text that a person typed. What it stands for depends on the record that it replaces."""

    text: str
