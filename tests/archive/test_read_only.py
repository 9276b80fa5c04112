"""Commands in a project that the user cannot write to."""

import os
import shutil

import pytest

from compendium import Compendium

pytestmark = pytest.mark.slow

# Root ignores file modes, unless it gives up this capability.
WITHOUT_PRIVILEGE = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"]


@pytest.fixture(scope="module")
def command_prefix():
    if os.name != "posix" or (os.geteuid() == 0 and not shutil.which("setpriv")):
        pytest.skip("file modes cannot be enforced here")
    return WITHOUT_PRIVILEGE if os.geteuid() == 0 else []


@pytest.fixture(scope="module")
def project(tmp_path_factory, command_prefix):
    project = Compendium(tmp_path_factory.mktemp("read-only") / "compendium")
    model = {"backend": "openai", "model": "m", "base_url": "http://127.0.0.1:9/v1"}
    project.configure(models={"m": model}, framing={"models": ["m"]})
    project.run("chmod", "-R", "a-w", ".")
    yield project
    project.run("chmod", "-R", "u+w", ".")


@pytest.mark.parametrize(
    "command", ["plan", "batch drop", "init new", "stage fingerprint", "stage compose framing"]
)
def test_command_reports_path_and_cause_without_traceback(project, command_prefix, command):
    output = project.run(*command_prefix, "undertow", *command.split(), succeeds=False)
    [line] = output.splitlines()
    assert ": Permission denied." in line
