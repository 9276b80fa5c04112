"""Load a model from the Hugging Face Hub, a checkpoint directory or a LoRA adapter directory."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors import SafetensorError

from undertow.core.errors import UndertowError
from undertow.core.model_config import LocalModel, checkpoints


@dataclass(frozen=True)
class Source:
    """The location of a model's files, resolved from its identity."""

    name: str
    """A Hub repository id, or the absolute path of a directory."""
    revision: str | None = None
    base: Source | None = None
    """The base model, if this is an adapter."""

    @staticmethod
    def from_model(model: LocalModel) -> Source:
        """Return the source of the files that `model.identity` was computed from."""
        return _resolve_source(model.model, model.identity)

    def load_config(self) -> Any:
        if self.base:
            return self.base.load_config()
        return self._load_pretrained(transformers.AutoConfig)

    def load_tokenizer(self) -> Any:
        if self.base and not Path(self.name, "tokenizer_config.json").exists():
            return self.base.load_tokenizer()
        tokenizer = self._load_pretrained(transformers.AutoTokenizer)
        # A vision-language model may store its chat template with its processor.
        if not tokenizer.chat_template and (path := self._find_file("chat_template.json")):
            with self._wrap_load_errors():
                tokenizer.chat_template = json.loads(Path(path).read_bytes()).get("chat_template")
        return tokenizer

    def load_generation_config(self) -> Any:
        if self.base:
            return self.base.load_generation_config()
        if self._find_file("generation_config.json"):
            return self._load_pretrained(transformers.GenerationConfig)
        return transformers.GenerationConfig.from_model_config(self.load_config())

    def load_network(self, dtype: str, device: str | None, include_vision: bool = False) -> Any:
        """Load the weights as `dtype` onto `device`, or onto the default device if it is None.

        `include_vision` loads the vision tower even if the language model can be loaded alone.
        """
        device = device or get_default_device()
        if self.base:
            return self._load_adapter(self.base, dtype, device)
        config_class = type(self.load_config())
        auto_class: Any = transformers.AutoModelForCausalLM
        if config_class in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING and (
            include_vision or config_class not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
        ):
            auto_class = transformers.AutoModelForImageTextToText
        network, info = self._load_pretrained(auto_class, dtype=dtype, output_loading_info=True)
        if missing := sorted(info["missing_keys"]):  # transformers initializes these randomly
            raise UndertowError(f"The model {self.name} is missing weights, such as {missing[0]}.")
        if unused := sorted(key for key in info["unexpected_keys"] if "lora_" in key):
            raise UndertowError(f"{self.name} has unused adapter weights, such as {unused[0]}.")
        try:
            return network.to(device)
        except (RuntimeError, AssertionError) as error:
            raise UndertowError(f"{self.name} cannot run on device {device}: {error}") from error

    def _load_adapter(self, base: Source, dtype: str, device: str) -> Any:
        import peft

        with self._wrap_load_errors():
            config = peft.PeftConfig.from_pretrained(self.name)
            if config.is_prompt_learning or getattr(config, "alora_invocation_tokens", None):
                raise ValueError("prompt-learning and activated LoRA adapters are not supported")
            # An adapter trained on a whole vision-language model has this in its weight names.
            weight_names = list(peft.load_peft_weights(self.name, "cpu"))
            include_vision = any(".language_model." in name for name in weight_names)
            network = base.load_network(dtype, device, include_vision)
            # By default peft only warns about unmatched weights, and runs the base model unchanged.
            tuned = peft.PeftModel.from_pretrained(network, self.name, strict_adapter_check="error")
        # Not merged: in 16 bits, most of a small update to a weight is lost to rounding.
        return tuned.get_base_model().eval()

    def _find_file(self, file_name: str) -> str | None:
        return transformers.utils.cached_file(
            self.name,
            file_name,
            revision=self.revision,
            _raise_exceptions_for_missing_entries=False,
        )

    def _load_pretrained(self, auto_class: Any, **kwargs: Any) -> Any:
        with self._wrap_load_errors():
            return auto_class.from_pretrained(
                self.name, revision=self.revision, trust_remote_code=False, **kwargs
            )

    @contextmanager
    def _wrap_load_errors(self) -> Iterator[None]:
        transformers.logging.disable_progress_bar()  # it would corrupt the runner's progress bar
        try:
            yield
        except (OSError, ValueError, RuntimeError, ImportError, SafetensorError) as error:
            raise UndertowError(f"The model {self.name} cannot be loaded: {error}") from error


def get_default_device() -> str:
    """Return the name of the available accelerator, or `cpu`."""
    return str(torch.accelerator.current_accelerator(check_available=True) or "cpu")


def _resolve_source(name: str, identity: dict[str, Any]) -> Source:
    if "content" not in identity:
        return Source(name, identity["revision"])
    directory = checkpoints.find_directory(name)
    assert directory
    if "base" not in identity:
        return Source(str(directory))
    adapter_config = json.loads((directory / "adapter_config.json").read_bytes())
    base = _resolve_source(adapter_config["base_model_name_or_path"], identity["base"])
    return Source(str(directory), base=base)
