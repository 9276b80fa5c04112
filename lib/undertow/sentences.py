"""Render the English sentences of a notebook from the Jinja macros in a file beside it."""

from functools import cache
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined, TemplateSyntaxError

from undertow import units
from undertow.core import paths
from undertow.core.errors import UndertowError


def render_sentence(template: str, macro: str, /, *args: object, **kwargs: object) -> str:
    """Call a Jinja macro, and return its plain text with each run of whitespace as one space.

    Templates have one extra test: `value is missing` is true for NaN. The filters `percent`,
    `points` and `decimal` format a number as the report's tables do, and `value | number(",")`
    applies a Python format specification.

    Args:
        template: The file's path under `notebooks/`, such as `"audit/sentences.jinja"`.
        macro: The name of a macro in that file.
        *args: The macro's positional arguments.
        **kwargs: The macro's keyword arguments.
    """
    try:
        macros = _create_environment(paths.get_project_root()).get_template(template).module
    except TemplateSyntaxError as error:
        raise UndertowError(f"notebooks/{template}, line {error.lineno}: {error.message}") from None
    if not hasattr(macros, macro):
        raise UndertowError(f"notebooks/{template} has no macro called {macro}.")
    return " ".join(getattr(macros, macro)(*args, **kwargs).split())


@cache
def _create_environment(project_root: Path) -> Environment:
    """The environment compiles each template once, and again when its file changes."""
    loader = FileSystemLoader(project_root / "notebooks")
    environment = Environment(loader=loader, undefined=StrictUndefined)
    environment.filters |= {
        "number": format,
        "percent": units.format_percent,
        "points": units.format_points,
        "share": units.format_share,
        "decimal": units.format_decimal,
    }
    environment.tests["missing"] = lambda value: value != value
    return environment
