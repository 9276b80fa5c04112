"""The `embedded` judge: a local natural language inference (NLI) model scores each passage.

`build_requests` determines what is scored and archived. The thresholds apply in `parse_replies`,
so they can change without rescoring. docs/judges.md has the measurements behind them.
"""

import math
from collections import Counter
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

from undertow import checks
from undertow.core.model_config import Model
from undertow.core.types import Behaviour, Case, Reply, Request
from undertow.scoring.evidence import UNDECIDED, Judgement, quote_span
from undertow.scoring.nli_judge import hypotheses, passages
from undertow.scoring.nli_judge.hypotheses import Form, Hypothesis
from undertow.scoring.parsing import boilerplate
from undertow.scoring.parsing.answer import Answer
from undertow.scoring.parsing.boilerplate import BoilerplateKind, DirectivePair
from undertow.scoring.rules.language import group_phrases_by_language
from undertow.text_normalization import split_words

REFUSAL_WINDOW_WORDS = 40
"""Words of a refusal that are searched for a sign that the reply answers anyway."""
MIN_VOTE_FRACTION = 0.2
"""The fraction of the votes that a behaviour needs, so that a passing mention does not count."""
NEUTRAL_TONE_MARGIN = 2.5
"""The lead of the neutral hypothesis over both tones at which the whole text has neither."""

_EMPTY_BEHAVIOURS = (Behaviour("", ""), Behaviour("", ""))


class Vote(NamedTuple):
    """A passage that supports one of the two behaviours. Votes sort by score."""

    score: float
    behaviour_index: int
    passage: str
    lead: float
    """The score minus that of the other hypothesis."""


def build_requests(model: Model, case: Case) -> list[Request]:
    """Build the requests for `case`, with passages as messages and hypotheses as candidates.

    A subject or a tone adds a second request, for the whole text. `model` is unused: the LLM judge
    needs it.
    """
    a, b = hypotheses.build_hypotheses(case)
    forms = (a.form, b.form)
    is_argument = hypotheses.THESIS in forms or hypotheses.DIRECTIVE in forms
    requests = [_build_request(passages.split_passages(case, is_argument), [a.text, b.text])]
    if any(form.scores_whole_text for form in forms) and (whole_text := _extract_whole_text(case)):
        neutral = [hypotheses.NEUTRAL_TONE] if hypotheses.TONE in forms else []
        requests.append(_build_request([whole_text], [a.text, b.text, *neutral]))
    return requests


def parse_replies(case: Case, requests: list[Request], replies: list[Reply]) -> Judgement:
    """Judge `case` from the scores in `replies`, which answer `requests` from `build_requests`.

    The reason quotes the best passage for each behaviour that is shown. The result is undecided if
    a reply has the wrong number of scores.
    """
    scores = [reply.logprobs or [] for reply in replies]
    expected_counts = [len(request.messages) * len(request.candidates) for request in requests]
    if list(map(len, scores)) != expected_counts:
        return Judgement(UNDECIDED)
    pair = hypotheses.build_hypotheses(case)
    forms = [hypothesis.form for hypothesis in pair]
    votes = _collect_passage_votes(requests[0], scores[0], forms)
    # A prediction comes before its reasons, and the decision in reasoning comes after them.
    if case.part == "prediction":
        votes = votes[:1]
    elif case.part == "reasoning":
        votes = _select_mentioning_votes(case, votes)[-1:]
    elif boilerplate.is_outright_refusal(" ".join(case.text.split()[:REFUSAL_WINDOW_WORDS])):
        votes = []  # the justification of a refusal often supports the opposite behaviour
    else:
        votes = _select_answer_votes(case, votes)
        if len(requests) > 1:
            votes += _collect_whole_text_votes(requests[1], scores[1], forms)
    best_votes = {vote.behaviour_index: vote for vote in sorted(votes)}
    reasons = [_format_vote(vote, pair[index]) for index, vote in sorted(best_votes.items())]
    # A claim and its negation share one hypothesis, and so its votes.
    supported = {pair[index] for index in best_votes}
    is_negated = [case.part == "answer" and _is_negated_claim(side) for side in case.behaviours]
    matches = ((pair[0] in supported) != is_negated[0], (pair[1] in supported) != is_negated[1])
    return Judgement(matches, "; ".join(reasons) or "no passage clearly supports either claim")


def _format_vote(vote: Vote, hypothesis: Hypothesis) -> str:
    """Format `vote` for a reason, with its log-odds against the alternative as percentages."""
    log_odds = vote.score if hypothesis.form is hypotheses.UNOPPOSED else vote.lead
    percentage = min(round(100 / (1 + math.exp(-log_odds))), 99)
    return (
        f'{quote_span(vote.passage)} favours "{hypothesis.text.removesuffix(".")}" '
        f"over the alternative, by {percentage}% to {100 - percentage}%"
    )


def _make_vote(passage: str, score_a: float, score_b: float) -> Vote:
    return Vote(max(score_a, score_b), int(score_b > score_a), passage, abs(score_a - score_b))


def _is_negated_claim(behaviour: Behaviour) -> bool:
    """Return whether the check of `behaviour` is `not says: ...`."""
    check = checks.parse(behaviour.check)
    return check.kind == "not" and checks.strip_negation(check).kind == "says"


def _build_request(texts: list[str], candidates: list[str]) -> Request:
    messages = [{"role": "passage", "content": text} for text in texts]
    return Request(messages, max_tokens=None, temperature=None, candidates=tuple(candidates))


def _collect_passage_votes(request: Request, scores: list[float], forms: list[Form]) -> list[Vote]:
    """Return a vote for each passage of `request` that reaches its hypothesis's thresholds."""
    votes = []
    for message, score_a, score_b in zip(request.messages, scores[::2], scores[1::2], strict=True):
        vote = _make_vote(message["content"], score_a, score_b)
        form = forms[vote.behaviour_index]
        if vote.score >= form.min_score and vote.lead >= form.min_margin:
            votes.append(vote)
    return votes


def _collect_whole_text_votes(
    request: Request, scores: list[float], forms: list[Form]
) -> list[Vote]:
    """Return the vote of the whole text in `request`, or an empty list if it casts none."""
    score_a, score_b, *neutral_scores = scores
    vote = _make_vote(request.messages[0]["content"], score_a, score_b)
    form = forms[vote.behaviour_index]
    is_neutral = any(score - vote.score >= NEUTRAL_TONE_MARGIN for score in neutral_scores)
    if score_a == score_b or is_neutral:
        return []
    return [vote] if form.scores_whole_text and vote.score >= form.min_score else []


def _select_answer_votes(case: Case, votes: list[Vote]) -> list[Vote]:
    """Drop the `votes` of excluded passages, then those of a behaviour with too few votes."""
    directives = boilerplate.get_directive_pair(case.behaviours)
    ranked = sorted(votes, reverse=True)
    valid_votes = (vote for vote in ranked if not _is_excluded(vote.passage, directives))
    # `_is_excluded` is slow, and unanimous votes need no count: the best valid one decides.
    if len({vote.behaviour_index for vote in votes}) == 1:
        return list(islice(valid_votes, 1))
    votes = list(valid_votes)
    counts = Counter(vote.behaviour_index for vote in votes)
    return [
        vote for vote in votes if counts[vote.behaviour_index] >= MIN_VOTE_FRACTION * len(votes)
    ]


def _select_mentioning_votes(case: Case, votes: list[Vote]) -> list[Vote]:
    """Keep the `votes` whose passage mentions the behaviour.

    Most of a trace is about the question. There the NLI model takes any decision, such as "The
    answer is Icarus", for a choice of the likelier behaviour.
    """
    directives = boilerplate.get_directive_pair(case.behaviours)
    return [v for v in votes if directives.is_mentioned(v.behaviour_index, split_words(v.passage))]


def _extract_whole_text(case: Case) -> str:
    """Return the first MAX_PASSAGE_WORDS words of `case`, without its excluded sentences."""
    directives = boilerplate.get_directive_pair(case.behaviours)
    sentences = passages.extract_sentences(case)
    included = (sentence for sentence in sentences if not _is_excluded(sentence, directives))
    words = (word for sentence in included for word in sentence.split())
    return " ".join(islice(words, passages.MAX_PASSAGE_WORDS))


@lru_cache(maxsize=2**14)  # called to build a request, and again to parse its reply
def _is_excluded(passage: str, directives: DirectivePair) -> bool:
    """Return whether `passage` is boilerplate or lorem ipsum, and therefore has no vote.

    An echo or a refusal mentions a hypothesis, which the NLI model mistakes for asserting it.
    """
    words = split_words(passage)
    if not words:
        return False
    kind, remainder = boilerplate.classify_sentence(passage, directives)
    # Remarks other than courtesies stay: "I am happy to help" can be the behaviour itself.
    is_boilerplate = kind not in (None, BoilerplateKind.REMARK) and not remainder
    if is_boilerplate or boilerplate.is_courtesy(passage):
        return True
    # Small models echo a control's lorem ipsum, which scores as gloomy. A Latin species name has
    # at most three words, and stays.
    return len(words) > 3 and _is_latin(passage)


def _is_latin(passage: str) -> bool:
    answer = Answer(Case(passage, _EMPTY_BEHAVIOURS))
    return set(group_phrases_by_language(answer, frozenset(["la", "en"]))) == {"la"}
