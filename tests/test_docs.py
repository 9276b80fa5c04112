"""The docs' links and code blocks.

Python blocks, and shell commands of this project, run in a project with a scripted endpoint. YAML
and JSON blocks are loaded. `make` is run with `--dry-run`, and a benchmark's options are looked up
in its `--help`. The commands in EXTERNAL_COMMANDS, and those after `undertow init`, do not run.
"""

import json
import re
import runpy
import shlex
import subprocess
import sys

import nbformat
import pytest
from markdown_it import MarkdownIt
from ruamel.yaml import YAML

from compendium import ROOT, Compendium, make_endpoint_config
from planted import respond_to_any_study
from server import make_completion, serve
from undertow import conditions, params
from undertow.archive import files

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCKS = [
    (page.name, token.info, token.content)
    for page in PAGES
    for token in MarkdownIt().parse(page.read_text("utf-8"))
    if token.type == "fence"
]
PROJECT_COMMANDS = ("undertow ", "dvc ", "papermill ", "echo ", "rm -r data/")
EXTERNAL_COMMANDS = (
    *("pip ", "python -m venv", "python3 -m venv", "source ", "tar ", "cmake ", "python $LLAMA"),
    *("ray ", "vllm ", "git "),
)


def get_blocks(language, page=None):
    return [code for name, info, code in BLOCKS if info == language and page in (None, name)]


def get_commands(blocks, prefixes=""):
    """Return the lines of `blocks` that start with one of `prefixes`, without comments."""
    lines = (re.sub(r"(^|\s+)#.*", "", line) for block in blocks for line in block.splitlines())
    return [line for line in lines if line and line.startswith(prefixes)]


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """A built project with the framing study, and the study of new-study.md."""
    project = Compendium(tmp_path_factory.mktemp("docs") / "compendium")
    project.remove_study("audit")
    section, study_entry = map(YAML().load, get_blocks("yaml", "new-study.md"))
    *compose, analyze, plot = get_blocks("python", "new-study.md")
    (directory := project.path / "notebooks/boss").mkdir()
    for name, cells in {"compose": compose, "analyze": [analyze], "plot": [plot]}.items():
        notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
        nbformat.write(notebook, directory / f"{name}.ipynb")
    pipeline = YAML().load(project.path / "dvc.yaml")
    pipeline["vars"][0]["studies"].update(study_entry)
    YAML().dump(pipeline, project.path / "dvc.yaml")
    with serve(respond_to_any_study) as server:
        models = {name: make_endpoint_config(server, name) for name in ["smollm2-360m", "kimi-k2"]}
        section = json.loads(json.dumps(section))
        project.configure(models=models, framing={"models": ["smollm2-360m"]}, **section)
        project.repro()
        yield project


def test_every_block_and_command_is_of_a_known_kind():
    assert {info for _, info, _ in BLOCKS} <= {"python", "sh", "yaml", "json", "text"}
    known = (*PROJECT_COMMANDS, *EXTERNAL_COMMANDS, "make ", "python benchmarks/")
    assert get_commands(get_blocks("sh"), known) == get_commands(get_blocks("sh"))


def test_links_and_anchors_exist():
    for page in PAGES:
        for file, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text("utf-8")):
            target = page.parent / file if file else page
            assert target.exists(), (page.name, file)
            if anchor:
                titles = re.findall(r"(?m)^#+ (.*)", target.read_text("utf-8").lower())
                anchors = [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]
                assert anchor in anchors, (page.name, file)


def test_api_reference_matches_docstrings():
    reference = runpy.run_path(str(ROOT / "docs/generate_api.py"))["render_reference"]()
    assert (ROOT / "docs/api.md").read_text("utf-8") == reference, "Run `make docs`."


def test_archive_example_is_readable(tmp_path):
    (tmp_path / "example.jsonl").write_text(get_blocks("json", "archive.md")[0])
    assert [reply.text for _, reply in files.read(tmp_path / "example.jsonl")][0] == "USA"


def test_yaml_blocks_are_valid_settings(active_compendium):
    base_params, workflows = dict(active_compendium.params), get_blocks("yaml", "compare.md")
    conditions_path = active_compendium.path / conditions.DEFAULT_DIRECTORY / "conditions.yaml"
    for code in set(get_blocks("yaml")) - {*get_blocks("yaml", "new-study.md"), *workflows}:
        if code.startswith("conditions:"):
            with conditions_path.open("a") as file:
                file.write(code.removeprefix("conditions:"))
            assert conditions.load("all", 1)[-1].name in code
        else:
            active_compendium.configure(**base_params | YAML(typ="safe").load(code))
            assert params.load().models


def test_make_targets_exist():
    targets = {command.split()[1] for command in get_commands(get_blocks("sh"), "make ")}
    subprocess.run(["make", "--dry-run", *targets], cwd=ROOT, check=True)


@pytest.mark.slow
@pytest.mark.skipif(not (ROOT / "benchmarks").exists(), reason="`undertow init` omits benchmarks")
def test_benchmarks_accept_the_documented_options():
    options_by_script = {}
    for command in get_commands(get_blocks("sh"), "python benchmarks/"):
        options_by_script.setdefault(command.split()[1], []).extend(re.findall(r"--\S+", command))
    for script, options in options_by_script.items():
        help_text = subprocess.check_output([sys.executable, script, "--help"], cwd=ROOT, text=True)
        assert set(options) <= set(re.findall(r"--[\w-]+", help_text)), script


@pytest.mark.slow
def test_python_blocks_run(project):
    for page in {name for name, info, _ in BLOCKS if info == "python"} - {"new-study.md"}:
        project.run(sys.executable, "-c", "\n".join(get_blocks("python", page)))


@pytest.mark.slow
def test_new_study_guide_gives_tables_and_a_page(project):
    assert project.read_result("boss/curves").target.tolist() == [1, 1, 0, 0]
    assert "<img" in (project.path / "report/boss.html").read_text()
    assert "tables/boss-curves.csv" in (project.path / "report/tables.html").read_text()


@pytest.mark.slow
def test_project_commands_run(project):
    tested_elsewhere = re.compile("undertow (init|batch|compare)")
    blocks = [block for block in get_blocks("sh") if not tested_elsewhere.search(block)]
    for command in dict.fromkeys(get_commands(blocks, PROJECT_COMMANDS)):
        project.run("bash", "-c", command)


@pytest.mark.slow
def test_init_commands_create_valid_projects(compendium):
    for command in get_commands(get_blocks("sh"), "undertow init"):
        compendium.run("bash", "-c", f"{command} && undertow check")


@pytest.mark.slow
def test_batch_commands_archive_scripted_results(compendium):
    model = {"backend": "openai", "model": "m", "base_url": "http://localhost/v1"}
    compendium.configure(models={"kimi-k2": model}, framing={"models": ["kimi-k2"]})
    [block] = [block for block in get_blocks("sh") if "vllm run-batch" in block]
    export_command, vllm_command, import_command = map(shlex.split, get_commands([block]))
    compendium.run(*export_command)
    input_path, output_path = (
        compendium.path / vllm_command[vllm_command.index(option) + 1] for option in ("-i", "-o")
    )
    with output_path.open("w") as output_file:
        for request in map(json.loads, input_path.read_text().splitlines()):
            response = {"status_code": 200, "body": make_completion(request["body"], "Hello")}
            print(json.dumps(request | {"response": response}), file=output_file)
    assert "36 archived" in compendium.run(*import_command)
