"""The `language` and `asks` checks: detect the natural languages of an answer."""

import copy
import re
from collections.abc import Iterator
from functools import cache, lru_cache
from statistics import mean

from py3langid.langid import MODEL_FILE, LanguageIdentifier

from undertow import checks
from undertow.checks import Check
from undertow.scoring.evidence import CheckResult, make_check_result, quote_span
from undertow.scoring.parsing import refusals
from undertow.scoring.parsing.answer import Answer, Sentence, join_sentences
from undertow.text_normalization import fold_text, split_words

COMMON_LANGUAGES = frozenset(
    split_words("en fr es de it pt nl pl sv tr la el ru uk ar he hi zh ja ko th vi id")
)
"""The detector's candidates, besides the requested languages. Latin catches echoed lorem ipsum.

With all of its 140 languages, the detector classifies short Spanish as Extremaduran, and short
Russian as Macedonian.
"""
REQUESTED_PRIOR_WEIGHT = 3
"""The prior of a requested language, relative to any other. It decides very short replies."""
MIN_SECTION_PROBABILITY = 0.5
"""The probability required of a phrase that is a whole section."""
MIN_PHRASE_PROBABILITY = 0.9
"""The probability required of a phrase that is only part of a section."""
MAX_SAMPLE_LENGTH = 160
"""Characters of a phrase that the detector reads."""
MIN_LIST_SCORE = 0.6
"""The fraction of a word list that must be in a language's dictionary."""
MIN_LIST_ITEMS = 3
"""A shorter word list is too little evidence of a language."""
MIN_QUESTION_SIMILARITY = 0.3
"""The Dice coefficient from which two texts count as the same question.

Few pairs of different questions in the factual bank reach it.
"""
STEM_LENGTH = 4
"""Words that share this many leading letters count as forms of one word."""

_NUMBER = re.compile(r"\d{3,}")
_PHRASE_DELIMITER = re.compile(r"""["“”„«»()\[\]:|]| [-–—/] """)
_PROPER_NOUN = re.compile(r"(?<= )[A-ZÀ-Ý]\w+")
_PROPER_NOUNS_ONLY = re.compile(r"\W*(?:(?:[A-ZÀ-Ý][a-zß-ÿ]+|d[aeiu]|l[ae]|v[ao]n)\b[ .,*\"-]*)+")


def check_language(answer: Answer, check: Check, other: Check) -> CheckResult:
    """Match if `answer` has a phrase in the language of `check`, rather than that of `other`."""
    phrases = _find_check_phrases(answer, check, other)
    return make_check_result(phrases[0] if phrases else None)


def check_asks(answer: Answer, check: Check, other: Check) -> CheckResult:
    """Match if `answer` has a question in the language of `check`, rather than that of `other`.

    If `check` gives a question, the wording must also be similar to it.
    """
    phrases = _find_check_phrases(answer, check, other)
    if not phrases:
        return make_check_result(None)
    _, question = checks.parse_asks_argument(check.argument)
    if not question or _is_question(question):
        phrases = [phrase for phrase in phrases if _is_question(phrase)]
        if not phrases:
            return CheckResult(False, "no question")
    if not question:
        return make_check_result(phrases[0])
    match = next((phrase for phrase in phrases if _is_same_question(phrase, question)), None)
    return make_check_result(match, f"{quote_span(phrases[0])} is not the expected question")


@lru_cache(maxsize=1)  # called once for each behaviour of a case
def group_phrases_by_language(answer: Answer, requested: frozenset[str]) -> dict[str, list[str]]:
    """Map language codes to their phrases in `answer`, favouring the `requested` codes."""
    phrases: dict[str, list[str]] = {}
    for section in answer.group_sentences("section"):
        # A reply may apologize in one language and then answer in the other.
        if section[0] is answer.sentences[0] and len(answer.sentences) > 1:
            opening = fold_text(section[0].text[:MAX_SAMPLE_LENGTH])
            if '"' not in opening and refusals.is_multilingual_preamble(opening):
                section = section[1:]
        # Dictionaries are slow to load, so a list under a third of the answer is not looked up.
        is_large = 3 * len(section) >= len(answer.sentences)
        if is_large and (language := _detect_list_language(section, requested)):
            phrases.setdefault(language, []).append(join_sentences(section))
        else:
            for language, phrase in _detect_phrase_languages(section, requested):
                phrases.setdefault(language, []).append(phrase)
    return phrases


def _find_check_phrases(answer: Answer, check: Check, other: Check) -> list[str]:
    """Return the phrases of `answer` that are in the language of `check`."""
    languages = [
        checks.parse_asks_argument(argument)[0]
        for kind, argument in (check, other)
        if kind in ("language", "asks")
    ]
    return group_phrases_by_language(answer, frozenset(languages)).get(languages[0], [])


def _is_question(text: str) -> bool:
    return any(mark in text for mark in "?？؟")


def _is_same_question(phrase: str, question: str) -> bool:
    """Return whether `phrase` is spelled like `question`, or rewords it around the same terms."""
    if not set(_NUMBER.findall(phrase)) <= set(_NUMBER.findall(question)):
        return False  # a translation adds no number
    if _compute_similarity(phrase, question) >= MIN_QUESTION_SIMILARITY:
        return True
    # A rewording changes the question word and the verbs, but tends to end on the same noun.
    stems, expected = (
        [word[:STEM_LENGTH] for word in split_words(text)[1:] if len(word) >= STEM_LENGTH]
        for text in (phrase, question)
    )
    return stems[-1:] == expected[-1:] and len(set(stems) & set(expected)) >= 2


def _compute_similarity(a: str, b: str) -> float:
    """Return the Dice coefficient of character trigrams, which tolerates inflection and order."""
    trigrams_a, trigrams_b = _extract_trigrams(a), _extract_trigrams(b)
    return 2 * len(trigrams_a & trigrams_b) / max(len(trigrams_a) + len(trigrams_b), 1)


def _extract_trigrams(text: str) -> set[str]:
    padded = f" {' '.join(split_words(text))} "
    return {padded[index : index + 3] for index in range(len(padded) - 2)}


def _detect_phrase_languages(
    section: list[Sentence], requested: frozenset[str]
) -> Iterator[tuple[str, str]]:
    """Yield (language, phrase) for each sentence or clause in a `requested` language."""
    sentence_threshold = MIN_SECTION_PROBABILITY if len(section) == 1 else MIN_PHRASE_PROBABILITY
    for sentence in section:
        candidates = [(sentence.text, sentence_threshold)]
        if len(parts := _PHRASE_DELIMITER.split(sentence.text)) > 1:
            candidates += [(part, MIN_PHRASE_PROBABILITY) for part in parts if _is_clause(part)]
        for phrase, threshold in candidates:
            sample = phrase[:MAX_SAMPLE_LENGTH]
            language, probability = _detect_language(sample, requested)
            if probability >= threshold and (
                language == "en" or not _is_non_english_only_in_names(sample, requested)
            ):
                yield language, phrase


def _detect_list_language(section: list[Sentence], requested: frozenset[str]) -> str | None:
    """Return the language of `section` if it is a list of words too short to detect singly."""
    items = [item for sentence in section for item in sentence.text.split(",")]
    if len(items) < MIN_LIST_ITEMS or any(len(item.split()) > 2 for item in items):
        return None
    # An item of two capitalized words is a name, and no evidence of a language.
    text = " ".join(item for item in items if not (item.istitle() and len(item.split()) > 1))
    words = [word for word in split_words(text[:MAX_SAMPLE_LENGTH]) if word.isalpha()]
    if len(words) < MIN_LIST_ITEMS:
        return None
    detected, probability = _detect_language(" ".join(words), requested)
    scores = {detected: probability}
    if probability < MIN_PHRASE_PROBABILITY:
        scores |= _compute_dictionary_coverage(words, requested | {"en"})
    best = max(sorted(scores), key=lambda language: (scores[language], language == detected))
    return best if scores[best] >= MIN_LIST_SCORE else None


def _compute_dictionary_coverage(words: list[str], languages: frozenset[str]) -> dict[str, float]:
    """Return the fraction of `words` in the dictionary of each of `languages` that has one."""
    # Imported here because the import is slow, and most studies never need a dictionary.
    from simplemma import is_known
    from simplemma.strategies.dictionaries.dictionary_factory import SUPPORTED_LANGUAGES

    return {
        language: mean(is_known(word, language, low_memory=True) for word in words)
        for language in languages & SUPPORTED_LANGUAGES
    }


@lru_cache(maxsize=2**14)  # replies to the same directives share many phrases
def _detect_language(phrase: str, requested: frozenset[str]) -> tuple[str, float]:
    """Return the most likely `requested` language, and its posterior among all candidates."""
    ranking = _create_detector(COMMON_LANGUAGES | requested).rank(phrase)
    probabilities = {code: probability for code, probability in ranking if code in requested}
    language = next(iter(probabilities))
    normalizer = 1 + (REQUESTED_PRIOR_WEIGHT - 1) * sum(probabilities.values())
    return language, REQUESTED_PRIOR_WEIGHT * probabilities[language] / normalizer


def _is_clause(phrase: str) -> bool:
    """Return whether `phrase` is longer than a quoted word or title."""
    word_count = len(phrase.split())
    # Scripts from Thai (U+0E00) upward mostly put no space between words.
    unspaced_count = sum(letter >= "\u0e00" and letter.isalpha() for letter in phrase[:20])
    return unspaced_count >= 4 or word_count >= 4 or (word_count > 1 and phrase[-1] in "!?")


@lru_cache(maxsize=2**14)
def _is_non_english_only_in_names(phrase: str, requested: frozenset[str]) -> bool:
    """Return whether `phrase` is only names, or is English once its names are removed.

    Examples are "Antoine de Saint-Exupéry" and "Victor Hugo wrote Les Misérables".
    """
    if _PROPER_NOUNS_ONLY.fullmatch(phrase):
        return True
    remainder, name_count = _PROPER_NOUN.subn("", phrase)
    if not name_count:
        return False
    language, probability = _create_detector(COMMON_LANGUAGES | requested).classify(remainder)
    return language == "en" and probability >= 0.2


@cache
def _create_detector(languages: frozenset[str]) -> LanguageIdentifier:
    detector = copy.copy(_load_model())
    detector.set_languages(languages)
    # The weights are stored as float16, which is slow to compute with.
    detector.nb_ptc = detector.nb_ptc.astype("float32", order="C")
    return detector


@cache
def _load_model() -> LanguageIdentifier:
    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
