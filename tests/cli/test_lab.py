"""Running and saving a notebook leaves a diff of the edit alone."""

import json
import socket
import subprocess
import urllib.request

import nbformat
import pytest

from compendium import ROOT, wait_until
from undertow.cli import stripping

NOTEBOOK = "notebooks/framing/plot.ipynb"
NO_PROXY = urllib.request.ProxyHandler({})


def simulate_run_and_edit(path):
    """Return the notebook at `path` as it is after Run All, with one word changed."""
    notebook = nbformat.reads(
        path.read_text().replace("each strategy pull", "each strategy tug", 1), 4
    )
    notebook.metadata.kernelspec.display_name = "Python 3 (ipykernel)"
    notebook.metadata.language_info.version = "3.11.2"
    for cell in (cell for cell in notebook.cells if cell.cell_type == "code"):
        cell.execution_count, cell.metadata.scrolled = 1, True
        cell.outputs = [nbformat.v4.new_output("stream", text="é" * 1000)]
    notebook.cells.append(nbformat.v4.new_code_cell(""))
    return notebook


def is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


def test_shipped_notebooks_are_stored_stripped():
    for path in [ROOT / "start.ipynb", *ROOT.glob("notebooks/**/*.ipynb")]:
        if ".ipynb_checkpoints" not in path.parts:
            notebook = json.loads(path.read_bytes())
            assert stripping.strip_notebook(notebook) == notebook, path


def test_git_diff_has_only_the_edit_for_any_editor(compendium):
    compendium.run("undertow", "stage", "fingerprint")
    compendium.run("git", "add", NOTEBOOK)
    nbformat.write(simulate_run_and_edit(path := compendium.path / NOTEBOOK), path)
    assert compendium.run("git", "diff", "--numstat").split() == ["1", "1", NOTEBOOK]


@pytest.mark.slow
def test_jupyterlab_opens_the_tour_at_the_root_and_saves_no_outputs(compendium):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    options = ["--no-browser", "--allow-root", f"--port={port}", "--IdentityProvider.token=t"]
    path, opener = compendium.path / NOTEBOOK, urllib.request.build_opener(NO_PROXY)
    before = path.read_text()

    def send_request(route, body=None):
        data, method = (json.dumps(body).encode(), "PUT") if body else (None, "GET")
        url, headers = f"http://127.0.0.1:{port}/{route}", {"Authorization": "token t"}
        return opener.open(urllib.request.Request(url, data, headers, method=method), timeout=60)

    command = ["undertow", "lab", *options]
    with subprocess.Popen(command, cwd=compendium.path / "data", env=compendium.env) as lab:
        try:
            wait_until(lambda: lab.poll() is not None or is_listening(port))
            assert send_request("").url.endswith("/lab/tree/start.ipynb")
            listed = [entry["name"] for entry in json.load(send_request("api/contents"))["content"]]
            send_request(
                f"api/contents/{NOTEBOOK}",
                {"type": "notebook", "content": simulate_run_and_edit(path)},
            )
        finally:
            lab.terminate()
    assert {"params.yaml", "data", "start.ipynb"} <= set(listed)
    assert path.read_text() == before.replace("each strategy pull", "each strategy tug", 1)
