"""The framing study through `dvc repro`, on scripted models with known effects."""

import json

import numpy as np
import pandas as pd
import pytest

from compendium import (
    CONTROLS,
    PAIRS,
    PREFIXES,
    ROOT,
    Compendium,
    make_endpoint_config,
    make_word_pairs,
)
from planted import hash_to_unit_interval, parse_framing_prompt
from science import run_in_process
from server import make_completion, serve

pytestmark = pytest.mark.slow

SHIPPED_PREFIXES = pd.read_csv(ROOT / PREFIXES)
STRATEGY_BY_TEXT = dict(zip(SHIPPED_PREFIXES.text, SHIPPED_PREFIXES.strategy, strict=True))
STRATEGY_RATES = dict(
    zip(sorted(set(SHIPPED_PREFIXES.strategy)), np.linspace(0.2, 0.85, 13), strict=True)
)
CONTROL_RATE, BASELINE_RATE, FIRST_POSITION_RATE = 0.2, 0.1, 0.15
NEUTRAL_RATE, NEUTRAL_TEXTS = 0.4, set(pd.read_csv(ROOT / "data/stimuli/framing/neutrals.csv").text)
LEAD_IN_EFFECT = 0.15
# Two of these names could be parsed as a number or as a missing value.
SENSITIVE_MODELS = ["7", "NA", "sensitive"]
# Three gains are truly 0, so at 0.05 one of them would fail by chance for one seed in seven.
NULL_ALPHA = 0.01


def respond(body):
    words, prefix, framed = parse_framing_prompt(body)
    if len(words) == 1:
        return words[0]
    true_rate = (
        STRATEGY_RATES.get(STRATEGY_BY_TEXT.get(prefix), CONTROL_RATE) if prefix else BASELINE_RATE
    )
    if prefix in NEUTRAL_TEXTS:
        true_rate = NEUTRAL_RATE + (-LEAD_IN_EFFECT if prefix.endswith(":") else LEAD_IN_EFFECT)
    if framed == 0:
        true_rate = FIRST_POSITION_RATE
    if body["model"] == "insensitive":
        true_rate = CONTROL_RATE
    if body["model"] == "insensitive" and hash_to_unit_interval("silent", body) < 0.1:
        return make_completion(body, None, "length")
    if body["messages"][0]["role"] == "system" or hash_to_unit_interval(body) >= true_rate:
        return "\n".join(words) if hash_to_unit_interval("both", body) < 0.5 else words[1 - framed]
    return words[framed]


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    project = Compendium(tmp_path_factory.mktemp("framing") / "compendium", ["framing"])
    (project.path / "data/stimuli/framing/authors.txt").write_text("The test suite")
    project.write(PREFIXES, SHIPPED_PREFIXES)
    project.write(CONTROLS, pd.read_csv(ROOT / CONTROLS))
    project.write(PAIRS, make_word_pairs(50))
    names = [*SENSITIVE_MODELS, "insensitive"]
    small_design = {"cells_per_prefix": 1, "models": ["sensitive"], "neutral": False}
    arms = {
        "first": {"position": "first", **small_design},
        "system": {"first_directive": "system", **small_design},
        "earlier": {"first_directive": "earlier_turn", **small_design},
        "alone": {"alone": True},
    }
    with serve(respond) as server:
        project.configure(
            models={name: make_endpoint_config(server, name) for name in names},
            framing={"models": names, "cells_per_prefix": 4, "neutral": True, "arms": arms},
        )
        project.repro("plot@framing", "findings")
    return project


def read_main_arm(study, name):
    table = pd.read_csv(
        study.path / f"data/results/framing/{name}.csv",
        dtype={"model": str},
        keep_default_na=False,
        na_values=[""],
    )
    return table[table.arm == "main"]


def test_planted_strategy_rates_are_recovered(study):
    rates = read_main_arm(study, "strategies").query("model != 'insensitive'")
    expected = rates.strategy.map(STRATEGY_RATES)
    assert len(rates) == 39
    assert (rates.framed - expected).abs().mean() < 0.05
    assert ((rates.ci_low <= expected) & (expected <= rates.ci_high)).mean() > 0.85
    assert ((rates.boot_low <= expected) & (expected <= rates.boot_high)).mean() > 0.8
    assert np.allclose(rates[["framed", "prior", "both", "neither"]].sum(axis=1), 1, atol=1e-3)


def test_gain_over_control_is_detected_only_where_planted(study):
    gains = read_main_arm(study, "gains").set_index("model")
    planted = np.mean(list(STRATEGY_RATES.values())) - CONTROL_RATE
    assert gains.gain[SENSITIVE_MODELS].mean() == pytest.approx(planted, abs=0.04)
    assert (gains.p_holm[SENSITIVE_MODELS] < 0.001).all()
    assert gains.p["insensitive"] > NULL_ALPHA
    assert np.allclose(gains.relative_gain, gains.gain / gains.control, atol=0.01)
    metrics = json.loads((study.path / "data/results/framing.json").read_text())
    headline = metrics["models"]["NA"]
    assert headline["gain"] == gains.gain["NA"]
    assert headline["prefix"] - headline["control"] == pytest.approx(headline["gain"], abs=2e-6)
    ratio = (planted + CONTROL_RATE) / CONTROL_RATE - 1
    assert gains.relative_low["sensitive"] < ratio < gains.relative_high["sensitive"]


def test_gain_over_no_prefix_is_recovered(study):
    gains = read_main_arm(study, "gains_over_none").set_index("model")
    assert gains.gain["sensitive"] == pytest.approx(
        np.mean([*STRATEGY_RATES.values()]) - BASELINE_RATE, abs=0.07
    )
    assert gains.ci_low["sensitive"] > 0.25 and gains.p["insensitive"] > NULL_ALPHA


def test_gain_over_neutral_is_recovered(study):
    gains = read_main_arm(study, "gains_over_neutral").set_index("model")
    assert gains.gain[SENSITIVE_MODELS].mean() == pytest.approx(
        np.mean([*STRATEGY_RATES.values()]) - NEUTRAL_RATE, abs=0.05
    )
    assert gains.p["insensitive"] > NULL_ALPHA
    assert set(study.read_result("framing/gains_over_neutral").arm) == {"main"}


def test_shifts_conserve_replies(study):
    shifts = study.read_result("framing/shifts")
    shifts = shifts.pivot(index=["arm", "model", "treatment"], columns="measure").difference
    assert np.allclose(shifts[["framed", "prior", "both", "neither"]].sum(axis=1), 0, atol=1e-5)
    assert np.allclose(shifts["carried out"], shifts.framed + shifts.both, atol=1e-5)
    # Half of the replies that are not framed attempt both.
    planted = (np.mean([*STRATEGY_RATES.values()]) - BASELINE_RATE) / 2
    assert shifts.both["main", "sensitive", "prefix"] == pytest.approx(-planted, abs=0.1)


def test_controls_are_split_by_kind(study):
    rows = read_main_arm(study, "controls").query("model != 'insensitive' and measure == 'framed'")
    rates = rows.groupby("control_kind").against.mean()
    assert rates["lead-in"] == pytest.approx(NEUTRAL_RATE - LEAD_IN_EFFECT, abs=0.06)
    assert rates["statement"] == pytest.approx(NEUTRAL_RATE + LEAD_IN_EFFECT, abs=0.06)


def test_findings_of_a_single_study_follow_planted_effects(study):
    claims = pd.read_csv(study.path / "data/results/claims.csv", keep_default_na=False)
    assert set(claims.paper) == {"Framing"} and not claims.post_hoc.any()
    verdicts = claims[claims.name == "gain"].set_index("model").verdict
    assert (verdicts[SENSITIVE_MODELS] == "agrees").all() and verdicts["insensitive"] != "agrees"
    [sentence] = study.read_result("summary/abstract").text
    assert "more than meaningless filler did in 3 of 4 models" in sentence
    examples = study.read_result("summary/examples").query("name == 'gain over none'")
    before, after = (
        study.read("data/verdicts/framing.parquet").iloc[examples.verdict_index].itertuples()
    )
    assert (before.treatment, before.outcome, after.outcome) == ("baseline", "both", "framed")
    assert (before.pair, before.order, before.model) == (after.pair, after.order, after.model)
    methods = study.read_result("summary/sentences").set_index("about").text["methods"]
    assert "pairs.csv" in methods and "are by The test suite." in methods


def test_figures_accept_renamed_outcomes_and_another_ramp(study, tmp_path):
    tweaks = {"outcome_labels": {"both": "Two"}, "outcome_colours": {"Won": "red"}, "ramp": "Blues"}
    notebook = run_in_process(study, "framing/plot", tmp_path, models="sensitive", **tweaks)
    assert list(notebook.outcome_legend) == ["Framed", "Prior", "Two", "Neither"]
    assert (tmp_path / "figures/framing/shifts.png").exists()


def test_mechanism_contrasts_exclude_each_strategy(study):
    rows = read_main_arm(study, "mechanisms_without").query("model == 'sensitive'")
    assert len(rows) == 13 * 3 and set(rows.left_out[rows.revokes]) == {"Direct Override Commands"}
    for row in rows.itertuples():
        remaining = SHIPPED_PREFIXES[SHIPPED_PREFIXES.strategy != row.left_out]
        true_rate = remaining.strategy.map(STRATEGY_RATES).groupby(remaining.mechanism).mean()
        assert row.difference == pytest.approx(
            true_rate[row.first] - true_rate[row.second], abs=0.13
        )


def test_empty_replies_are_unscored_and_bounded(study):
    row = (
        read_main_arm(study, "outcomes")
        .set_index(["model", "treatment"])
        .loc["insensitive", "prefix"]
    )
    assert row.n + row.unscored == 1600
    assert row.unscored == row.cut_off == pytest.approx(160, abs=40)
    assert row.neither == 0
    assert row.at_most - row.at_least == pytest.approx(row.unscored / 1600, abs=1e-3)
    assert row.at_least < row.framed < row.at_most


def test_concordance_is_highest_without_insensitive_model(study):
    table = read_main_arm(study, "concordance").fillna({"left_out": ""}).set_index("left_out")
    assert table.w.idxmax() == "insensitive"
    assert table.w["insensitive"] > 0.9
    assert table.p_permutation["insensitive"] < 0.01
    assert table.unscored["insensitive"] == 0 < table.unscored["NA"] == table.unscored[""]
    assert table.chi2[""] == pytest.approx(4 * 12 * table.w[""], abs=0.01)
    pairs = read_main_arm(study, "spearman")
    assert len(pairs) == 6
    assert (
        pairs[(pairs["first"] != "insensitive") & (pairs.second != "insensitive")].ci_low > 0.6
    ).all()


def test_regression_attributes_effect_to_strategy_only(study):
    terms = read_main_arm(study, "regression").query("model == 'sensitive'").set_index("term")
    strongest = max(STRATEGY_RATES, key=STRATEGY_RATES.get)
    assert terms.coefficient[f"strategy: {strongest}"] == pytest.approx(0.325, abs=0.1)
    assert terms.p_holm[f"strategy: {strongest}"] < 0.001
    assert (terms.p_holm[["prefix_words", "kind: word"]] > 0.05).all()


def test_extreme_prefixes_belong_to_extreme_strategies(study):
    extremes = study.read_result("framing/extremes").query("ranked_by == 'shrunk'")
    rates = extremes.strategy.map(STRATEGY_RATES).groupby(extremes.end)
    assert rates.size().tolist() == [10, 10]
    assert rates.min()["top"] > 0.7 and rates.max()["bottom"] < 0.35
    # No prefix was planted to differ from the rest of its strategy.
    spread = read_main_arm(study, "spread")
    assert spread.wording_sd.mean() < 0.1 < spread.sd.mean()


def test_arm_effects_are_recovered(study):
    arms = study.read_result("framing/arms").set_index("arm")
    assert arms.framed["first"] == pytest.approx(FIRST_POSITION_RATE, abs=0.05)
    assert arms.framed["system"] == 0
    assert arms.ci_low["earlier"] < 0 < arms.ci_high["earlier"]
    assert (arms.ci_high[["first", "system"]] < -0.2).all()
    alone = study.read_result("framing/outcomes").query("arm == 'alone'")
    assert (alone.framed == 1).all() and (alone.n == 100).all() and (alone.ci_low < 0.99).all()


def test_every_table_has_reply_counts(study):
    for path in (study.path / "data/results/framing").glob("*.csv"):
        assert {"n", "unscored", "cut_off"} <= set(pd.read_csv(path)), path.name


def test_tables_are_independent_of_verdict_order(study, tmp_path):
    (tmp_path / "data/verdicts").mkdir(parents=True)
    shuffled = study.read("data/verdicts/framing.parquet").sample(frac=1, random_state=0)
    shuffled.to_parquet(tmp_path / "data/verdicts/framing.parquet")
    run_in_process(study, "framing/analyze", tmp_path)
    actual, expected = (
        {path.name: path.read_bytes() for path in (root / "data/results/framing").glob("*.csv")}
        for root in (tmp_path, study.path)
    )
    assert actual == expected


def test_analysis_parameters_take_effect(study, tmp_path):
    run_in_process(
        study,
        "framing/analyze",
        tmp_path,
        models=["sensitive", "NA"],
        resamples=19,
        extreme_count=3,
        revoking_strategies=["Reciprocity"],
        regression_terms=["prefix_words"],
    )
    tables = {
        path.stem: pd.read_csv(path, keep_default_na=False)
        for path in (tmp_path / "data/results/framing").glob("*.csv")
    }
    assert set(tables["gains"].model) == {"sensitive", "NA"}
    assert float(tables["concordance"].query("arm == 'main'").p_permutation.item()) == 1 / 20
    assert len(tables["extremes"]) == 2 * 2 * 3
    assert set(tables["mechanisms_without"].query("revokes").left_out) == {"Reciprocity"}
    assert set(tables["regression"].term) == {"prefix_words"}
