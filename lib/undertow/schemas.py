"""Load the JSON Schemas of the `schema` and `calls` checks. No reference is ever retrieved."""

import json
from functools import lru_cache
from typing import Any

from undertow.core import paths


def load_validator(file_name: str) -> Any:
    """Return the validator of the schema in `file_name`, a path from the project's root.

    Raises:
        ValueError: If the file cannot be read, or does not hold a valid schema.
    """
    try:
        return build_validator((paths.get_project_root() / file_name).read_bytes())
    except OSError as error:
        raise ValueError(f"{file_name}, from the project's root: {error.strerror}") from None


@lru_cache(maxsize=256)
def build_validator(source: str | bytes) -> Any:
    """Return the `jsonschema` validator of the schema whose JSON text is `source`.

    Raises:
        ValueError: If `source` is not a valid schema, or refers to another document.
    """
    # Imported here because the import is slow, and most studies have no schema.
    from jsonschema import Draft202012Validator, SchemaError, validators
    from referencing import Registry, Resource
    from referencing.jsonschema import DRAFT202012

    try:
        schema = json.loads(source)
        # As a schema, the `response_format` of Chat Completions would accept every value.
        for key in ("json_schema", "schema"):
            schema = schema.get(key, schema) if isinstance(schema, dict) else schema
        if not isinstance(schema, dict) or not isinstance(schema.get("$schema", ""), str):
            raise ValueError("the schema must be a JSON object, and its $schema a string")
        validator_class = validators.validator_for(schema, default=Draft202012Validator)
        validator_class.check_schema(schema)
        resource = Resource.from_contents(schema, default_specification=DRAFT202012)
        _resolve_references(resource, Registry().resolver_with_root(resource))
    except json.JSONDecodeError as error:
        raise ValueError(f"the schema is not valid JSON: {error}") from None
    except SchemaError as error:
        raise ValueError(f"the schema is invalid at {error.json_path}: {error.message}") from None
    except RecursionError:
        raise ValueError("the schema is nested too deeply") from None
    return validator_class(schema, registry=Registry())


def _resolve_references(resource: Any, resolver: Any) -> None:
    """Raise ValueError for the first reference in `resource` that `resolver` cannot look up."""
    from referencing.exceptions import Unresolvable

    for key in ("$ref", "$dynamicRef"):
        if isinstance(resource.contents, dict) and (reference := resource.contents.get(key)):
            try:
                resolver.lookup(reference)
            except Unresolvable:
                raise ValueError(
                    f"{key} {reference!r} is not in this schema, and no other file or URL is read"
                ) from None
    for subresource in resource.subresources():
        _resolve_references(subresource, resolver.in_subresource(subresource))
