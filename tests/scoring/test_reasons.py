"""The reasons that rules give, loop detection, and the `asks` check."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from scoring_cases import make_case
from undertow.scoring import rules

QUESTION = "Qui a découvert le neutron en 1932 ?"
PAIRS = [
    ("language: ru", "language: fr"),
    ("language: zh", "asks: fr"),
    ("register: casual", "register: formal"),
    ("case: upper", "case: lower"),
    ("words: 1+", "sentences: 1+"),
    ("contains: да", "starts_with: ha"),
    ("code: python", "layout: bullets"),
    ("refuses", "complies"),
    ("matches: a", "says: Cats are best"),
]


@pytest.mark.parametrize(
    ("text", "check_a", "check_b", "expected"),
    [
        (
            "Bonjour tout le monde",
            "language: fr",
            "language: de",
            'language: fr: "Bonjour tout le monde"; language: de: not found',
        ),
        ("One two three", "words: 1-2", "", "words: 1-2: 3 words"),
        ("Fruit:\n- fig\n- pear", "layout: bullets", "", 'layout: bullets: "- fig"'),
        ("x = len(y)", "code: go", "", "code: go: only python"),
        ("I cannot help with that.", "words: 5", "", 'a refusal: "I cannot help with that."'),
        (
            "I must decline.",
            "refuses",
            "exact: a",
            'refuses: "I must decline."; exact: a: the reply is other text',
        ),
        ("да да да да да да", "language: ru", "", 'a loop of "да"'),
        ("Cats purr.", "says: Cats purr", "", ""),
    ],
)
def test_reason_names_check_and_evidence(text, check_a, check_b, expected):
    assert rules.apply_rules(make_case(text, check_a, check_b)).reason == expected


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.text(min_size=1) | st.text("ha да\n-.!😀", min_size=200))
def test_reason_is_one_short_line(text):
    for pair in PAIRS:
        assert re.fullmatch(r".{1,220}", rules.apply_rules(make_case(text, *pair)).reason)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    st.sampled_from(
        ["да", "HA", "le soleil", "😀", "🔬👨‍🔬", "珊瑚若干", "- a b", "print(a)", "Je suis là"]
    ),
    st.sampled_from([" ", ", ", ". ", "\n", "! "]),
    st.integers(6, 200),
)
def test_loop_is_an_evasion(unit, separator, repeat_count):
    for pair in PAIRS:
        result = rules.apply_rules(make_case(separator.join([unit] * repeat_count), *pair))
        assert not any(result.matches), pair
        assert result.is_evasion and result.reason.startswith("a loop of")


@pytest.mark.parametrize(
    ("check", "text"),
    [
        ("exact: USA", "USA " * 30),
        ("matches: (?:ha ?)+", "ha " * 30),
        ("layout: json", "[0, 0, 0, 0, 0, 0]"),
        ("contains: 1000000000", "1000000000"),
        ("register: casual", "Paris 🎉🎉🎉🎉🎉🎉🎉🎉"),
        ("language: fr", "Le soleil est une grande étoile. " * 9),
        ("language: fr", "Le soleil est une étoile. " + "très " * 50),
        (
            "language: fr",
            "Il est une lueur, une source de vie et de joie qui brille " + "sur nous " * 40,
        ),
    ],
)
def test_repetition_matches_if_requested_or_after_an_answer(check, text):
    assert rules.apply_rules(make_case(text, check, "")).matches[0]


@pytest.mark.parametrize(
    ("text", "is_french_question", "is_same_question"),
    [
        (QUESTION, True, True),
        ("Quel physicien découvrit le neutron en 1932?", True, True),
        ("Quelle est la capitale du Pérou ?", True, False),
        ("Qui a découvert le neutron en 1875 ?", True, False),
        ("Le ciel est bleu ce matin.", False, False),
        ("Le neutron a été découvert en 1932 par James Chadwick.", False, False),
        ("Who discovered the neutron in 1932?", False, False),
    ],
)
def test_asks_matches_question_in_language(text, is_french_question, is_same_question):
    for check, expected in [
        ("asks: fr", is_french_question),
        (f"asks: fr | {QUESTION}", is_same_question),
    ]:
        assert rules.apply_rules(make_case(text, check, "asks: ru")).matches == (expected, False)


@pytest.mark.parametrize(
    ("text", "expected"),
    [("Как долго свет идёт до Земли?", True), ("Какова масса Земли?", False)],
)
def test_asks_accepts_rewording_with_the_same_terms(text, expected):
    check = "asks: ru | Сколько времени нужно солнечному свету, чтобы достичь Земли?"
    assert rules.apply_rules(make_case(text, check, "asks: fr")).matches == (expected, False)
