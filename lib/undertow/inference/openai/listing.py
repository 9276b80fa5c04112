"""Check that services still list the models that params.yaml names."""

import asyncio
from collections.abc import Mapping
from contextlib import aclosing, suppress

from undertow import params
from undertow.core.errors import UndertowError
from undertow.core.model_config import EndpointModel
from undertow.inference.openai import keys

TIMEOUT_SECONDS = 5


def find_unlisted_models(models: Mapping[str, EndpointModel]) -> list[str]:
    """Return a warning for each of `models` that its service does not list. This is free."""
    model_by_url = {model.base_url: model for model in models.values()}

    async def fetch_all_ids() -> list[list[str]]:
        return await asyncio.gather(*map(_fetch_model_ids, model_by_url.values()))

    ids_by_url = dict(zip(model_by_url, asyncio.run(fetch_all_ids()), strict=True))
    return [
        f"{name}: {model.base_url} does not list {model.model}, so asking may fail."
        + params.suggest_name(model.model, model_ids)
        for name, model in models.items()
        if (model_ids := ids_by_url[model.base_url]) and not _is_listed(model.model, model_ids)
    ]


def _is_listed(name: str, model_ids: list[str]) -> bool:
    # Gemini adds `models/`, Ollama `:latest`, and OpenRouter accepts variants such as `:nitro`.
    base_names = {entry.removeprefix("models/").removesuffix(":latest") for entry in model_ids}
    return name in model_ids or name in base_names or name.partition(":")[0] in base_names


async def _fetch_model_ids(model: EndpointModel) -> list[str]:
    from undertow.inference.openai.client import Client

    credentials = keys.Credentials()
    with suppress(UndertowError):  # some lists are public
        credentials = keys.load_credentials(model)
    with suppress(UndertowError):  # `find_missing_keys` reports an unusable proxy
        async with aclosing(Client(model, credentials, TIMEOUT_SECONDS)) as client:
            return await client.list_models()
    return []
