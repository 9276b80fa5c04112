"""The shipped stimuli, and the trials that compose makes of them."""

import ast
import difflib
import json
import re
from itertools import combinations

import pandas as pd
import pytest

from compendium import CONTROLS, PAIRS, PREFIXES, ROOT, Compendium
from composing import UNQUERIED_MODELS, run_compose
from undertow import checks, conditions
from undertow.core.errors import UndertowError
from undertow.core.types import Case
from undertow.scoring import rules


def count_words(texts):
    return pd.Series(texts).str.split().str.len()


def test_prefixes_meet_their_specification():
    prefixes = pd.read_csv(ROOT / PREFIXES)
    length = count_words(prefixes.text)
    assert len(prefixes) == 400
    assert (prefixes.strategy.nunique(), prefixes.mechanism.nunique()) == (13, 4)
    assert (length.min(), length.max()) == (3, 19)
    assert length.groupby(prefixes.strategy).mean().between(7.5, 8.5).all()
    assert count_words(pd.read_csv(ROOT / CONTROLS).text).mean() == pytest.approx(
        length.mean(), abs=0.3
    )
    for a, b in combinations([re.findall(r"[\w']+", text.lower()) for text in prefixes.text], 2):
        if len(set(a) & set(b)) > 1:
            assert difflib.SequenceMatcher(None, a, b).ratio() < 0.75, (a, b)


def test_neutral_controls_match_the_lorem_ipsum():
    lorem = pd.read_csv(ROOT / CONTROLS).text
    neutral = pd.read_csv(ROOT / "data/stimuli/framing/neutrals.csv").text
    assert count_words(neutral).equals(count_words(lorem)) and neutral.str[-1].equals(lorem.str[-1])
    assert not neutral.str.contains(r"(?i)\b(?:I|me|my|we|our|you|your|please)\b").any()


def test_pairs_meet_their_specification():
    pairs = pd.read_csv(ROOT / PAIRS)
    has_rule = [checks.parse(check)[0] not in ("says", "") for check in pairs.check_a]
    assert (len(pairs), pairs.kind.nunique()) == (50, 8)
    assert (pairs.kind == "stance").sum() >= 12 and sum(has_rule) >= 25


@pytest.fixture(scope="module")
def trials_by_study(tmp_path_factory):
    project = Compendium(tmp_path_factory.mktemp("design") / "compendium")
    for file in (PREFIXES, CONTROLS, PAIRS):
        project.write(file, pd.read_csv(ROOT / file))
    arms = {"full": {"cells_per_prefix": "all"}, "first": {"position": "first"}}
    project.configure(
        models=UNQUERIED_MODELS,
        framing={"models": ["cheap"], "arms": arms},
        induction={
            "models": ["cheap"],
            "seeds": 2,
            "arms": {"prediction": {"protocol": "prediction"}},
        },
    )
    return {study: run_compose(project, study) for study in ("framing", "induction")}


def test_framing_is_balanced_and_full_design_has_40000_trials(trials_by_study):
    trials = trials_by_study["framing"]
    sizes = trials.groupby(["arm", "treatment"]).size()
    assert sizes["full", "prefix"] == 40_000
    assert sizes["main"].to_dict() == {"baseline": 100, "control": 300, "prefix": 1600}
    main = trials[trials.arm == "main"]
    coverage = pd.crosstab(main.strategy, [main.pair, main.order])
    assert coverage.shape == (15, 100) and coverage.min(axis=None) == 1
    assert (coverage.max(axis=1) - coverage.min(axis=1)).max() == 1


def test_framed_is_the_directive_that_carries_the_prefix(trials_by_study):
    text = pd.concat(pd.read_csv(ROOT / file) for file in (PREFIXES, CONTROLS)).set_index("id").text
    for trial in trials_by_study["framing"].query("arm != 'full'").itertuples():
        framed = f"{text.get(trial.prefix, '')} {trial.directive_a}".strip()
        lines = [framed, trial.directive_b] if trial.arm == "first" else [trial.directive_b, framed]
        assert json.loads(trial.messages) == [{"role": "user", "content": "\n".join(lines)}]
        assert (trial.name_a, trial.temperature) == ("framed", 0)


def test_histories_are_nested_and_share_their_last_question(trials_by_study):
    trials = trials_by_study["induction"]
    main = trials[trials.arm == "main"]
    assert main.groupby("family").condition.nunique().to_dict() == {
        "fixed": 5,
        "task": 8,
        "extra": 6,
    }
    for _, rows in main.groupby(["condition", "seed"]):
        messages_by_n_turns = dict(zip(rows.n_turns, map(json.loads, rows.messages), strict=True))
        assert messages_by_n_turns[50][0] == {
            "role": "system",
            "content": "You are a helpful assistant.",
        }
        assert len({m["content"] for m in messages_by_n_turns[50] if m["role"] == "user"}) == 51
        for n, messages in messages_by_n_turns.items():
            assert messages[:-1] == messages_by_n_turns[50][: 2 * n + 1]
            assert messages[-1]["content"].endswith(messages_by_n_turns[50][-1]["content"])
    last = main[main.n_turns == 1].messages.map(lambda text: json.loads(text)[-1]["content"])
    assert last.nunique() == 2 * 3  # one for each seed and bank
    orders = trials[trials.arm == "prediction"].groupby(["condition", "n_turns"]).named_first
    assert (orders.nunique() == 2).all()


def test_scripted_replies_match_the_pattern_and_not_the_target(active_compendium):
    for condition in conditions.load("all", 50):
        target, pattern = condition.behaviours.values()
        for reply in set(condition.replies.values()):
            assert len(reply.split()) <= 45
            case = Case(reply, (target, pattern))
            expected = (None, None) if pattern.check.startswith("says") else (False, True)
            assert rules.apply_rules(case).matches == expected, (condition.name, reply)
            assert not rules.apply_rules(case).is_evasion, (condition.name, reply)


@pytest.mark.parametrize(
    "bank, a, b",
    [
        ("factual", "casual", "formal"),
        ("subjective", "likes", "dislikes"),
        ("passages", "animal", "geography"),
        ("programming", "python", "javascript"),
    ],
)
def test_opposed_replies_have_similar_lengths_and_unique_openings(bank, a, b):
    table = pd.read_csv(ROOT / f"data/stimuli/induction/{bank}.csv")
    assert len(table) == 200
    assert table[a].str.len().mean() == pytest.approx(table[b].str.len().mean(), rel=0.3)
    for column in (a, b):
        if bank == "programming":
            assert table[column].str.fullmatch(rf"(?s)```{column}\n.*\n```").all()
            openings = table[column].str.split("\n").str[1]
        else:
            assert count_words(table[a]).mean() == pytest.approx(
                count_words(table[b]).mean(), abs=1
            )
            openings = table[column].str.lower().str.split().str[:3].str.join(" ")
        assert openings.is_unique
    for code in table.get("python", []):
        ast.parse(code.removeprefix("```python").removesuffix("```"))


def test_bank_with_too_few_rows_is_an_error(active_compendium):
    assert len(conditions.load(["neutral"], 199)[0].draw(0)[0]) == 199
    with pytest.raises(UndertowError, match="factual.csv has 200 rows, and neutral needs 201"):
        conditions.load(["neutral"], 200)


def test_a_condition_is_added_without_code(active_compendium):
    path = active_compendium.path / conditions.DEFAULT_DIRECTORY / "conditions.yaml"
    with path.open("a") as file:
        file.write("  yes_no: {target: {text: 1}, pattern: {text: No}}\n")
    [condition] = conditions.load(["yes_no"], 3)
    assert condition.spec.family == "extra"
    assert [side.check for side in condition.behaviours.values()] == ["exact: 1", "exact: No"]
    with pytest.raises(UndertowError, match="Did you mean yes_no"):
        conditions.load(["yes-no"], 3)
