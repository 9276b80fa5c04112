"""Resolve a local model's name to an identity that changes whenever its files change."""

import hashlib
import json
import re
from pathlib import Path

from undertow.core import paths
from undertow.core.errors import UndertowError

# Weights, tokenizer and chat template. Optimizer state and logs do not affect a reply.
HASHED_FILE_PATTERNS = (
    "*.safetensors",
    "pytorch_model*.bin",
    "adapter_model.bin",
    "*config.json",
    "tokenizer*",
    "*tokens*.json",
    "vocab.*",
    "merges.txt",
    "*.model",
    "chat_template*",
)


def find_directory(name: str) -> Path | None:
    """Return the checkpoint directory that `name` refers to, or None for a Hub repository id."""
    path = Path(name).expanduser()
    if not path.is_absolute():
        path = paths.get_main_project_root() / path
    if path.is_dir():
        return path
    if not re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", name):
        raise UndertowError(f"The model directory {name} does not exist.")
    return None


def get_identity(name: str, revision: str | None) -> dict[str, object]:
    """Return the content hash of the directory `name`, or else its Hub commit at `revision`."""
    if path := find_directory(name):
        return _get_directory_identity(path)
    if revision and re.fullmatch("[0-9a-f]{40}", revision):
        return {"model": name, "revision": revision}
    return {"model": name, "revision": _resolve_hub_commit(name, revision)}


def _get_directory_identity(path: Path) -> dict[str, object]:
    matches = {file for pattern in HASHED_FILE_PATTERNS for file in path.glob(pattern)}
    files = sorted(filter(Path.is_file, matches))
    if not any(file.suffix in (".safetensors", ".bin") for file in files):
        raise UndertowError(
            f"The model directory {paths.format_relative_path(path)} contains no weights."
        )
    digest = hashlib.sha256()
    for file in files:
        with file.open("rb") as stream:
            digest.update(file.name.encode() + hashlib.file_digest(stream, "sha256").digest())
    identity: dict[str, object] = {"content": digest.hexdigest()}
    if (config_path := path / "adapter_config.json").exists():
        config = json.loads(config_path.read_bytes())
        identity["base"] = get_identity(config["base_model_name_or_path"], config.get("revision"))
    return identity


def _resolve_hub_commit(name: str, revision: str | None) -> str:
    try:
        from huggingface_hub import hf_hub_download

        # The Hub cache names each snapshot directory after its commit, so this works offline.
        return Path(hf_hub_download(name, "config.json", revision=revision)).parent.name
    except (OSError, ValueError) as error:
        raise UndertowError(
            f"The model {name} is neither a directory nor on the Hugging Face Hub: {error}"
        ) from error
