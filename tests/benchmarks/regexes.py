"""Looks for a regular expression in the source whose time grows faster than its input.

    python -m tests.benchmarks.regexes

Each pattern is given its own words and characters, repeated, at two sizes. Sixteen times the input should take
about sixteen times as long, and a quadratic pattern takes 256. It exits with 1 if any takes over 80.
"""

import ast
import importlib
import itertools
import re
import sys
import time
from pathlib import Path

from tests.benchmarks import progress

ROOT = Path(__file__).parents[2]
SMALL, LARGE, WORST = 1_000, 16_000, 80
ANCHORED = ("match", "fullmatch")


def patterns():
    """Each with where it is, and the method that it is used with. In doubt that is a search, the slowest."""
    for path in sorted(
        p for folder in ("engine", "machines", "diagrams") for p in (ROOT / folder).rglob("*.py")
    ):
        source = path.read_text(encoding="utf-8")
        if "import re\n" not in source:
            continue
        where = path.relative_to(ROOT)
        module = importlib.import_module(".".join(("stateward", *where.with_suffix("").parts)))
        for name, value in vars(module).items():
            used = set(re.findall(rf"\b{name}\.(\w+)\(", source))
            for pattern in within(value) if f"\n{name}" in source or f", {name} =" in source else ():
                yield (
                    f"{where} {name}",
                    pattern,
                    used.pop() if len(used) == 1 and used < {*ANCHORED} else "findall",
                )
        for node in ast.walk(ast.parse(source)):
            match node:
                case ast.Call(ast.Attribute(ast.Name("re"), how), [ast.Constant(text), _, *_]) if (
                    how != "compile"
                ):
                    yield f"{where}:{node.lineno}", re.compile(text), how if how in ANCHORED else "findall"


def within(value):
    if isinstance(value, re.Pattern):
        yield value
    elif isinstance(value, tuple | list):
        for part in value:
            yield from within(part)


def inputs(pattern):
    """Pairs of a beginning and a piece to repeat after it."""
    text = pattern.pattern if isinstance(pattern.pattern, str) else pattern.pattern.decode("latin-1")
    words = re.findall(r"(?<!\\)[A-Za-z]{2,} ?|[`:/<>-]{2,}", text)[:8]
    pieces = list(dict.fromkeys([*"a1A \n", *(c for c in "\"'.,:/@<[{(=-_#?&\\" if c in text), *words]))
    yield from itertools.product(["", *pieces], pieces)
    yield from (("", first + second) for first, second in itertools.permutations(pieces, 2))


def seconds(pattern, how, start, piece, size, repeats):
    text = start + piece * (size // len(piece)) + "\0\n\0"
    text = text if isinstance(pattern.pattern, str) else text.encode("latin-1")
    times = []
    for _ in range(repeats):
        began = time.process_time()
        getattr(pattern, how)(text)
        times.append(time.process_time() - began)
    return min(times)


def main():
    found, slow = list(patterns()), 0
    for where, pattern, how in found:
        progress(where)
        for start, piece in inputs(pattern):
            if seconds(pattern, how, start, piece, SMALL, 1) < 0.0003:
                continue
            small, large = (seconds(pattern, how, start, piece, size, 3) for size in (SMALL, LARGE))
            if large > WORST * small:
                print(f"{where}: {large / small:.0f} times as long on {start!r} + {piece!r} * n")
                slow += 1
                break
    print(f"{len(found)} patterns, {slow} slower than linear")
    return bool(slow)


if __name__ == "__main__":
    sys.exit(main())
