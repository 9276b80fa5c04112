"""Imports within `lib/` point one way."""

import ast
from pathlib import Path

from compendium import ROOT

LAYERS = ["core", "shared", "archive", "inference", "scoring", "report", "planning", "api", "cli"]
LAYER_OVERRIDES = {"stats": "shared", "api.py": "api"}
PACKAGE = Path("lib/undertow")
MODULES = [path.relative_to(ROOT) for path in (ROOT / PACKAGE).rglob("*.py")]


def iter_imports(source):
    """Yield the files of `lib/` that `source` imports, including inside functions."""
    for node in ast.walk(ast.parse(source)):
        names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        if isinstance(node, ast.ImportFrom):
            assert not node.level
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        for name in (name for name in names if name.startswith("undertow.")):
            stem = Path("lib", *name.split("."))
            candidates = [f for p in (stem, stem.parent) for f in (f"{p}.py", p / "__init__.py")]
            yield next(Path(path) for path in candidates if Path(path) in MODULES)


GRAPH = {path: set(iter_imports((ROOT / path).read_text("utf-8"))) for path in MODULES}


def find_reachable(paths):
    reachable, frontier = set(), set(paths)
    while frontier:
        reachable |= frontier
        frontier = set().union(*map(GRAPH.get, frontier)) - reachable
    return reachable


def get_layer_index(path):
    name = path.relative_to(PACKAGE).parts[0]
    return LAYERS.index(LAYER_OVERRIDES.get(name) or ("shared" if name.endswith(".py") else name))


def test_imports_point_to_lower_layers():
    edges = [(path, imported) for path in GRAPH for imported in GRAPH[path]]
    assert [edge for edge in edges if get_layer_index(edge[1]) > get_layer_index(edge[0])] == []


def test_imports_have_no_cycle():
    assert [path for path in GRAPH if path in find_reachable(GRAPH[path])] == []


def test_backends_do_not_import_the_archive():
    backends = [path for path in MODULES if {"openai", "local"} & {*path.parts}]
    assert backends
    assert [path for path in find_reachable(backends) if "archive" in path.parts] == []
