"""Read an endpoint's secrets from the environment or `.env`."""

import io
import os
import re
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from dotenv import dotenv_values

from undertow.core import paths
from undertow.core.errors import UndertowError
from undertow.core.model_config import VARIABLE_REFERENCE, EndpointModel


@dataclass(repr=False)
class Credentials:
    """The API key, headers and query parameters of a model, with each `${NAME}` expanded."""

    api_key: str = ""
    headers: dict[str, str] = field(default_factory=dict)
    query: dict[str, str] = field(default_factory=dict)
    secrets: list[str] = field(default_factory=list)
    """Every value that was read from a variable."""


def load_credentials(model: EndpointModel) -> Credentials:
    """Return the credentials of `model`. Raise `UndertowError` if a variable is not set."""
    api_key = get_api_key(model)
    secrets = [api_key]

    def expand_reference(reference: re.Match[str]) -> str:
        secrets.append(value := _read_variable(reference["name"]))
        return value

    def expand_values(values: dict[str, str]) -> dict[str, str]:
        return {key: VARIABLE_REFERENCE.sub(expand_reference, text) for key, text in values.items()}

    headers, query = expand_values(model.extra_headers), expand_values(model.extra_query)
    return Credentials(api_key, headers, query, secrets)


def get_api_key(model: EndpointModel) -> str:
    """Return the value of `model.api_key_env`, or an empty string if `model` needs no key."""
    is_openai_host = urlsplit(model.base_url)[:2] == ("https", "api.openai.com")
    name = model.api_key_env or ("OPENAI_API_KEY" if is_openai_host else None)
    if not name:
        return ""
    if " " in (api_key := _read_variable(name)):
        raise UndertowError(f"{name} contains a space, so it is not an API key. Copy it again.")
    return api_key


def _read_variable(name: str) -> str:
    # `.env` is not loaded into the environment, which every library and child process can read.
    value = (os.environ.get(name) or _read_env_file().get(name) or "").strip()
    if not value:
        raise UndertowError(f"{name} is not set. Export it, or add the line {name}=... to .env.")
    if not (value.isascii() and value.isprintable()):
        raise UndertowError(f"{name} contains a control or non-ASCII character. Copy it again.")
    return value


def _read_env_file() -> dict[str, str | None]:
    path = paths.get_main_project_root() / ".env"
    if not path.exists() or path.is_dir():  # a virtual environment may have this name
        return {}
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    if "\0" in text:
        raise UndertowError(
            f"{paths.format_relative_path(path)} is not UTF-8 text: some or all of it is UTF-16, "
            "which `>` and `>>` write in Windows PowerShell. "
            "Recreate it in an editor, and save it as UTF-8."
        )
    return dotenv_values(stream=io.StringIO(text))
