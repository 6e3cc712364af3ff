"""Keeping the keys of model calls as the first release made them.

A tool's description is part of that key, and the release made it with docstring_parser, which drops some text.
Under another key, a run in flight would ask its model again, and could act a second time on the new answer. So
the key has the description made the old way, and the model is sent the whole one.
"""

import weakref
from collections.abc import Collection

from stateward.engine.core.messages import Request, Schema

_stand_ins: dict[int, Schema] = {}
"""By the `id` of a tool's schema, since `run.ask` may be given the schema without its tool."""


def remember(schema: Schema, docstring: str, names: Collection[str]) -> None:
    """Note that this schema was made from a function with this docstring and these parameters."""
    if (description := _as_released(docstring, names)) != schema.description:
        _stand_ins[id(schema)] = schema.model_copy(update={"description": description})
        weakref.finalize(schema, _stand_ins.pop, id(schema))


def for_key(request: Request) -> Request:
    """The request that a call's key is derived from."""
    if not request.tools or _stand_ins.keys().isdisjoint(map(id, request.tools)):
        return request
    return request.model_copy(update={"tools": tuple(_stand_ins.get(id(t), t) for t in request.tools)})


def _as_released(docstring: str, names: Collection[str]) -> str:
    import docstring_parser

    try:
        parsed = docstring_parser.parse(docstring)
    except docstring_parser.ParseError:
        return docstring
    if not any(name.strip() in names for note in parsed.params for name in note.arg_name.split(",")):
        return docstring
    parsed.meta = [section for section in parsed.meta if section not in parsed.params]
    return docstring_parser.compose(parsed).strip()
