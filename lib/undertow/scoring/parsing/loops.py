"""Detect degenerate repetition, in which a model loops over the same few words."""

from collections import Counter

import regex

MIN_MEAN_REPEATS = 4
"""The mean number of occurrences per distinct token from which a text is a loop."""
MAX_PHRASE_WORDS = 4
"""Distinct words in a whole reply that is a loop. A longer repeated sentence is an answer."""
MAX_SENTENCE_WORDS = 12
"""Distinct words in a sentence that is a loop. One with more has content before it repeats."""
MIN_SYMBOL_COUNT = 16
"""Fewer digits may be data, and fewer emoji may be decoration."""
MAX_SAMPLE_LENGTH = 600
"""Characters of a text that are examined."""

_TOKEN = regex.compile(r"\p{L}[\p{L}\p{M}]*|[\d\p{So}]")
_CODE_SYNTAX = regex.compile(r"[\w\]][\[(]| [-+*/]?= ")
_REPEATED_SUBSTRING = regex.compile(r"(.{1,12}?)\1{5,}")


def find_repeated_unit(text: str, max_distinct_words: int = MAX_SENTENCE_WORDS) -> str | None:
    """Return the unit that `text` repeats, if it is a loop of at most `max_distinct_words`."""
    text = text[:MAX_SAMPLE_LENGTH]
    chunks = text.split()
    distinct_count = len(set(chunks))
    is_space_delimited = len(chunks) > len(text) / 10 and (len(chunks) > 1 or text.isascii())
    is_mostly_distinct = is_space_delimited and 2 * distinct_count > len(chunks)
    if distinct_count > 2 * max_distinct_words or is_mostly_distinct:
        return None  # the fast path, which most texts take
    # Code reuses a few names, so counting them is no evidence of a loop.
    if _CODE_SYNTAX.search(text) and not _has_periodic_tail(text):
        return None
    tokens = _TOKEN.findall(text.casefold())
    words = [token for token in tokens if token[0].isalpha()]
    # The repetition may be inside one long word, as in a script without spaces.
    longest_word = max(words, key=len, default="")
    match = 2 * len(longest_word) > len(text) and _REPEATED_SUBSTRING.search(longest_word)
    if match and 2 * len(match[0]) > len(text):
        return match[1]
    if len(tokens) - len(words) < MIN_SYMBOL_COUNT and (words or any(map(str.isdigit, tokens))):
        tokens = words
    counts = Counter(tokens)
    if not 0 < len(counts) <= min(max_distinct_words, len(tokens) / MIN_MEAN_REPEATS):
        return None
    [(frequent_token, _)] = counts.most_common(1)
    *_, start, end = (index for index, token in enumerate(tokens) if token == frequent_token)
    return " ".join(tokens[start:end])


def _has_periodic_tail(text: str) -> bool:
    """Return whether the second half of `text` is one substring, repeated at least twice."""
    tail = text[len(text) // 2 :]
    return any(tail.startswith(tail[period:]) for period in range(1, len(tail) // 2 + 1))
