"""Describe what a figure or a table was made from, using dvc.lock and Git."""

import hashlib
import json
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from undertow.core import paths

MODEL_ROLES = {"query": "model", "judge": "judge"}
"""The stages whose fingerprints describe models, and the role of those models."""


class Lockfile:
    """The stages that dvc.lock records."""

    def __init__(self) -> None:
        content = (paths.get_project_root() / "dvc.lock").read_bytes()
        self.stages: dict[str, Any] = yaml.load(content, yaml.CSafeLoader)["stages"]
        self.producers = {
            output["path"]: name
            for name, stage in self.stages.items()
            for output in stage.get("outs", [])
            if name != "fingerprint"
        }

    def find_producer(self, path: str) -> str | None:
        """Return the stage that writes `path`, or None."""
        producers = self.producers.items()
        return next((name for output, name in producers if Path(path).is_relative_to(output)), None)

    def list_upstream(self, name: str) -> list[str]:
        """Return the stages that the stage `name` depends on, in run order, and then `name`."""
        inputs = [f"{dependency['path']}/" for dependency in self.stages[name].get("deps", [])]
        parents = dict.fromkeys(
            producer
            for output, producer in self.producers.items()
            if any(path.startswith(f"{output}/") or output.startswith(path) for path in inputs)
        )
        ancestors = [stage for parent in parents for stage in self.list_upstream(parent)]
        return list(dict.fromkeys([*ancestors, name]))

    def describe_stage(self, name: str) -> Iterator[str]:
        """Yield lines with the command, params, input hashes and models of the stage `name`."""
        stage, (kind, _, study) = self.stages[name], name.partition("@")
        yield f"{name}: {stage['cmd']}"
        for key, value in stage.get("params", {}).get("params.yaml", {}).items():
            # Compose tracks all of params.yaml, but reads only its study's section.
            if key in (study, "analysis") and (kind, key) != ("compose", "analysis"):
                yield f"  params  {key}: {json.dumps(value)}"
        for dependency in stage.get("deps", []):
            yield f"  {dependency['md5']}  {dependency['path']}"
            if kind in MODEL_ROLES and dependency["path"].endswith(f"/{study}/{kind}.json"):
                yield from _describe_models(dependency, MODEL_ROLES[kind])


def describe_commit() -> str:
    """Return a sentence on the commit that is checked out, and whether the tree is clean."""
    if not (head := _run_git("rev-parse", "--verify", "--quiet", "HEAD")):
        return "No commit yet"
    is_dirty = _run_git("status", "--porcelain")
    return f"Commit {head}, with {'uncommitted changes' if is_dirty else 'a clean tree'}"


def write_commit_script() -> None:
    """Write `report/commit.js`. DVC ignores it, since no commit's dvc.lock can hold its hash."""
    with paths.atomic_write(paths.get_output_path("report/commit.js")) as temp_path:
        temp_path.write_text(f"const COMMIT = {json.dumps(describe_commit())};\n", newline="\n")


def render_script() -> str:
    """Return JavaScript that lists the stages behind each directory of figures or tables."""
    lockfile = Lockfile()
    chains = {
        output: lockfile.list_upstream(name)
        for output, name in sorted(lockfile.producers.items())
        if output.startswith(("figures", "data/results"))
    }
    names = sorted({name for chain in chains.values() for name in chain})
    stages = {name: "\n".join(lockfile.describe_stage(name)) for name in names}
    return f"const PROVENANCE = {json.dumps({'chains': chains, 'stages': stages})};\n"


def _run_git(*arguments: str) -> str:
    process = subprocess.run(["git", *arguments], cwd=paths.get_project_root(), capture_output=True)
    return process.stdout.decode(errors="replace").strip()


def _describe_models(dependency: dict[str, Any], role: str) -> Iterator[str]:
    """Yield a line for each model in the fingerprint `dependency`, if the file still matches."""
    path = paths.get_project_root() / dependency["path"]
    content = path.read_bytes() if path.exists() else b""
    if hashlib.md5(content, usedforsecurity=False).hexdigest() != dependency["md5"]:
        yield "    (this fingerprint has changed since the stage ran)"
        return
    fingerprint = json.loads(content)
    for name, settings in fingerprint["models"].items():
        yield f"    {role} {name}: {json.dumps(settings)}"
    if "rules" in fingerprint:
        yield f"  params  rules: {json.dumps(fingerprint['rules'])}"
