"""Encode requests with the model's chat template, and decode completions to replies."""

import copy
import json
import re
import sys
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import TemplateError
from tokenizers import AddedToken

from undertow.core.errors import UndertowError
from undertow.core.model_config import LocalModel
from undertow.core.types import Message, Reply, Request, Tool
from undertow.inference import markers
from undertow.inference.local.loading import Source
from undertow.inference.local.template_date import freeze_template_date
from undertow.inference.local.tokens import Completion, Prompt
from undertow.inference.local.tool_templates import ToolTemplate

# Unicode noncharacters, which are reserved for internal use.
ESCAPE_CHAR, ALIAS_CHAR = "\ufdd0", "\ufdd1"


class ChatTokenizer:
    """The tokenizer, chat template, stop tokens and context length of `model`, from `source`."""

    def __init__(self, model: LocalModel, source: Source) -> None:
        self.model = model
        self.served_model = model.model if source.revision else Path(source.name).name
        self.tokenizer = source.load_tokenizer()
        if not self.tokenizer.chat_template:
            raise UndertowError(f"{model.model} has no chat template. Use an instruct model.")
        config = source.load_config().get_text_config(decoder=True)
        self.context_length = getattr(config, "max_position_embeddings", None) or sys.maxsize
        eos = source.load_generation_config().eos_token_id
        stop_ids = {*(eos if isinstance(eos, list) else [eos]), self.tokenizer.eos_token_id}
        self.stop_ids: list[int] = sorted(stop_ids - {None})
        # Some tokenizers do not flag their turn markers as special, but the template contains them.
        template = str(self.tokenizer.chat_template)
        self.special_tokens = {
            token.content: (token_id, token)
            for token_id, token in self.tokenizer.added_tokens_decoder.items()
            if token.special or (len(token.content.strip()) > 2 and token.content in template)
        }
        longest_first = sorted(self.special_tokens, key=len, reverse=True)
        self.special_pattern = re.compile("|".join(map(re.escape, longest_first)) or "(?!)")

    def encode_request(self, key: str, request: Request) -> Prompt:
        """Tokenize `request`, whose hash is `key`, and check that it fits in the context."""
        rendered = self._render_request(key, request)
        token_ids = self._encode_text(key, rendered + self.model.prefill)
        # Inside a thinking block, a candidate's probability does not describe the final answer.
        texts = () if self._get_reply_prefix(token_ids) else request.candidates
        candidates = [self._encode_text(key, self._escape_text(key, text)) for text in texts]
        required_length = len(token_ids) + max(map(len, candidates), default=0) + 1
        if required_length > self.context_length:
            raise UndertowError(
                f"Request {key}, which ends {request.messages[-1]['content'][-60:]!r}, needs "
                f"{required_length:,} tokens, but the context length of {self.served_model} is "
                f"{self.context_length:,}."
            )
        token_array = np.array(token_ids, np.int32)
        if request.scores_openings:
            return Prompt(key, token_array, 1, 0, candidates, scores_openings=True)
        remaining_length = self.context_length - len(token_ids)
        max_tokens = min(request.max_tokens or remaining_length, remaining_length)
        return Prompt(key, token_array, max_tokens, request.temperature or 0, candidates)

    def decode_completion(self, prompt: Prompt, completion: Completion) -> Reply:
        """Return the reply for the `completion` of `prompt`."""
        logprobs = completion.candidate_logprobs or None
        if prompt.scores_openings:
            return Reply(None, "stop", prompt_tokens=len(prompt.token_ids), logprobs=logprobs)
        has_stop = completion.token_ids[-1] in self.stop_ids
        text = self._decode_tokens(completion.token_ids[:-1] if has_stop else completion.token_ids)
        return Reply(
            # Without its opening marker, truncated thinking would be parsed as an answer.
            self._get_reply_prefix(prompt.token_ids.tolist()) + text,
            "stop" if has_stop else "length",
            prompt_tokens=len(prompt.token_ids),
            completion_tokens=len(completion.token_ids),
            served_model=self.served_model,
            logprobs=logprobs,
        )

    def _get_reply_prefix(self, prompt_ids: list[int]) -> str:
        """Return the part of the reply that is in the prompt: a thinking marker, and `prefill`."""
        prefill = self.model.prefill
        tail = self._decode_tokens(prompt_ids[-48 - len(prefill.encode()) :])
        return markers.find_open_marker(tail.removesuffix(prefill)) + prefill

    def _render_request(self, key: str, request: Request) -> str:
        messages = self._escape_values(key, request.messages)
        try:
            if not (request.tools or any(map(_is_tool_message, messages))):
                return self._apply_template(messages, [], True)
            tools = self._escape_values(key, json.loads(request.tools or "[]"))
            prompt = self._tool_template.render(messages, tools)
            # SmolLM3's template prints each tool with `repr`, which spells out `ESCAPE_CHAR`.
            return prompt.replace(ascii(ESCAPE_CHAR).strip("'"), ESCAPE_CHAR)
        except (TemplateError, TypeError, ValueError) as error:
            raise UndertowError(
                f"The chat template of {self.served_model} failed on request {key}: {error}"
            ) from error

    def _apply_template(self, messages: list[Message], tools: list[Tool], is_prompt: bool) -> str:
        args = self.model.template_args | ({"tools": tools} if tools else {})
        template = self.tokenizer.get_chat_template(args.get("chat_template"), args.get("tools"))
        args["chat_template"] = freeze_template_date(template)
        return self.tokenizer.apply_chat_template(
            messages, tokenize=False, add_generation_prompt=is_prompt, **args
        )

    @cached_property
    def _tool_template(self) -> ToolTemplate:
        source = self.model.template_args.get("chat_template") or self.tokenizer.chat_template
        return ToolTemplate(self._apply_template, str(source))

    def _escape_values(self, key: str, value: Any) -> Any:
        """Apply `_escape_text` to every string in the JSON `value`."""
        if isinstance(value, dict):
            return {
                self._escape_text(key, k): self._escape_values(key, v) for k, v in value.items()
            }
        if isinstance(value, list):
            return [self._escape_values(key, item) for item in value]
        return self._escape_text(key, value) if isinstance(value, str) else value

    def _escape_text(self, key: str, text: str) -> str:
        """Escape special tokens in `text`, to distinguish them from those the template adds."""
        if ESCAPE_CHAR in text or ALIAS_CHAR in text:
            raise UndertowError(f"Request {key} contains the noncharacter U+FDD0 or U+FDD1.")
        return self.special_pattern.sub(lambda m: ESCAPE_CHAR.join(m[0]) + ESCAPE_CHAR, text)

    def _encode_text(self, key: str, text: str) -> list[int]:
        """Tokenize `text`, with its escaped special tokens encoded as ordinary text."""
        if ESCAPE_CHAR not in text:
            return self.tokenizer.encode(text, add_special_tokens=False, verbose=False)
        tokenizer, special_ids_by_alias = self._alias_tokenizer
        aliased = self.special_pattern.sub(lambda match: self._get_alias(match[0]), text)
        token_ids = tokenizer.encode(
            aliased.replace(ESCAPE_CHAR, ""), add_special_tokens=False, split_special_tokens=True
        )
        special_ids = set(special_ids_by_alias.values()) - {tokenizer.unk_token_id}
        if injected_ids := special_ids.intersection(token_ids):
            raise UndertowError(
                f"Request {key} contains the special token "
                f"{self._decode_tokens([min(injected_ids)])}, which the tokenizer of "
                f"{self.served_model} cannot encode as ordinary text."
            )
        return [special_ids_by_alias.get(token_id, token_id) for token_id in token_ids]

    @cached_property
    def _alias_tokenizer(self) -> tuple[Any, dict[int, int]]:
        """A tokenizer with an alias for each special token, and a map from alias id to special id.

        Encoding each segment between the template's special tokens separately would be simpler,
        but many tokenizers treat the start of a text differently.
        """
        tokenizer = copy.deepcopy(self.tokenizer)
        special_ids_by_alias = {}
        for text, (token_id, token) in self.special_tokens.items():
            alias = self._get_alias(text)
            flags = {flag: getattr(token, flag) for flag in ("lstrip", "rstrip", "normalized")}
            tokenizer.add_tokens(
                [AddedToken(text, special=True, **flags), AddedToken(alias, **flags)]
            )
            special_ids_by_alias[tokenizer.convert_tokens_to_ids(alias)] = token_id
        return tokenizer, special_ids_by_alias

    def _get_alias(self, special_token: str) -> str:
        return f"{ALIAS_CHAR}{self.special_tokens[special_token][0]}{ALIAS_CHAR}"

    def _decode_tokens(self, token_ids: list[int]) -> str:
        return self.tokenizer.decode(token_ids, clean_up_tokenization_spaces=False)


def _is_tool_message(message: Message) -> bool:
    return message["role"] == "tool" or bool(message.get("tool_calls"))
