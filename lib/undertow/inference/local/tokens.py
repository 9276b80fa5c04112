"""Tokenized requests and replies: the engine's input and output."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, slots=True, eq=False)
class Prompt:
    """A tokenized request with its sampling parameters. `key` is the request's hash."""

    key: str
    token_ids: np.ndarray
    max_tokens: int
    temperature: float
    candidates: list[list[int]]
    """The token ids of each continuation whose log-probability is requested."""
    scores_openings: bool = False
    """Score `candidates` without a final stop token, and discard the generated token."""


@dataclass(frozen=True, slots=True)
class Completion:
    """The output for the prompt with the same `key`."""

    key: str
    token_ids: list[int]
    """Includes the stop token, if one was generated."""
    candidate_logprobs: list[float]


def sort_by_prefix(prompts: list[Prompt]) -> list[Prompt]:
    """Sort `prompts` so that each shares more with its predecessor than with any earlier one."""
    return sorted(prompts, key=lambda prompt: prompt.token_ids.tobytes())


def get_common_prefix_length(first: np.ndarray, second: np.ndarray) -> int:
    """Return the number of leading elements that are equal in `first` and `second`."""
    length = min(len(first), len(second))
    mismatches = np.flatnonzero(first[:length] != second[:length])
    return int(mismatches[0]) if len(mismatches) else length
