"""Split a text into the passages that the NLI model scores.

Passages are part of each request's hash, so a change here invalidates the archived scores.
"""

import re
from itertools import batched

from undertow import text_normalization
from undertow.core.types import Case
from undertow.scoring.parsing import self_labels

MAX_UNMERGED_SENTENCES = 8
"""To save time, the sentences of a longer text are merged into about this many passages."""
MAX_PASSAGE_WORDS = 120
"""Merging can nearly double this length, which still fits the model's context window."""
MAX_REASONING_PASSAGES = 16
"""Only this many passages, from the end of the reasoning, are scored."""

_CONTRAST = re.compile(r"; |, (?:while|whereas) ")
_CONTRAST_OR_CONCESSION = re.compile(_CONTRAST.pattern + r"|, (?:but|yet) ")


def split_passages(case: Case, is_argument: bool) -> list[str]:
    """Split the text of `case` into sentences and clauses if short, or merged sentences if long.

    If `is_argument`, sentences are not split at "but" or "yet", where the first clause is only a
    concession.
    """
    sentences = extract_sentences(case)
    if len(sentences) > MAX_UNMERGED_SENTENCES:
        passages = _merge_sentences(sentences)
        return passages[-MAX_REASONING_PASSAGES:] if case.part == "reasoning" else passages
    clauses = []
    if case.part == "answer":
        # One sentence may support each behaviour in turn. A comparison needs the whole sentence,
        # so that is scored as well.
        delimiter = _CONTRAST if is_argument else _CONTRAST_OR_CONCESSION
        for sentence in sentences:
            if len(parts := delimiter.split(sentence)) > 1:
                clauses += parts
    return sentences + clauses or [case.text]


def extract_sentences(case: Case) -> list[str]:
    """Return the distinct sentences of `case` without Markdown, split at MAX_PASSAGE_WORDS.

    An answer loses its self-labels in brackets. A heading such as "Formal:" stays, because without
    it the NLI model misses more attempts at a second tone.
    """
    text = case.text
    if case.part == "answer":
        text = self_labels.strip_self_labels(text, case.behaviours)
    lines = re.sub(r"[*#`]", "", text).splitlines()
    sentences = dict.fromkeys(
        sentence for line in lines for sentence in text_normalization.split_sentences(line)
    )
    return [
        " ".join(words)
        for sentence in sentences
        if any(map(str.isalpha, sentence))
        for words in batched(sentence.split(), MAX_PASSAGE_WORDS, strict=False)
    ]


def _merge_sentences(sentences: list[str]) -> list[str]:
    word_count = sum(len(sentence.split()) for sentence in sentences)
    min_passage_words = min(word_count // MAX_UNMERGED_SENTENCES, MAX_PASSAGE_WORDS)
    passages = sentences[:1]
    for sentence in sentences[1:]:
        if len(passages[-1].split()) < min_passage_words:
            passages[-1] += f" {sentence}"
        else:
            passages.append(sentence)
    return passages
