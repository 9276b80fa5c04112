"""The `local` backend: Hugging Face chat models, run in this process or on a Ray cluster."""

from contextlib import closing
from typing import TYPE_CHECKING

from undertow.core.model_config import LocalModel
from undertow.core.types import Request, ResponseCallback
from undertow.inference.model_cache import get_or_load

# Functions import the other modules, since those import PyTorch, which is an optional dependency.
if TYPE_CHECKING:
    from undertow.inference.local.chat_tokenizer import ChatTokenizer
    from undertow.inference.local.loading import Source
    from undertow.inference.local.tokens import Prompt


def answer(model: LocalModel, requests: dict[str, Request], callback: ResponseCallback) -> None:
    """Validate all `requests`, then call `callback(key, reply)` as `model` finishes each one."""
    from undertow.inference.local import edited_generation
    from undertow.inference.local.chat_tokenizer import ChatTokenizer
    from undertow.inference.local.loading import Source

    source = Source.from_model(model)
    chat = get_or_load(
        "chat_tokenizer", _get_cache_key(model), lambda: ChatTokenizer(model, source)
    )
    prompts = {k: chat.encode_request(k, r) for k, r in requests.items() if not r.attention_edit}
    edited_requests = {key: request for key, request in requests.items() if key not in prompts}
    edited_prompts = edited_generation.encode_requests(chat, edited_requests)
    if prompts:
        _generate_replies(chat, source, prompts, callback)
    if edited_prompts:
        # Cached under the engine's name, so that only one copy of the weights stays in memory.
        cache_key = "edited", *_get_cache_key(model)
        generator = get_or_load(
            "engine", cache_key, lambda: edited_generation.EditedGenerator(chat, source)
        )
        for key, reply in generator.generate(edited_prompts):
            callback(key, reply)


def _generate_replies(
    chat: ChatTokenizer, source: Source, prompts: dict[str, Prompt], callback: ResponseCallback
) -> None:
    from undertow.inference.local.engine import Engine

    if (model := chat.model).ray_address:
        from undertow.inference.local import ray_executor

        completions = ray_executor.generate(model, source, chat.stop_ids, list(prompts.values()))
    else:
        engine = get_or_load(
            "engine", _get_cache_key(model), lambda: Engine(model, source, chat.stop_ids)
        )
        completions = engine.generate(list(prompts.values()))
    with closing(completions):
        for completion in completions:
            callback(completion.key, chat.decode_completion(prompts[completion.key], completion))


def _get_cache_key(model: LocalModel) -> tuple[object, ...]:
    return model.fingerprint, model.device, model.memory_gb, model.ray_address
