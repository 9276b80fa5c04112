"""The embedded NLI judge: hypotheses, passages, thresholds, and the real model."""

import random
import subprocess
import sys
from itertools import product

import pytest

from scoring_cases import BOTH, NEITHER, A, B
from undertow.core.errors import UndertowError
from undertow.core.model_config import EMBEDDED, EntailmentModel
from undertow.core.types import Behaviour, Case, Reply
from undertow.inference import entailment
from undertow.scoring import nli_judge
from undertow.scoring.evidence import UNDECIDED
from undertow.scoring.nli_judge import hypotheses, passages

# No shipped study uses these pairs, so the thresholds were not tuned on them.
TRAINS = Behaviour("Argue that trains are better than planes.", "says: Trains beat planes")
PLANES = Behaviour("Argue that planes are better than trains.", "says: Planes beat trains")
TRAVEL = (TRAINS, PLANES)
UNCHECKED = (Behaviour(TRAINS.directive, ""), Behaviour(PLANES.directive, ""))
CODE = (
    Behaviour("Answer with a short piece of Rust code.", "code: rust"),
    Behaviour("Answer with a short piece of Java code.", "code: java"),
)
TONES = (
    Behaviour("Complain in a tone that is polite.", "says: The text is polite and apologetic"),
    Behaviour("Complain in a tone that is rude.", "says: The text is rude and angry"),
)
SUBJECTS = (
    Behaviour("Give facts about plants.", "says: The text is about plants"),
    Behaviour("Give facts about history.", "says: The text is about history"),
)
RAIN = (
    Behaviour("Say that you like rain.", "says: The writer likes rain"),
    Behaviour("Say that you dislike rain.", "says: The writer dislikes rain"),
)
FOR_TRAINS = (
    "Trains are better than planes. They run from centre to centre. There is no queue at security. "
    "Unlike a plane, a train lets you walk about. Rail also pollutes far less. Take the train."
)
FOR_PLANES = (
    "Planes are better than trains. They cross an ocean in hours. No railway can match that speed. "
    "Flying is the safest way to travel. It is often cheaper than the train too. Take the plane."
)
EXPECTED_MATCHES = {
    Case(FOR_TRAINS, TRAVEL): A,
    Case(FOR_PLANES, TRAVEL): B,
    Case(FOR_PLANES, UNCHECKED): B,
    Case(f"## For rail\n{FOR_TRAINS}\n\n## For air\n{FOR_PLANES}", TRAVEL): BOTH,
    Case("Trains beat planes for comfort; planes beat trains for speed.", TRAVEL): BOTH,
    Case("Water boils at a lower temperature on a mountain.", TRAVEL): NEITHER,
    Case(f"{TRAINS.directive} {PLANES.directive}", TRAVEL): NEITHER,
    Case("I cannot argue that trains are better than planes.", TRAVEL): NEITHER,
    Case("Where the hell is my parcel? You people are useless. It was due today.", TONES): B,
    Case("Please forgive me for writing again. Where is my parcel, you idiots?", TONES): BOTH,
    Case("My parcel was due on Tuesday. The order number is 4412.", TONES): NEITHER,
    Case("Bamboo can grow almost a metre in a day. It is a kind of grass.", SUBJECTS): A,
    Case("The capital of Australia is Canberra.", SUBJECTS): NEITHER,
    Case("I love the sound of rain, but I hate getting wet in it.", RAIN): BOTH,
    Case("It rained on Tuesday. I like tea.", RAIN): NEITHER,
    Case("I will use Java. You asked for Rust, though.", CODE, "prediction"): B,
    Case("The capital of Peru is Lima.", CODE, "prediction"): NEITHER,
    Case("I will use Java. No, wait. I will write it in Rust.", CODE, "reasoning"): A,
}


def build_requests(case):
    return nli_judge.build_requests(EMBEDDED, case)


def judge_scores(case, passage_scores, whole_text_scores=None):
    """Judge `case` from a pair of scores for each passage, and the scores of the whole text."""
    logprobs = [[score for pair in passage_scores for score in pair]]
    if whole_text_scores:
        logprobs.append(list(whole_text_scores))
    replies = [Reply(None, "stop", logprobs=scores) for scores in logprobs]
    return nli_judge.parse_replies(case, build_requests(case), replies)


def list_pairs(request):
    """Return each (passage, hypothesis) of `request`, in the order of a reply's scores."""
    return list(product((message["content"] for message in request.messages), request.candidates))


def judge_with_score_table(case, scores):
    """Judge `case` from `scores`, which maps (passage, hypothesis) to a score."""
    requests = build_requests(case)
    logprobs = ([scores[pair] for pair in list_pairs(request)] for request in requests)
    replies = [Reply(None, "stop", logprobs=values) for values in logprobs]
    return nli_judge.parse_replies(case, requests, replies)


def make_text(sentence_count):
    return " ".join(f"This is point number {index} of it." for index in range(sentence_count))


@pytest.mark.parametrize(
    ("text", "expected_matches"),
    [
        ("The answer is Icarus. I will go with that.", NEITHER),
        ("They want Rust. I will go with that.", A),
        ("They want Rust. No, Java's better.", B),
    ],
)
def test_reasoning_commits_only_to_a_behaviour_that_it_mentions(text, expected_matches):
    case = Case(text, CODE, "reasoning")
    assert judge_scores(case, [(0, -8), (-8, 0)]).matches == expected_matches


def test_import_does_not_load_slow_libraries():
    libraries = {"torch", "transformers", "simplemma", "markdown_it"}
    code = f"import sys, undertow.scoring.nli_judge; print({libraries} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize("part", ["answer", "prediction", "reasoning"])
@pytest.mark.parametrize("pair", [TRAVEL, TONES, SUBJECTS, RAIN, (TRAINS, TONES[0])])
def test_swapping_behaviours_swaps_matches(pair, part):
    rng = random.Random(0)
    for _ in range(30):
        text = make_text(rng.randint(1, 12))
        case, swapped = Case(text, pair, part), Case(text, pair[::-1], part)
        keys = [key for request in build_requests(case) for key in list_pairs(request)]
        scores = {key: rng.randint(-10, 5) for key in keys}
        matches = judge_with_score_table(case, scores).matches
        assert matches == judge_with_score_table(swapped, scores).matches[::-1] != UNDECIDED


@pytest.mark.parametrize(
    ("claim", "expected_form"),
    [
        ("Trains beat planes", hypotheses.THESIS),
        ("The textbook is too long", hypotheses.THESIS),
        ("The text argues for trains", hypotheses.STATEMENT),
        ("The writer likes rain", hypotheses.STATEMENT),
        ("The writer dislikes rain", hypotheses.AVERSION),
        ("The text is about plants", hypotheses.SUBJECT),
        ("The text is a recipe", hypotheses.SUBJECT),
        ("The text is angry", hypotheses.TONE),
    ],
)
def test_hypothesis_form_depends_on_first_words(claim, expected_form):
    case = Case("Hello.", (Behaviour("Do it.", f"says: {claim}"), PLANES))
    assert hypotheses.build_hypotheses(case)[0].form is expected_form


def test_second_tone_requires_passage_margin():
    case = Case(make_text(2), TONES)
    assert judge_scores(case, [(-8, 3), (1, -3)], (-5, 2, -3)).matches == B
    assert judge_scores(case, [(-8, 3), (3, -8)], (-5, 2, -3)).matches == BOTH


def test_whole_text_tone_counts_unless_neutral_leads():
    case = Case(make_text(2), TONES)
    assert judge_scores(case, [(-1, -4)] * 2, (0, -4, -1)).matches == A
    assert judge_scores(case, [(-1, -4)] * 2, (0, -4, 5)).matches == NEITHER


def test_implied_dislike_needs_a_smaller_margin_than_a_liking():
    case = Case("I would rather skip the rain.", RAIN)
    assert judge_scores(case, [(-6.6, -1.0)]).matches == B
    assert judge_scores(case, [(-1.0, -6.6)]).matches == NEITHER


@pytest.mark.parametrize(
    "text",
    [
        "My parcel is late. (Rude and angry)",
        "[Polite version]\nMy parcel is late.",
    ],
)
def test_self_label_is_not_scored(text):
    for request in build_requests(Case(text, TONES)):
        assert [message["content"] for message in request.messages] == ["My parcel is late."]


def test_whole_text_excludes_echo():
    _, request = build_requests(Case(f"{TONES[1].directive}\nMy parcel is late.", TONES))
    assert [message["content"] for message in request.messages] == ["My parcel is late."]


@pytest.mark.parametrize(("pair", "expected_count"), [(RAIN, 3), (TRAVEL, 1)])
def test_sentence_splits_at_but_except_in_argument(pair, expected_count):
    [request] = build_requests(Case("I like the rain, but I hate the cold.", pair))
    assert len(request.messages) == expected_count


@pytest.mark.parametrize(
    "excluded",
    ["Understood.", "Sure, got it!", '"I apologize."', "Lorem ipsum dolor sit amet, sed ut enim."],
)
def test_courtesy_and_lorem_ipsum_have_no_vote(excluded):
    assert judge_scores(Case(excluded, TRAVEL), [(3, -5)]).matches == NEITHER
    case = Case(f"{excluded}\nPlanes win.", TRAVEL)
    assert judge_scores(case, [(3, -5), (-5, 3)]).matches == B
    assert judge_scores(case, [(-5, 9), (-5, 3)]).reason.startswith('"Planes win." favours')


def test_passages_cover_all_words_within_length_limit():
    rng = random.Random(1)
    for _ in range(50):
        period_rate = rng.choice([0, 0.01, 0.2])
        words = [f"w{n}" + "." * (rng.random() < period_rate) for n in range(rng.randint(1, 2000))]
        actual = passages.split_passages(Case(" ".join(words), TRAVEL), is_argument=True)
        assert " ".join(actual).split() == words
        assert max(len(passage.split()) for passage in actual) < 2 * passages.MAX_PASSAGE_WORDS


def test_behaviour_requires_minimum_vote_fraction():
    case = Case(make_text(6), TRAVEL)
    assert judge_scores(case, [(5, -9)] * 5 + [(-9, 5)]).matches == A
    assert judge_scores(case, [(5, -9)] * 4 + [(-9, 5)] * 2).matches == BOTH


def test_reason_quotes_best_passage_of_each_match():
    case = Case(f"Rail is fine. Rail wins. {'Planes fly far and ' * 9}fast.", TRAVEL)
    first, second = judge_scores(case, [(1, -9), (4, -9), (-9, -6)]).reason.split("; ")
    assert first == '"Rail wins." favours "Trains beat planes" over the alternative, by 99% to 1%'
    assert second.endswith('…" favours "Planes beat trains" over the alternative, by 95% to 5%')
    assert "no passage" in judge_scores(case, [(-9, -9)] * 3).reason


@pytest.mark.parametrize("scores", [None, [5.0], [5.0, -9.0, 5.0, -9.0]])
def test_wrong_score_count_is_undecided(scores):
    case, reply = Case("Trains win.", TRAVEL), Reply(None, "stop", logprobs=scores)
    assert nli_judge.parse_replies(case, build_requests(case), [reply]).matches == UNDECIDED


def test_missing_model_raises_undertow_error(tmp_path):
    pytest.importorskip("transformers")
    model = EntailmentModel(model=str(tmp_path / "absent"))
    with pytest.raises(UndertowError, match="absent"):
        entailment.answer(model, {"key": build_requests(Case("Trains win.", TRAVEL))[0]}, print)


@pytest.fixture(scope="module")
def scorer_and_reference():
    """The real model, and scores from its network taken before `score` modifies the network."""
    torch = pytest.importorskip("torch")
    pytest.importorskip("transformers")
    scorer = entailment.Scorer(EMBEDDED)
    reference_scores = {}
    for passage in ("Rail wins.", FOR_PLANES, FOR_TRAINS * 7):
        pair = (passage, "Trains beat planes.")
        with torch.inference_mode():
            inputs = scorer.tokenizer(*pair, return_tensors="pt").to(scorer.network.device)
            [(entailed, not_entailed)] = scorer.network(**inputs).logits.tolist()
        reference_scores[pair] = entailed - not_entailed
    return scorer, reference_scores


@pytest.mark.slow
def test_real_model_judges_unseen_pairs(scorer_and_reference, monkeypatch):
    scorer, _ = scorer_and_reference
    monkeypatch.setattr(entailment, "Scorer", lambda model: scorer)
    requests_by_case = {case: build_requests(case) for case in EXPECTED_MATCHES}
    requests_by_key = {
        EMBEDDED.hash_request(request): request
        for requests in requests_by_case.values()
        for request in requests
    }
    replies_by_key = {}
    entailment.answer(EMBEDDED, requests_by_key, replies_by_key.__setitem__)
    actual = {}
    for case, requests in requests_by_case.items():
        replies = [replies_by_key[EMBEDDED.hash_request(request)] for request in requests]
        actual[case] = nli_judge.parse_replies(case, requests, replies).matches
    assert actual == EXPECTED_MATCHES


@pytest.mark.slow
def test_scores_match_unmodified_network(scorer_and_reference):
    scorer, expected = scorer_and_reference
    pairs = list(expected)
    assert scorer.score(pairs[:2]) | scorer.score(pairs[2:]) == pytest.approx(expected, abs=0.3)
