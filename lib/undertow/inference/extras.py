"""Optional dependencies. PyTorch and Ray take gigabytes, so they are installed only on demand."""

import importlib.util
import os
import subprocess
import sys
from collections.abc import Mapping

from undertow.core import paths
from undertow.core.errors import UndertowError
from undertow.core.model_config import EndpointModel, Model

PACKAGES = {"local": ["torch", "transformers"], "ray": ["ray"]}
"""The packages that show whether each extra is installed."""


def get_missing_extras(model: Model) -> list[str]:
    """Return the extras that `model` requires and that are not installed."""
    required = [] if isinstance(model, EndpointModel) else ["local"]
    required += ["ray"] if getattr(model, "ray_address", None) else []
    return [extra for extra in required if not all(map(importlib.util.find_spec, PACKAGES[extra]))]


def require_extras(models: Mapping[str, Model]) -> None:
    """Raise if any of `models` needs a missing extra. If UNDERTOW_INSTALL is set, install it."""
    missing = {name: get_missing_extras(model) for name, model in models.items()}
    if not (extras := ",".join(sorted(set().union(*missing.values())))):
        return
    names = ", ".join(name for name in models if missing[name])
    pip_args = ["-m", "pip", "install", "-c", "constraints.txt", "-e"]
    if os.environ.get("UNDERTOW_INSTALL"):
        print(f"Installing PyTorch ({extras}) for {names}. It takes minutes.", file=sys.stderr)
        command = [sys.executable, *pip_args, f".[{extras}]", "--quiet"]
        subprocess.run(command, cwd=paths.get_main_project_root())
        importlib.invalidate_caches()
    if any(map(get_missing_extras, models.values())):
        raise UndertowError(
            f"Running {names} requires the optional dependencies `{extras}`. Nothing was sent. "
            f'In the project directory, run:\n  python {" ".join(pip_args)} ".[{extras}]"'
        )
