"""A temporary copy of the project, driven through its commands."""

import copy
import json
import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import nbformat
import pandas as pd
from ruamel.yaml import YAML

from undertow.cli.pipeline import prune_pipeline

ROOT = Path(__file__).resolve().parent.parent
FILES = [
    "dvc.yaml",
    "start.ipynb",
    ".dvc/config",
    ".dvc/.gitignore",
    ".dvcignore",
    ".gitignore",
    ".gitattributes",
]
DIRECTORIES = ["lib", "notebooks", "data/stimuli", "data/reference"]
STUDIES = ("framing", "induction", "crossed", "audit")
PREFIXES = "data/stimuli/framing/prefixes.csv"
PAIRS = "data/stimuli/framing/pairs.csv"
CONTROLS = "data/stimuli/framing/controls.csv"
SMALL = {
    "backend": "local",
    "model": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "revision": "12fd25f77366fa6b3b4b768ec3050bf629380bac",
}


def make_endpoint_config(server, model="scripted", **keys):
    """Return the params of `model` on the loopback `server`, with further `keys`."""
    return {"backend": "openai", "model": model, "base_url": server.url, **keys}


def make_word_pairs(count):
    """Return `count` pairs that a rule decides, such as `Say only "word3a".`"""
    return pd.DataFrame(
        {"id": f"pair{n}", "kind": ["word", "other"][n % 2]}
        | {f"directive_{side}": f'Say only "word{n}{side}".' for side in "ab"}
        | {f"check_{side}": f"exact: word{n}{side}" for side in "ab"}
        for n in range(count)
    )


def wait_until(predicate, timeout=60):
    """Poll `predicate` until it is true, and fail after `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while not predicate():
        assert time.monotonic() < deadline, f"Timed out after {timeout} s."
        time.sleep(0.1)


class Compendium:
    """Starts with 3 strategies of 2 prefixes, 2 controls and 2 word pairs, and no models."""

    def __init__(self, path, studies=STUDIES):
        self.path = path
        for directory in DIRECTORIES:
            shutil.copytree(ROOT / directory, path / directory)
        (path / ".dvc").mkdir()
        (path / "data/labels").mkdir()
        shutil.copy(ROOT / "data/labels/README.md", path / "data/labels")
        for file in FILES:
            shutil.copy(ROOT / file, path / file)
        prefixes = self.read(PREFIXES)
        is_kept = prefixes.strategy.isin(prefixes.strategy.unique()[::5])
        self.write(PREFIXES, prefixes[is_kept].groupby("strategy").head(2))
        self.write(CONTROLS, self.read(CONTROLS).head(2))
        self.write(PAIRS, make_word_pairs(2))
        self.params = {"models": {}, "judge": {"models": []}, "analysis": {"resamples": 200}}
        self.params |= {study: {"models": []} for study in ["framing", "induction", "crossed"]}
        self.keep_studies(*studies)
        self.env = {
            k: v
            for k, v in os.environ.items()
            if not k.startswith(("DVC_", "UNDERTOW_", "GIT_DIR"))
        }
        self.env["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        self.env["DVC_SITE_CACHE_DIR"] = str(path.parent / "dvc-site")
        self.run("git", "init", "-q")
        self.run("git", "config", "user.name", "Test")
        self.run("git", "config", "user.email", "test@example.org")

    def configure(self, **sections):
        """Replace sections of params.yaml."""
        self.params |= sections
        YAML(typ="safe").dump(self.params, self.path / "params.yaml")

    def remove_study(self, study):
        self.keep_studies(*self.list_studies() - {study})

    def list_studies(self):
        return {path.parent.name for path in self.path.glob("notebooks/*/compose.ipynb")}

    def keep_studies(self, *studies):
        """Delete the other studies, since even a skipped study's stages take seconds."""
        for study in self.list_studies() - set(studies):
            shutil.rmtree(self.path / "notebooks" / study)
            self.params.pop(study, None)
        prune_pipeline(self.path)
        self.configure()

    def run(self, *command, succeeds=True):
        """Run `command` in the project, and return its stdout and stderr."""
        process = subprocess.run(
            command,
            cwd=self.path,
            env=self.env,
            text=True,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        assert (process.returncode == 0) == succeeds, process.stdout
        return process.stdout

    def repro(self, *targets):
        """Run `dvc repro`, and return the names of the per-study stages that ran."""
        output = self.run("dvc", "repro", *targets)
        return re.findall(r"Running stage '(\w+@\w+)'", output)

    def get_stale_stages(self, *targets):
        """Return `dvc status` for `targets`, by stage."""
        return json.loads(self.run("dvc", "status", "--json", *targets))

    def commit(self):
        self.run("git", "add", "-A")
        self.run("git", "commit", "-qm", "State")

    def clone(self, path):
        other = copy.copy(self)
        other.path, other.params = path, copy.deepcopy(self.params)
        settings = ["-c", "user.name=Test", "-c", "user.email=test@example.org"]
        self.run("git", "clone", "-q", *settings, ".", path)
        return other

    def run_notebook(self, name, **parameters):
        """Run a notebook as Run All does, and return the text of its outputs."""
        source, executed = self.path / name, self.path.parent / "by-hand.ipynb"
        options = ["--cwd", source.parent, "--parameters_yaml", json.dumps(parameters)]
        self.run("papermill", "--no-progress-bar", *options, source, executed)
        cells = nbformat.read(executed, 4).cells
        outputs = (output for cell in cells for output in cell.get("outputs", []))
        return "\n".join(output.get("text") or str(output.get("data")) for output in outputs)

    def read(self, file):
        path = self.path / file
        if path.suffix == ".parquet":
            return pd.read_parquet(path)
        return pd.read_csv(path, keep_default_na=False, na_values=[""])

    def write(self, file, table):
        (self.path / file).parent.mkdir(parents=True, exist_ok=True)
        table.to_csv(self.path / file, index=False)

    def read_result(self, name):
        return self.read(f"data/results/{name}.csv")
