"""Running a compose notebook's code in the test's process, which is much faster than a stage."""

import io
import json
import os
from contextlib import chdir, redirect_stdout
from unittest.mock import patch

from undertow import trials

UNQUERIED_MODELS = {
    name: {"backend": "openai", "model": name, "base_url": "http://127.0.0.1:9/v1"}
    for name in ("cheap", "costly")
}


def run_compose(project, study, as_stage=True, **parameters):
    """Run the study's compose notebook with `parameters` injected, and return the saved trials."""
    path = project.path / f"notebooks/{study}/compose.ipynb"
    environment = {"DVC_STAGE": f"compose@{study}"} if as_stage else {}
    namespace = {"__name__": "__main__"}
    with chdir(project.path), patch.dict(os.environ, environment), redirect_stdout(io.StringIO()):
        for cell in json.loads(path.read_text("utf-8"))["cells"]:
            if cell["cell_type"] == "code":
                exec(compile("".join(cell["source"]), path, "exec"), namespace)
            if "parameters" in cell["metadata"].get("tags", []):
                namespace |= parameters
        return trials.load(study)
