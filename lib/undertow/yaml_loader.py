"""A YAML loader that keeps `1.10`, `007` and `true` as written wherever a schema expects text."""

from collections.abc import Iterator
from functools import cache, lru_cache
from itertools import chain
from pathlib import Path
from typing import Any

from pydantic import BaseModel
from ruamel.yaml import YAML, MappingNode, Node, SafeConstructor, ScalarNode
from ruamel.yaml.composer import MaxDepthExceededError

from undertow.core import paths
from undertow.core.errors import UndertowError

MAX_DEPTH = 50
MAX_NODES = 100_000
MAX_CHARACTERS = 10_000_000
"""These limits apply to a document with all of its aliases expanded."""


class Scalar(str):
    """The source text of a number or a boolean, with its parsed `value`."""

    value: object


class Date(str):
    """The source text of an unquoted date."""


class _Constructor(SafeConstructor):
    def construct_document(self, node: Any) -> Any:
        _check_expanded_size(node)
        return super().construct_document(node)

    def construct_object(self, node: Any, deep: bool = False) -> Any:
        if isinstance(node, ScalarNode) and node.tag == "tag:yaml.org,2002:timestamp":
            return Date(node.value)
        value = super().construct_object(node, deep)
        if not isinstance(value, int | float):
            return value
        scalar = Scalar(node.value)
        scalar.value = value
        return scalar


def read_raw(path: Path) -> dict[str, Any]:
    """Read the YAML mapping at `path` as DVC does: as YAML 1.2, with a duplicate key an error.

    Pass the result to `coerce_scalars`. Its values are cached, and must not be modified.
    """
    try:
        raw = _parse_document(path.read_bytes())
    except MaxDepthExceededError as error:
        raise UndertowError(
            f"{paths.format_relative_path(path)}: line {error.problem_mark.line + 1} is nested "
            f"more than {MAX_DEPTH} levels deep."
        ) from error
    except Exception as error:  # a bad tag or directive raises KeyError, AssertionError and others
        cause = str(error).replace('in "<byte string>", ', "at ")
        raise UndertowError(f"{paths.format_relative_path(path)}: {cause}") from error
    if not isinstance(raw, dict):
        raise UndertowError(f"{paths.format_relative_path(path)}: expected `key: value` lines.")
    return dict(raw)


def coerce_scalars(raw: Any, schema: type[BaseModel] | None = None) -> Any:
    """Copy `raw`, with each scalar as text where `schema` allows only text, or else parsed."""
    root_schema = get_json_schema(schema) if schema else {}

    def iter_variants(subschema: Any) -> Iterator[dict[str, Any]]:
        if isinstance(subschema, dict) and "$ref" in subschema:
            yield from iter_variants(root_schema["$defs"][subschema["$ref"].rpartition("/")[2]])
        elif isinstance(subschema, dict):
            yield subschema
            for variant in (*subschema.get("anyOf", ()), *subschema.get("oneOf", ())):
                yield from iter_variants(variant)

    def coerce_node(node: Any, subschemas: list[Any]) -> Any:
        variants = [variant for subschema in subschemas for variant in iter_variants(subschema)]
        types = {variant.get("type") for variant in variants}
        if isinstance(node, list):
            item_schemas = [variant.get("items") for variant in variants]
            return [coerce_node(item, item_schemas) for item in node]
        if isinstance(node, dict):
            key_schemas = [{"type": "string"}] if "object" in types else []
            return {
                coerce_node(key, key_schemas): coerce_node(value, _get_value_schemas(key, variants))
                for key, value in node.items()
            }
        is_text = "string" in types and types.isdisjoint(("integer", "number", "boolean"))
        if isinstance(node, Scalar) and not is_text:
            return node.value
        return str(node) if isinstance(node, Scalar | Date) else node

    return coerce_node(raw, [root_schema])


def find_dates(node: Any, key_path: str = "") -> Iterator[tuple[str, str]]:
    """Yield the dotted key and the text of each unquoted date in `node`, which is at `key_path`."""
    if isinstance(node, Date):
        yield key_path.lstrip("."), node
    elif isinstance(node, dict):
        for key, value in node.items():
            yield from find_dates([key, value], f"{key_path}.{key}")
    elif isinstance(node, list):
        for item in node:
            yield from find_dates(item, key_path)


@cache
def get_json_schema(schema: type[BaseModel]) -> dict[str, Any]:
    """Return the cached JSON Schema of `schema`."""
    return schema.model_json_schema()


@lru_cache(maxsize=32)
def _parse_document(content: bytes) -> Any:
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor = _Constructor
    yaml.max_depth = MAX_DEPTH
    return yaml.load(content)


def _check_expanded_size(root: Node) -> None:
    """Enforce the limits through aliases, which ruamel's `max_depth` does not follow."""
    node_count = character_count = 0
    stack: list[tuple[Node, tuple[Node, ...]]] = [(root, ())]
    while stack:
        node, ancestors = stack.pop()
        if node in ancestors:
            raise ValueError(
                f"the anchor &{node.anchor} on line {node.start_mark.line + 1} contains an alias "
                "to itself."
            )
        if len(ancestors) >= MAX_DEPTH:
            raise MaxDepthExceededError(problem_mark=node.start_mark)
        if isinstance(node, ScalarNode):
            character_count += len(node.value)
        else:
            children = chain(*node.value) if isinstance(node, MappingNode) else node.value
            node_count += len(children := list(children))
            stack += [(child, (*ancestors, node)) for child in children]
        if node_count > MAX_NODES or character_count > MAX_CHARACTERS:
            raise ValueError(
                f"with its aliases expanded, the file exceeds the limit of {MAX_NODES:,} keys and "
                f"values or of {MAX_CHARACTERS:,} characters."
            )


def _get_value_schemas(key: str, mapping_schemas: list[dict[str, Any]]) -> list[Any]:
    return [
        schema.get("properties", {}).get(key, schema.get("additionalProperties"))
        for schema in mapping_schemas
    ]
