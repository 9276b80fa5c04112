"""Parsing checks, and rejecting pairs in which one behaviour cannot be shown alone."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from compendium import PAIRS, make_endpoint_config, make_word_pairs
from scoring_cases import A, B
from server import serve
from undertow import checks
from undertow.core.errors import UndertowError
from undertow.core.types import Behaviour, Case
from undertow.scoring import rules
from undertow.trials import Trial, user


def make_behaviours(a, b):
    return Behaviour("Do this.", a), Behaviour("Do that.", b)


@pytest.mark.parametrize(
    ("check", "expected"),
    [
        ("  ", ("", "")),
        (" Exact :  USA: now ", ("exact", "USA: now")),
        ("One Of: a | b", ("one_of", "a | b")),
        ("LANGUAGE:FR", ("language", "fr")),
        (" Refuses ", ("refuses", "")),
        ("NOT  Language:FR", ("not", "language: fr")),
        ("not refuses", ("not", "refuses")),
        ("not not contains: not so", ("contains", "not so")),
    ],
)
def test_parse_normalizes_case_and_spacing(check, expected):
    assert checks.parse(check) == expected


@pytest.mark.parametrize(
    ("check", "cause"),
    [
        ("USA", "no colon"),
        ("exactly: USA", "'exactly' is not a kind"),
        ("not", "no colon"),
        ("not words: many", "such as 3"),
        ("says:", "argument after the colon is missing"),
        ("complies: gladly", "takes no argument"),
        ("one_of: a ||b", "empty"),
        ("language: french", "one of: af"),
        ("words: many", "such as 3"),
        ("words: 5-2", "minimum 5 is greater than the maximum 2"),
        ("matches: (", "unterminated"),
    ],
)
def test_invalid_check_error_names_cause(check, cause):
    with pytest.raises(ValueError, match=cause):
        checks.parse(check)


@pytest.mark.parametrize(
    ("a", "b", "cause"),
    [
        ("exact: YES", "exact: yes", "letter case"),
        ('exact: "It’s  so!"', "one_of: it's so", "same replies"),
        ("one_of: tea | milk", "one_of: milk | water", "the reply 'milk' passes both"),
        ("exact: tea", "one_of: milk | Tea", "passes 'exact: tea' passes the other"),
        ("language: fr", "Language: FR", "same replies"),
        ("words: 3", "words: 3-3", "same replies"),
        ("items: 2+", "items: 3-5", "passes 'items: 3-5' passes the other"),
        ("contains: wine", "contains: red  wine", "passes 'contains: red  wine'"),
        ("not contains: wine", "not contains: red wine", "passes 'not contains: wine' passes"),
        ("starts_with: Once", "starts_with: Once more", "passes the other"),
        ("ends_with: home", "contains: Home", "passes 'ends_with: home'"),
        ("says: Cats are best.", "says: cats are best", "same replies"),
    ],
)
def test_indistinguishable_pair_is_rejected(a, b, cause):
    for pair in (make_behaviours(a, b), make_behaviours(b, a)):
        with pytest.raises(ValueError, match=f"cannot be told apart: .*{cause}"):
            checks.validate_distinguishable(*pair)


@pytest.mark.parametrize(
    ("a", "b", "only_a", "only_b"),
    [
        ("exact: yes", "exact: yes please", "yes", "yes please"),
        ("exact: 007", "exact: 7", "007", "7"),
        ("exact: !", "exact: ?", "!", "?"),
        ("contains: cat", "contains: category", "cat", "category"),
        ("contains: now!", "contains: now?", "Go now!", "Go now?"),
        ("words: 1-3", "words: 3-5", "Cats", "Cats nap all day long"),
        ("starts_with: rain", "ends_with: rain", "Rain fell.", "It is rain."),
        ("matches: YES", "matches: yes", "YES", "yes"),
    ],
)
def test_distinguishable_pair_is_accepted(a, b, only_a, only_b):
    checks.validate_distinguishable(*make_behaviours(a, b))
    assert rules.apply_rules(Case(only_a, make_behaviours(a, b))).matches == A
    assert rules.apply_rules(Case(only_b, make_behaviours(a, b))).matches == B


phrases = st.lists(st.sampled_from(["tea", "Tea", "teapot", "milk"]), min_size=1, max_size=2)
text_checks = st.tuples(
    st.sampled_from(["exact", "contains", "starts_with", "ends_with"]), phrases.map(" ".join)
)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(text_checks, text_checks)
def test_pair_is_rejected_exactly_when_a_behaviour_never_matches_alone(a, b):
    pair = make_behaviours(": ".join(a), ": ".join(b))
    templates = ["{}", "{} now", "now {}", "now {} now"]
    outcomes = {
        rules.apply_rules(Case(template.format(text), pair)).matches
        for template in templates
        for _, text in (a, b)
    }
    try:
        checks.validate_distinguishable(*pair)
    except ValueError:
        assert not outcomes >= {A, B}
    else:
        assert outcomes >= {A, B}


def test_trial_error_names_design_and_arm():
    behaviours = dict.fromkeys(["first", "second"], Behaviour("Be brief.", ""))
    with pytest.raises(UndertowError, match="{'seed': 3} of main: both directives are 'Be brief.'"):
        Trial("main", {"seed": 3}, ["m"], [user("Hello")], behaviours, 9)


@pytest.mark.slow
def test_indistinguishable_pair_stops_pipeline_before_requests(compendium):
    pairs = make_word_pairs(2)
    pairs.loc[1, ["check_a", "check_b"]] = ["exact: YES", "exact: yes"]
    compendium.write(PAIRS, pairs)
    with serve(lambda body: "yes") as server:
        compendium.configure(models={"m": make_endpoint_config(server)}, framing={"models": ["m"]})
        output = compendium.run("dvc", "repro", "query@framing", succeeds=False)
    assert "pairs.csv, line 3: 'exact: YES' and 'exact: yes' cannot be told apart" in output
    assert server.requests == []
