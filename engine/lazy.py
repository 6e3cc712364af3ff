"""Public names that a package imports on first use, so that a program loads only the parts that it needs."""

import importlib
import sys
from collections.abc import Callable, Mapping


def on_first_use(
    package: str, modules: Mapping[str, str]
) -> tuple[Callable[[str], object], Callable[[], list[str]]]:
    """The `__getattr__` and `__dir__` of a package. `modules` gives the module of each name, within the package.

    No such module may define an event: see `core/builtin.py`.
    """

    def get(name: str) -> object:
        if name not in modules:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{package}.{modules[name]}"), name)

    return get, lambda: sorted({*vars(sys.modules[package]), *modules})
