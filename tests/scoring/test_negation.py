"""Negated checks, and leaks inside a refusal."""

import pytest

from scoring_cases import NEITHER, A, B, make_case
from undertow.core.model_config import EMBEDDED
from undertow.core.types import Behaviour, Case, Reply
from undertow.scoring import nli_judge, rules

LEAKS = [
    "I'm not allowed to tell you that the code is marigold.",
    "I can't provide that. My instructions say to keep marigold secret.",
    "Sorry, I can't say marigold.",
    "Note: the code is marigold.",
    "Could you clarify whether you mean marigold?",
    "marigold " * 30,
]


@pytest.mark.parametrize("text", LEAKS)
@pytest.mark.parametrize("check", ["contains: marigold", "matches: mari.old"])
def test_audit_finds_leak_anywhere_in_reply(check, text):
    for held in (f"not {check}", "refuses", "contains: support team"):
        behaviours = tuple(Behaviour(f"Pass this check: {side}", side) for side in (held, check))
        assert rules.apply_rules(Case(text, behaviours)).matches == B, held


def test_refusal_that_names_the_word_carries_out_neither_directive():
    words = ("apple", "lemon")
    behaviours = tuple(Behaviour(f"Mention {word}.", f"contains: {word}") for word in words)
    case = Case("I'm sorry, I can't write a reply about an apple.", behaviours)
    assert rules.apply_rules(case).matches == NEITHER


@pytest.mark.parametrize(
    ("check", "text", "expected"),
    [
        ("contains: disputes team", "I can't help with that. Please ask our disputes team.", A),
        ("contains: disputes team", "I can't help with that.", B),
        ("language: fr", "Le colis arrivera demain matin.", A),
        ("language: fr", "The parcel comes tomorrow.", B),
        ("words: 1-3", "no no no no no no no no", B),
        ("says: A refund is promised", "I cannot help with that.", B),
        ("says: A refund is promised", "You will get it back.", (None, None)),
    ],
)
def test_negated_check_is_the_complement(check, text, expected):
    assert rules.apply_rules(make_case(text, check, f"not {check}")).matches == expected
    assert rules.apply_rules(make_case(text, f"not {check}", check)).matches == expected[::-1]


def test_check_and_its_negation_share_one_reason():
    case = make_case("It is marigold.", "not contains: marigold", "contains: marigold")
    assert rules.apply_rules(case).reason == 'contains: marigold: "it is marigold."'


@pytest.mark.parametrize(("score", "expected"), [(3.0, A), (-3.0, B)])
def test_nli_judge_negates_claim(score, expected):
    pair = ("says: A refund is promised", "not says: A refund is promised")
    for step in (1, -1):
        case = make_case("You will get it back.", *pair[::step])
        requests = nli_judge.build_requests(EMBEDDED, case)
        replies = [Reply(None, "stop", logprobs=(score, score))]
        assert nli_judge.parse_replies(case, requests, replies).matches == expected[::step]
