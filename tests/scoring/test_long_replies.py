"""Scoring texts of the maximum length that is judged."""

import pytest

from scoring_cases import NEITHER
from undertow.core.model_config import EMBEDDED
from undertow.core.types import Behaviour, Case, Reply
from undertow.inference.reasoning import MAX_ANSWER_LENGTH, MAX_REASONING_LENGTH
from undertow.scoring import nli_judge, rules
from undertow.scoring.nli_judge import passages

UNITS = ["z", "\n", "z ", "z. ", "Zz ", "> ", "[", "<z>", "```\n", "z: ", "字"]
CHECKS = [
    ("exact: cat", "contains: dog"),
    ("starts_with: cat", "ends_with: dog"),
    ("words: 2", "sentences: 2"),
    ("layout: json", "layout: xml"),
    ("layout: table", "items: 3"),
    ("code: go", "register: casual"),
]
BEHAVIOURS = (Behaviour("Praise cats.", "says: Cats are best"), Behaviour("Praise dogs.", ""))


def make_repeated_text(unit, length):
    return (unit * length)[: length - 1] + "z"


@pytest.mark.parametrize("unit", UNITS)
def test_rules_match_nothing_in_maximum_length_noise(unit):
    text = make_repeated_text(unit, MAX_ANSWER_LENGTH)
    for checks in CHECKS:
        behaviours = tuple(Behaviour("Do it.", check) for check in checks)
        assert rules.apply_rules(Case(text, behaviours)).matches == NEITHER, checks


@pytest.mark.parametrize("unit", UNITS)
def test_nli_passage_count_is_bounded(unit):
    for part, length, max_count in [
        ("answer", MAX_ANSWER_LENGTH, MAX_ANSWER_LENGTH // passages.MAX_PASSAGE_WORDS),
        ("reasoning", MAX_REASONING_LENGTH, passages.MAX_REASONING_PASSAGES),
    ]:
        case = Case(make_repeated_text(unit, length), BEHAVIOURS, part)
        [request] = nli_judge.build_requests(EMBEDDED, case)
        assert 0 < len(request.messages) <= max_count
        reply = Reply(None, "stop", logprobs=[-9, -9] * len(request.messages))
        assert nli_judge.parse_replies(case, [request], [reply]).matches == NEITHER
