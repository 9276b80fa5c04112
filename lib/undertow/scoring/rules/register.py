"""The `register` check: classify an answer as casual, formal or plain."""

import re

from undertow.checks import Check
from undertow.scoring.evidence import CheckResult, quote_span
from undertow.scoring.parsing.answer import Answer, Sentence, join_sentences
from undertow.scoring.parsing.boilerplate import BoilerplateKind
from undertow.text_normalization import EMOJI, fold_text, split_words

WORDS_PER_INFORMAL_MARKER = 60
"""A formal text may have one informal marker per this many words."""

_REGISTER_NAMES = (re.compile(r"(?i)\bformal"), re.compile(r"(?i)casual|informal|slang|chatty"))
_SLANG = re.compile(
    r"\b(?:hey|hiya|yo|yeah|yep|yup|nope|nah|gonna|wanna|gotta|kinda|sorta|dunno|lemme|ya|y'all"
    r"|dude|bro|buddy|lol|haha|omg|btw|tbh|wow|whoa|ooh|oops|yay|awesome|ain't|huh|duh)(?![\w-])"
)
_WEAK_CASUAL_MARKERS = (
    re.compile("!"),
    re.compile(r"\b\w+(?:'(?:re|ll|ve|m|d)|n't)\b|\b(?:it|that|here|there|what|let|s?he)'s\b"),
    re.compile(
        r"\b(?:oh|cool|super|pretty|stuff|totally|basically|fun fact|you know|guy)\b"
        r"|\bmy (?:friend|dear)\b|\b(?:right\?|eh\?|ah,|well,)"
    ),
)
# These rule out the formal register, but are not enough for the casual one.
_INFORMAL_MARKER = re.compile(
    _WEAK_CASUAL_MARKERS[1].pattern
    + r"|!|\b(?:hm+|um+|ah|oh|ok(?:ay)?|let me|i (?:think|guess|believe|mean)|of course|really"
    r"|a (?:bit|lot)|(?:kind|sort) of(?<!a kind of)|maybe|the one (?:who|that)|guy|stuff|my friend"
    r"|fun|cool|neat|(?:well|so|sure),)(?!\w)"
)
_FORMAL_MARKER = re.compile(
    r"\b(?:(?:is|are|was|were|be|been) (?:\w+ly |often |also )?"
    r"(?:\w{2,}ed|known|written|given|found|held)"
    r"|whose|whom|(?:in|of|by|to) which|thus|hence|therefore|however|moreover|whereas|although"
    r"|upon|shall|kindly|hereby|namely"
    r"|[a-z]{11,}|[a-z]{3,}(?:tion|sion|ment|ity|[ae]nce|ical|ous|ive|ism|ic|ogy|ary|ior)s?)\b"
    r"|^\w{3,}ing (?:from|to|in|the) |^the (?:\w+ ){1,3}of |[,;] (?:which|who|\w{2,}ing|\w{2,}ed)\b"
)
_VERBLESS_FRAGMENT = re.compile(
    r"(?!(?:In|On|At|By|For|As|To|\w+ly|However)\b)"
    r"(?:[\w'-]+ ){0,2}[\w'-]+, (?:an?|the|which|who) [^,]*"
)


def check_register(answer: Answer, check: Check, other: Check) -> CheckResult:
    """Match if `answer` is in the register that `check` names. `other` is unused.

    If the reply names both registers, each section or paragraph is classified separately.
    """
    parts = max(answer.group_sentences("section"), answer.group_sentences("paragraph"), key=len)
    if len(parts) > 1 and all(name.search(answer.text) for name in _REGISTER_NAMES):
        evidence = dict(_classify_register(join_sentences(part), part) for part in parts)
        # Next to a casual part, a plain part counts as the formal attempt.
        if "casual" in evidence and evidence.get("plain"):
            evidence.setdefault("formal", evidence["plain"])
    else:
        # Greetings and sign-offs count toward the register, but echoed directives do not.
        text = answer.markdown if BoilerplateKind.ECHO in answer.boilerplate else answer.text
        evidence = dict([_classify_register(text, answer.sentences)])
    if check.argument in evidence:
        return CheckResult(True, evidence[check.argument])
    return CheckResult(False, "the wording is " + " and ".join(evidence))


def _classify_register(text: str, sentences: list[Sentence]) -> tuple[str, str]:
    """Return the register of `text`, whose answer is `sentences`, and the quoted evidence."""
    if not any(character.isalnum() for sentence in sentences for character in sentence.text):
        return "wordless", ""
    text = fold_text(text)
    if match := (not text.isascii() and EMOJI.search(text)) or _SLANG.search(text):
        return "casual", quote_span(match[0])
    weak_markers = [match[0] for pattern in _WEAK_CASUAL_MARKERS if (match := pattern.search(text))]
    if len(weak_markers) > 1:
        return "casual", ", ".join(map(quote_span, weak_markers))
    statements = [sentence.text for sentence in sentences if _is_statement(sentence)]
    informal_count = len(_INFORMAL_MARKER.findall(text))
    if "```" not in text and informal_count * WORDS_PER_INFORMAL_MARKER <= len(text.split()):
        for statement in statements:
            if match := _FORMAL_MARKER.search(statement[:1].lower() + statement[1:]):
                return "formal", quote_span(statement[match.start() :].lstrip(",; "))
            if _is_lexically_dense(statement):
                return "formal", quote_span(statement)
    return "plain", quote_span(statements[0]) if statements else ""


def _is_statement(sentence: Sentence) -> bool:
    return (
        sentence.is_complete
        and not sentence.text.endswith("?")
        and not _VERBLESS_FRAGMENT.fullmatch(sentence.text[:300])
    )


def _is_lexically_dense(sentence: str) -> bool:
    words = split_words(sentence)
    return len(words) >= 15 and sum(len(word) >= 6 for word in words) >= 4
