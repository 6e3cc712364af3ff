"""Reading a user's function: its source text, and the values that it was made with."""

import ast
import contextlib
import dis
import functools
import inspect
import linecache
import textwrap
import tokenize
from collections.abc import Iterator, Mapping, Sequence
from types import CodeType, FunctionType
from typing import Any

_OPERANDS = {*dis.hasname, *dis.hasconst, *dis.hascompare, *dis.haslocal, *dis.hasfree}


def without_partials(function: Any) -> Any:
    """The callable inside any number of `functools.partial`s."""
    while isinstance(function, functools.partial):
        function = function.func
    return function


def is_async(function: object) -> bool:
    inner = without_partials(function)
    return inspect.iscoroutinefunction(inner) or inspect.iscoroutinefunction(type(inner).__call__)


def name_of(function: object) -> str:
    """A function's name, or for a lambda what it computes.

    Stored keys are made from this, so it must never change, even though a lambda inside another on the same
    line wrongly gets the outer one's text. To show a function to people, use `label_of`.
    """
    function = without_partials(function)
    name = getattr(function, "__name__", type(function).__name__)
    if name == "<lambda>" and inspect.isfunction(function):
        found = _lambda_candidates(function.__code__)
        return ast.unparse(found[0].body) if found else _fallback_name(function.__code__)
    return str(name)


def label_of(function: object) -> str:
    """A function's name, or a lambda's own text. It is for people: keys are made with `name_of`."""
    function = without_partials(function)
    if not (inspect.isfunction(function) and function.__name__ == "<lambda>"):
        return name_of(function)
    code = (underlying(function) or function).__code__  # `functools.wraps` also names the wrapper "<lambda>"
    return _lambda_text(code, code.co_filename) or _fallback_name(code)


def underlying(function: object) -> FunctionType | None:
    """The `def` or lambda inside a partial, a decorator, a bound method or a callable object."""
    *_, innermost = _layers(function)
    if not isinstance(innermost, FunctionType) and callable(innermost):
        innermost = type(innermost).__call__
    return innermost if isinstance(innermost, FunctionType) else None


def is_engine_function(function: object) -> bool:
    """Whether the engine defines it, rather than the user."""
    plain = underlying(function)
    return plain is not None and (plain.__module__ or "").startswith("stateward.engine.")


def _fallback_name(code: CodeType) -> str:
    """What to call a lambda whose source cannot be found."""
    return " ".join(("test of", *(code.co_names or ("the event",))))


def _lambda_candidates(code: CodeType) -> list[ast.Lambda]:
    """The lambdas in the source whose bodies hold this code, outermost first.

    If Python keeps no columns (`-X no_debug_ranges`), these are all the lambdas that start on its line.
    """
    positions = [
        (line, column)
        for line, _, column, end in code.co_positions()
        if line is not None and column is not None and end
    ]
    on_line = _lambdas_by_line("".join(linecache.getlines(code.co_filename))).get(code.co_firstlineno, ())
    return [node for node in on_line if not positions or any(_contains(node.body, at) for at in positions)]


def _contains(node: ast.expr, position: tuple[int, int]) -> bool:
    return (node.lineno, node.col_offset) <= position < (node.end_lineno or 0, node.end_col_offset or 0)


@functools.lru_cache(maxsize=8)
def _lambdas_by_line(source: str) -> dict[int, list[ast.Lambda]]:
    by_line: dict[int, list[ast.Lambda]] = {}
    with contextlib.suppress(SyntaxError):
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Lambda):
                by_line.setdefault(node.lineno, []).append(node)
    return by_line


@functools.lru_cache(maxsize=256)
def _lambda_text(code: CodeType, filename: str) -> str | None:
    """The source of a lambda's body. `filename` is in the cache's key, since code from two files can be equal."""
    node = _innermost_lambda(code)
    if node is None or not _is_source(node, code):
        linecache.checkcache(filename)  # the module may have been edited and imported again
        if (fresh := _innermost_lambda(code)) is not None and _is_source(fresh, code):
            node = fresh
    return None if node is None else ast.unparse(node.body)


def _innermost_lambda(code: CodeType) -> ast.Lambda | None:
    found = _lambda_candidates(code)
    if len(found) > 1 and all(column is None for _, _, column, _ in code.co_positions()):
        # With no columns to go by, compare the code itself.
        found = [node for node in found if _is_source(node, code)]
        if len({ast.unparse(node) for node in found}) > 1:
            return None
    return found[-1] if found else None


def source_of(function: FunctionType) -> str:
    """A function's body without its comments, docstring or layout. With no source, its names and constants."""
    return _source(function.__code__, function.__code__.co_filename)


@functools.lru_cache(maxsize=256)
def _source(code: CodeType, filename: str) -> str:
    if code.co_name == "<lambda>":
        if text := _lambda_text(code, filename):
            return text
    else:
        with contextlib.suppress(OSError, SyntaxError, IndexError, tokenize.TokenError):
            definition = ast.parse(textwrap.dedent(inspect.getsource(code))).body[0]
            if isinstance(definition, ast.FunctionDef | ast.AsyncFunctionDef):
                body = definition.body[ast.get_docstring(definition) is not None :]
                return "\n".join(map(ast.unparse, body))
    return " ".join(sorted(_operands(code)))


def bound_values(function: object) -> dict[str, object]:
    """What a function was made with, by name: its closure, defaults, a partial's arguments, its object's fields."""
    values: dict[str, object] = {}
    layers = list(_layers(function))
    for layer in reversed(layers):
        if isinstance(layer, functools.partial):
            values |= _bind_by_name(layer.func, layer.args, layer.keywords)
        elif isinstance(layer, FunctionType):
            values |= _captured(layer)
        else:
            fields = getattr(getattr(layer, "__self__", layer), "__dict__", {})
            values |= {name: value for name, value in fields.items() if not name.startswith("__")}
    return {name: value for name, value in values.items() if not any(value is layer for layer in layers)}


def globals_read(function: FunctionType) -> dict[str, object]:
    """The globals that a function reads and does not assign."""
    names = _names_used(function.__code__, "LOAD_GLOBAL") - _names_used(function.__code__, "STORE_GLOBAL")
    return {name: function.__globals__[name] for name in sorted(names) if name in function.__globals__}


@functools.lru_cache(maxsize=1024)
def dotted_names(code: CodeType) -> frozenset[tuple[str, ...]]:
    """The names such as `config.LIMIT` that some code reads, in parts. One that it may assign is left out."""
    assigned = _names_used(code, "STORE_ATTR")
    found: set[tuple[str, ...]] = set()
    path: tuple[str, ...] = ()
    for op in _instructions(code):
        if op.opname in ("LOAD_ATTR", "LOAD_METHOD") and path and op.argval not in assigned:
            found.add(path := (*path, op.argval))
        elif op.opname != "EXTENDED_ARG":
            path = (op.argval,) if op.opname in ("LOAD_GLOBAL", "LOAD_DEREF") else ()
    return frozenset(found)


def constructor_arguments(
    cls: type, args: Sequence[object], kwargs: Mapping[str, object]
) -> dict[str, object]:
    """The arguments that an object was made with, by name, and the defaults of those left out."""
    try:
        bound = inspect.signature(cls.__init__).bind(None, *args, **kwargs)  # type: ignore[misc]
    except (TypeError, ValueError):
        return {}
    bound.apply_defaults()
    return dict(list(bound.arguments.items())[1:])


def _layers(function: Any) -> Iterator[object]:
    """The callable, then each one that it wraps, from the outside in."""
    for _ in range(20):  # a mock has every attribute, and so no innermost layer
        yield function
        if isinstance(function, functools.partial):
            function = function.func
        elif inspect.ismethod(function):
            function = function.__func__
        elif hasattr(function, "__wrapped__"):
            function = function.__wrapped__
        else:
            return


def _bind_by_name(function: Any, args: Sequence[object], kwargs: Mapping[str, object]) -> dict[str, object]:
    try:
        return dict(inspect.signature(function).bind_partial(*args, **kwargs).arguments)
    except (TypeError, ValueError):
        return {"args": args, **kwargs}


def _captured(function: FunctionType) -> dict[str, object]:
    code, values = function.__code__, {}
    assigned = _names_used(code, "STORE_DEREF")  # a variable that it assigns is state, not a setting
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        if name not in assigned:
            with contextlib.suppress(ValueError):  # the variable has no value yet
                values[name] = cell.cell_contents
    defaults = function.__defaults__ or ()
    with_defaults = code.co_varnames[code.co_argcount - len(defaults) :]
    return values | dict(zip(with_defaults, defaults, strict=False)) | (function.__kwdefaults__ or {})


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    """The instructions of some code, and of the functions and comprehensions inside it."""
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


@functools.lru_cache(maxsize=1024)
def _names_used(code: CodeType, operation: str) -> frozenset[str]:
    return frozenset(op.argval for op in _instructions(code) if op.opname == operation)


def _operands(code: CodeType) -> set[str]:
    """The names, constants and operators in some code, which do not depend on where it was compiled."""
    found = {f"parameters {code.co_varnames[: code.co_argcount]}"}
    for op in _instructions(code):
        if isinstance(op.argval, frozenset | tuple):
            found |= set(map(repr, op.argval))
        elif op.opname in ("BINARY_OP", "IS_OP", "CONTAINS_OP"):
            found.add(f"{op.opname} {op.arg}")
        elif op.opcode in _OPERANDS and not isinstance(op.argval, CodeType):
            found.add(repr(op.argval))
    return found


def _is_source(node: ast.Lambda, code: CodeType) -> bool:
    """Whether a lambda compiles to the same names, constants and operators as this code has."""
    try:
        module = compile(ast.Expression(node), "<lambda>", "eval")
    except SyntaxError:  # it is legal only in its enclosing scope
        return False
    compiled = [constant for constant in module.co_consts if isinstance(constant, CodeType)][-1]
    return _operands(compiled) == _operands(code)
