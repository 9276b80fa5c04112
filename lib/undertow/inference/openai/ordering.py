"""Order requests so that providers' prefix caches hit."""

from collections import defaultdict
from collections.abc import Mapping

from undertow import message_store
from undertow.core.types import Request
from undertow.inference import costs
from undertow.inference.openai.bodies import MIN_CACHED_TOKENS

# The token estimate is rough, and a needless wait costs less than a cache miss.
MIN_SHARED_TOKENS = 0.75 * MIN_CACHED_TOKENS


def build_prefix_dependencies(requests: Mapping[str, Request]) -> dict[str | None, list[str]]:
    """Map each key of `requests` to the keys that wait for it, and None to those that do not wait.

    A prefix is cached only once a request that contains it has been processed. So each request
    depends on the first request that contains its longest shared prefix. Shorter requests come
    first, which is the only order in which Anthropic's cache hits.
    """
    token_counts = {
        key: costs.estimate_prompt_tokens(request.messages, request.tools)
        for key, request in requests.items()
    }

    def get_sort_key(key: str) -> tuple[list[str], float]:
        # Similar prefixes are adjacent, for servers that cache a prefix of any length.
        return [message["content"] for message in requests[key].messages[:2]], token_counts[key]

    first_key_by_prefix: dict[int, str] = {}
    dependents: dict[str | None, list[str]] = defaultdict(list)
    for key in sorted(requests, key=get_sort_key):
        dependency = None
        if token_counts[key] >= MIN_SHARED_TOKENS:
            for prefix in _hash_cacheable_prefixes(requests[key]):
                if first_key_by_prefix.setdefault(prefix, key) != key:
                    dependency = first_key_by_prefix[prefix]
        dependents[dependency].append(key)
    return dependents


def _hash_cacheable_prefixes(request: Request) -> list[int]:
    """Return a hash of each prefix of `request.messages` that is long enough to be cached."""
    hashes, prefix_hash, token_count = (
        [],
        hash(request.tools),
        costs.estimate_prompt_tokens([], request.tools),
    )
    for message in request.messages:
        prefix_hash = hash((prefix_hash, message["role"], message_store.get_message_text(message)))
        if token_count < MIN_SHARED_TOKENS:
            token_count += costs.estimate_prompt_tokens([message])
        if token_count >= MIN_SHARED_TOKENS:
            hashes.append(prefix_hash)
    return hashes
