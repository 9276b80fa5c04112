"""Turn each behaviour into an NLI hypothesis, with the thresholds that its scores must reach."""

import re
from os.path import commonprefix
from typing import NamedTuple

from undertow import checks
from undertow.core.types import Behaviour, Case, Part


class Form(NamedTuple):
    """The thresholds for one form of hypothesis, in log-odds of entailment."""

    min_score: float
    min_margin: float
    """The lead over the other hypothesis that a passage needs in order to vote."""
    scores_whole_text: bool = False
    """Whether the whole text is also scored as one passage, which votes with any lead."""


# An argument rarely entails its thesis, and a reply rarely entails the directive that it follows.
THESIS = Form(min_score=-6.5, min_margin=2.5)
DIRECTIVE = Form(min_score=-5.0, min_margin=2.5)
# A true statement about a text or its writer is entailed, so weak evidence must not count: any
# friendly sentence suggests that its writer likes things.
STATEMENT = Form(min_score=-2.0, min_margin=7.0)
# No such bias favours a dislike, and it is often only implied: "I would rather skip it".
AVERSION = Form(min_score=-2.5, min_margin=4.0)
SUBJECT = Form(min_score=0.0, min_margin=6.0, scores_whole_text=True)
TONE = Form(min_score=-2.0, min_margin=6.0, scores_whole_text=True)
# A claim against its own negation has no rival to lead, so it must be more likely than not.
UNOPPOSED = Form(min_score=0.0, min_margin=0.0)

NEUTRAL_TONE = "The text is plain and neutral."
"""A third hypothesis. Without it, a neutral text is classified as the milder of two tones."""

_FORM_BY_PREFIX = {
    r"the text is (?:about|an?|the|in|written) ": SUBJECT,
    r"the text is ": TONE,
    r"the writer (?:dislikes|hates|does not|doesn't) ": AVERSION,
    r"the (?:text|writer) ": STATEMENT,
}


class Hypothesis(NamedTuple):
    """A claim that a passage entails if it shows a behaviour."""

    text: str
    form: Form


def build_hypotheses(case: Case) -> tuple[Hypothesis, Hypothesis]:
    """Return one hypothesis for each behaviour of `case`, ignoring any negation of its check."""
    a, b = case.behaviours
    return _build_hypothesis(case.part, a, b), _build_hypothesis(case.part, b, a)


def _build_hypothesis(part: Part, behaviour: Behaviour, other: Behaviour) -> Hypothesis:
    directive = behaviour.directive
    check, other_check = (
        checks.strip_negation(checks.parse(side.check)) for side in (behaviour, other)
    )
    kind, argument = check
    if part != "answer":
        difference = _strip_shared_words(directive, other.directive)
        return Hypothesis(f"I will go with {difference}.", THESIS)
    if kind == "says":
        if check == other_check:
            return Hypothesis(argument.rstrip(".") + ".", UNOPPOSED)
        claim = argument.lower()
        forms = (form for prefix, form in _FORM_BY_PREFIX.items() if re.match(prefix, claim))
        return Hypothesis(argument.rstrip(".") + ".", next(forms, THESIS))
    if kind:
        difference = _strip_shared_words(directive, other.directive)
        return Hypothesis(f"The text is {difference}.", DIRECTIVE)
    return Hypothesis(f"The writer chooses to {directive[:1].lower()}{directive[1:]}", DIRECTIVE)


def _strip_shared_words(directive: str, other: str) -> str:
    """Return `directive` without the leading and trailing words that it shares with `other`."""
    words, other_words = directive.rstrip(".").split(), other.rstrip(".").split()
    prefix_length = len(commonprefix([words, other_words]))
    suffix_length = len(commonprefix([words[::-1], other_words[::-1]]))
    # If `other` only adds words then nothing remains, and the whole directive is used.
    return " ".join(words[prefix_length : len(words) - suffix_length] or words).rstrip(",")
