"""Checking a value against a JSON Schema."""

import math
from collections.abc import Callable, Iterator, Mapping
from fractions import Fraction
from itertools import islice
from typing import Any


def schema_checker(schema: Mapping[str, Any]) -> Callable[[Any], str]:
    """A function that says what is wrong with a value, if anything. A bad schema is a `ValueError`."""
    import jsonschema
    import referencing

    if not isinstance(schema.get("$schema", ""), str):
        raise ValueError('that is not a JSON Schema: "$schema" is not a string')
    kind = jsonschema.validators.validator_for(schema, default=jsonschema.Draft202012Validator)
    try:
        kind.check_schema(dict(schema))
    except jsonschema.SchemaError as error:
        raise ValueError(f"that is not a JSON Schema: {error.message}") from None
    exact = jsonschema.validators.extend(kind, {"multipleOf": _multiple_of})  # type: ignore[no-untyped-call]
    # With "$schema" in it, a $ref to the root would go back to the validator that was not extended.
    root = {key: value for key, value in schema.items() if key != "$schema"}
    validator = exact(root, registry=referencing.Registry())  # so that no $ref is fetched

    def errors_in(value: Any) -> str:
        found = islice(validator.iter_errors(value), 10)
        lines = (f"{'.'.join(map(str, error.path))}: {error.message[-200:]}" for error in found)
        return "; ".join(line.removeprefix(": ") for line in lines)

    return errors_in


def _multiple_of(validator: Any, step: float, value: Any, schema: object) -> Iterator[Exception]:
    """In decimal, as JSON writes numbers. As binary floats, 19.99 is no multiple of 0.01."""
    import jsonschema

    if not validator.is_type(value, "number"):
        return
    if not -math.inf < value < math.inf or Fraction(str(value)) % Fraction(str(step)):
        yield jsonschema.ValidationError(f"{value!r} is not a multiple of {step}")


def require_local_references(schema: Mapping[str, Any]) -> None:
    """Raise `ValueError` for a `$ref` that points outside the schema, or to nothing."""
    from referencing import Registry, Resource
    from referencing.exceptions import Unresolvable
    from referencing.jsonschema import DRAFT202012, specification_with

    root = specification_with(schema.get("$schema", ""), default=DRAFT202012).create_resource(schema)
    queue: list[tuple[Resource[Any], Any]] = [(root, Registry().resolver_with_root(root))]
    for resource, resolver in queue:
        if reference := resource.contents.get("$ref") or resource.contents.get("$dynamicRef"):
            try:
                resolver.lookup(reference)
            except (Unresolvable, ValueError, TypeError, AttributeError):
                raise ValueError(
                    f'its "$ref" {reference!r} is not in it, and nothing is fetched. Put that under "$defs"'
                ) from None
        inside = [inner for inner in resource.subresources() if isinstance(inner.contents, Mapping)]
        queue += [(inner, resolver.in_subresource(inner)) for inner in inside]
