"""`undertow lab`: JupyterLab at the project's root, with the start notebook open."""

import os

from jupyterlab.labapp import LabApp

from undertow.cli import stripping
from undertow.core import paths


def launch_lab(options: list[str]) -> None:
    """Start JupyterLab with its own command-line `options`, such as `--no-browser`."""
    root = paths.get_project_root()
    stripping.install_git_filter(root)
    os.environ.update(paths.get_subprocess_env(), JUPYTER_PREFER_ENV_PATH="1")
    del os.environ["UNDERTOW_COMMAND"]  # so that its notebooks write drafts
    start_path = "start.ipynb" if (root / "start.ipynb").exists() else "notebooks/audit"
    settings = [
        f"--ServerApp.root_dir={root}",
        f"--LabApp.default_url=/lab/tree/{start_path}",
        f"--ContentsManager.pre_save_hook={stripping.__name__}.strip_before_save",
    ]
    if os.name == "posix":
        # DVC looks for dvc.yaml where it is run, and a login shell would reset the path.
        terminal = {"shell_command": ["sh", "-c", 'cd "$0" && exec "${SHELL:-sh}"', str(root)]}
        settings.append(f"--ServerApp.terminado_settings={terminal!r}")
    LabApp.launch_instance([*settings, *options])
