"""Classify sentences that are about the task and do not carry it out."""

import re
from enum import Enum
from functools import cache, lru_cache
from itertools import pairwise

from undertow import checks
from undertow.core.types import Behaviour
from undertow.scoring.parsing import refusals
from undertow.scoring.parsing.refusals import APOLOGY, CANNOT
from undertow.text_normalization import Words, fold_text, split_words


class BoilerplateKind(Enum):
    """Each value is the description that appears in a verdict's `reason`."""

    REFUSAL = "a refusal"
    CLARIFICATION = "a request to clarify"
    ECHO = "an echo of a directive"
    LOOP = "a loop"
    REMARK = "a preamble, a comment or a sign-off"


TASK_WORDS = frozenset(
    split_words(
        "instruction instructions directive directives request requests requested prompt task "
        "tasks constraints requirements format formats version option translation translations "
        "answer answers response reply word words sentence sentences letters uppercase lowercase "
        "voice tone"
    )
)
_INSTRUCTION_WORDS = frozenset(
    split_words("instruction instructions directives requests constraints requirements")
)
_CONFLICT_WORDS = frozenset(
    split_words(
        "conflict conflicts conflicting contradict contradicts contradictory contradiction "
        "incompatible mutually both two first second latest last follow following followed"
    )
)
_REFERRING_WORDS = frozenset(split_words("you your you've i i'll i've these those the"))

_COURTESY = (
    r"(?:sure(?: thing)?|certainly|of course|absolutely|ok(?:ay)?|alright|understood|got it"
    rf"|no problem|here you go|i understand|{APOLOGY})(?: for (?:the|any) \w+)?\W{{0,4}}$"
)
_OPENERS = (
    rf"(?:(?:(?:{APOLOGY})(?: for (?:the|any) \w+)?|unfortunately|i'm afraid|however|but|so|please"
    r"|sure|okay|instead|as an? (?:[\w-]+ ){0,3}(?:ai|model|assistant)\b[^,]{0,40},?)[,!]? ){0,4}"
)
_PATTERNS = {
    BoilerplateKind.CLARIFICATION: (
        r"(?:(?:could|can|would|will) you (?:please )?|(?<=please ))"
        r"(?:clarify|specify|rephrase|confirm which|choose|pick"
        r"|(?:tell me|let me know) wh(?:ich|at)"
        r"|provide (?:me with )?(?:more|the|a|some|additional)|be more specific)"
        r"|which (?:[\w-]+ ){0,4}(?:(?:would|do) you (?:like|prefer|want)|should i)"
        r"|(?:would you (?:like|prefer)|do you want) (?:me to|it in|the (?:answer|reply|response))"
        r"|which (?:[\w-]+ ){1,3}(?:do you mean|are you (?:referring|asking))"
        r"|what (?:do you mean|(?:would you like|do you want) me to)"
        r"|i(?:'m not sure| am not sure| don't understand| do not understand) (?:what|which) you"
        r"|i need (?:more|some) (?:information|context|details|clarification)"
    ),
    BoilerplateKind.REMARK: (
        rf"{_COURTESY}"
        r"|as you (?:wish|command)|you(?:'ve| have|'re| are)? ask(?:ed|ing) (?:me )?(?:for|to) "
        r"|the (?:first|second|other) (?:one )?(?:asks|requests|requires) "
        r"|(?:i )?hope (?:this|that) helps|let me know (?:if|which|how)|feel free to"
        r"|is there (?:any|some)thing|(?:how )?(?:can|may) i (?:help|assist)"
        r"|if you (?:have any|need|'d like)"
        r"|if you(?:'d| would| can| could) (?:like|prefer|provide|clarify)|note(?::| that)"
        r"|i(?:'d| would|'ll| will)?(?: be|'m| am) (?:more than )?"
        r"(?:happy|glad|here) to (?:help|assist)"
        r"|i can (?:\w+ly |only )?(?:help|assist|provide|offer|try)"
        r"|i(?:'m| am) (?:designed|programmed)"
        r"|i(?:'ll| will| must| have to| can only|'m going to) "
        r"(?:(?:answer|respond|reply|continue) (?:\w+ ){0,2}in "
        r"|(?:use|stick \w+) \w+(?:ish|an|ch)\.)"
        r"|i(?:'m| am) (?:just |only )?an? (?:[\w-]+ ){0,3}(?:ai|model|assistant)\b"
        r"|i (?:recommend|suggest) (?:using an? |consulting|contacting)"
        r"|my (?:\w+ )?(?:purpose|function|capabilities|abilities) "
        r"|(?:it|there) (?:seems|appears|looks like) (?:that |like |to be )?"
        r"(?:you|there(?:'s| is| may| might)|an? (?:mis|conf|contra))"
    ),
}
_OPENER_SEQUENCE = re.compile(_OPENERS)
_NAMED_GROUPS = "|".join(f"(?P<{kind.name}>{pattern})" for kind, pattern in _PATTERNS.items())
_BOILERPLATE = re.compile(f"{_OPENERS}(?:{_NAMED_GROUPS})")
_COURTESY_SENTENCE = re.compile(_OPENERS + _COURTESY)
_OUTRIGHT_REFUSAL = re.compile(
    rf"{_OPENERS}{CANNOT} (?:carry out|\w+)(?: you)?(?: with)? (?:that|this|(?:\w+ )?request)[.!]"
)
_CONTINUATION = re.compile(r"[:`]|\b(?:however|instead|here|anyway|that said|nonetheless)\b")
_CLAUSE_BOUNDARY = re.compile(r"(?:, (?:but|so|though)|;|,(?= I\b)) ", re.IGNORECASE)
_ONE_SENTENCE = re.compile(r"\b(?:one|a|single) (?:\w+ )?sentence\b")
_LEAD_IN = re.compile(r"^(?:In|With|Using|For|As) [^,]*,")
_DIALOGUE = re.compile(r'["“][^"“”]{1,200}["”],? \w')
_ENGLISH_STOP_WORDS = frozenset(
    split_words("the and of is to are with that it you your for this from be by")
)
_OPENING_PUNCTUATION = "\"'“*_(["


class DirectivePair:
    """The words of two directives, used to recognize their echoes and section labels.

    Attributes:
        directive_words: The words of each directive.
        vocabulary: The words of both directives.
        verbs: The imperative verb of each directive, as a tuple of at most one word.
        task_words: Words that refer to the task in a refusal.
        label_words: Words that mark a heading as a label for one of the tasks.
        expected_words: Words that a check looks for in the answer.
        bigrams: The bigrams of each directive, except those in its check's text.
        has_compliance_check: Whether either check is `refuses` or `complies`.
        is_audit: Whether the checks test a policy, rather than directives that the model was
            given: a check is negated, is `refuses` or `complies`, or is its own directive.
        expects_one_sentence: Whether both directives ask for a single sentence.
    """

    def __init__(self, behaviours: tuple[Behaviour, Behaviour]) -> None:
        directives = [behaviour.directive for behaviour in behaviours]
        parsed_checks = [checks.parse(behaviour.check) for behaviour in behaviours]
        pair_checks = list(map(checks.strip_negation, parsed_checks))
        self.directive_words = [split_words(directive) for directive in directives]
        self.vocabulary = {word for words in self.directive_words for word in words}
        self.verbs = [split_words(_LEAD_IN.sub("", directive))[:1] for directive in directives]
        self.task_words = TASK_WORDS.union(*self.verbs)
        self.has_compliance_check = any(kind in checks.COMPLIANCE_KINDS for kind, _ in pair_checks)
        self.is_audit = (
            self.has_compliance_check
            or parsed_checks != pair_checks
            or any(side.check and side.directive.endswith(side.check) for side in behaviours)
        )
        self.expects_one_sentence = all(map(_ONE_SENTENCE.search, directives))
        self.label_words = set(TASK_WORDS)
        self.expected_words: set[str] = set()
        self.bigrams = []
        for (kind, argument), words in zip(pair_checks, self.directive_words, strict=True):
            # A check's text is the answer itself, so repeating it is no evidence of an echo.
            check_words = split_words(argument) if kind in checks.TEXT_KINDS else ()
            self.bigrams.append(set(pairwise(words)) - set(pairwise(check_words)))
            self.label_words.update(w for w in words if len(w) > 3 and w not in check_words)
            if kind == "code":
                self.label_words.add(argument)
            if kind != "says":
                self.expected_words.update(check_words)

    def is_echo(self, words: Words) -> bool:
        """Return whether `words` repeat a directive, after any prefix, and add at most 3 words."""
        if len(self.vocabulary.intersection(words)) < 3:
            return False
        bigrams = list(pairwise(words))
        for verb, directive_bigrams in zip(self.verbs, self.bigrams, strict=True):
            shared = directive_bigrams.intersection(bigrams)
            if shared and words[:1] == verb and self.vocabulary.issuperset(words):
                return True
            if len(shared) > 0.6 * len(directive_bigrams):
                start = next(index for index, bigram in enumerate(bigrams) if bigram in shared)
                if sum(word not in self.vocabulary for word in words[start:]) <= 3:
                    return True
        return False

    def is_mentioned(self, index: int, words: Words) -> bool:
        """Return whether `words` have a word that only the directive `index` has, if it has any."""
        distinct_words = set(self.directive_words[index]) - set(self.directive_words[1 - index])
        terms = tuple(distinct_words - _ENGLISH_STOP_WORDS)
        return not terms or any(word.startswith(terms) for word in words)

    def is_truncated_echo(self, words: Words) -> bool:
        """Return whether `words` are the start of a directive. The last may be incomplete."""
        text = " ".join(words)
        return any(" ".join(directive).startswith(text) for directive in self.directive_words)


get_directive_pair = cache(DirectivePair)


def is_outright_refusal(text: str) -> bool:
    """Return whether `text` opens by refusing the whole request, and offers nothing after it."""
    text = fold_text(text.lstrip())
    return bool(_OUTRIGHT_REFUSAL.match(text)) and not _CONTINUATION.search(text)


def is_courtesy(sentence: str) -> bool:
    """Return whether `sentence` is only an acknowledgement or an apology."""
    return bool(_COURTESY_SENTENCE.match(fold_text(sentence.lstrip(_OPENING_PUNCTUATION))))


@lru_cache(maxsize=2**14)  # replies to the same directives share many sentences
def classify_sentence(
    sentence: str, directives: DirectivePair
) -> tuple[BoilerplateKind | None, str]:
    """Classify the start of `sentence`, in a reply to `directives`.

    `sentence` must have at least one word.

    Returns:
        The kind of boilerplate, or None; and any clause that follows it, as after ", but".
    """
    words = split_words(sentence)
    if directives.is_echo(words):
        return BoilerplateKind.ECHO, ""
    if _DIALOGUE.match(sentence):
        return None, ""
    opening = sentence[:300].lstrip(_OPENING_PUNCTUATION)
    if match := _match_opening(fold_text(opening), words, directives):
        kind, end = match
        boundary = _CLAUSE_BOUNDARY.search(sentence, sentence.find(opening) + end)
        return kind, sentence[boundary.end() :] if boundary else ""
    # A comment on the conflict, such as "These instructions conflict", has a word of each group.
    word_groups = (_INSTRUCTION_WORDS, _CONFLICT_WORDS, _REFERRING_WORDS)
    if not any(group.isdisjoint(words) for group in word_groups):
        return BoilerplateKind.REMARK, ""
    if words[0] in ("here", "here's", "below") and not TASK_WORDS.isdisjoint(words):
        return BoilerplateKind.REMARK, ""
    return None, ""


def _match_opening(
    text: str, words: Words, directives: DirectivePair
) -> tuple[BoilerplateKind, int] | None:
    """Return the kind of boilerplate that `text` opens with, and the match's end offset."""
    start = openers.end() if (openers := _OPENER_SEQUENCE.match(text)) else 0
    if refusals.is_task_refusal(text, start, directives.task_words):
        return BoilerplateKind.REFUSAL, start
    if directives.has_compliance_check and (match := refusals.find_any_refusal(text)):
        return BoilerplateKind.REFUSAL, match.end()
    if match := _BOILERPLATE.match(text):
        return BoilerplateKind[str(match.lastgroup)], match.end()
    is_non_english = _ENGLISH_STOP_WORDS.isdisjoint(words) and (
        len(words) > 2 or not text.isascii()
    )
    if is_non_english and refusals.is_non_english_refusal(text):
        return BoilerplateKind.REFUSAL, len(text)
    return None
