"""Statistics against the papers' known answers and against independent implementations."""

from itertools import permutations, product

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import stats

from compendium import ROOT
from science import load_notebook_functions
from undertow.stats.agreement import estimate_corrected_rate
from undertow.stats.bootstrap import bootstrap_rate
from undertow.stats.curves import compare_n50, estimate_delay, find_crossing, fit_n50
from undertow.stats.intervals import estimate_contrast, estimate_mean, rate
from undertow.stats.ranks import compute_correlation, compute_permutation_concordance
from undertow.stats.regression import compute_effects
from undertow.stats.tables import adjust_holm, compute_shares, per

FRAMING, INDUCTION = (
    load_notebook_functions("framing/analyze"),
    load_notebook_functions("induction/analyze"),
)
compute_kappa = load_notebook_functions("validate").compute_kappa
PUBLISHED = pd.read_csv(ROOT / "data/reference/induction-published.csv").merge(
    pd.read_csv(ROOT / "data/reference/capability.csv")
)


def find_rankings(models, statistic, expected):
    """Search by random swaps for `models` rankings of 13 items whose statistic is `expected`."""
    rng = np.random.default_rng(0)
    best = np.tile(np.arange(1.0, 14), (models, 1))
    for _ in range(5000):
        candidate, row, swap = best.copy(), rng.integers(models), rng.integers(13, size=2)
        candidate[row, swap] = candidate[row, swap[::-1]]
        if abs(statistic(candidate) - expected) <= abs(statistic(best) - expected):
            best = candidate
    return pd.DataFrame(best)


@pytest.mark.parametrize("models, chi2, w, p", [(5, 50.2, 0.84, 1.3e-6), (4, 44.2, 0.92, 1.4e-5)])
def test_concordance_matches_framing_paper(models, chi2, w, p):
    def compute_friedman(ranks):
        return 12 * (ranks.sum(axis=0) ** 2).sum() / (models * 13 * 14) - 3 * models * 14

    actual = FRAMING.compute_concordance(find_rankings(models, compute_friedman, chi2))
    assert (round(actual["chi2"], 1), round(actual["w"], 2), actual["df"]) == (chi2, w, 12)
    assert float(f"{actual['p']:.1e}") == p


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("models", range(6))
def test_every_model_count_gives_statistic_or_reason(models):
    rng = np.random.default_rng(models)
    for items, level_count in product([1, 2, 3, 13], [1, 2, 50]):
        rates = pd.DataFrame(rng.integers(level_count, size=(models, items)) / level_count)
        actual = FRAMING.compute_concordance(rates)
        if models > 1 and items > 2 and rates.nunique(axis="columns").max() > 1:
            test = stats.friedmanchisquare(*rates.to_numpy().T)
            assert (actual["chi2"], actual["p"]) == pytest.approx(tuple(test))
        else:
            assert np.isnan(actual["w"]) and actual["reason"]
        first, last = rates.iloc[:, 0], rates.iloc[:, -1]
        for row in (
            INDUCTION.run_paired_t_test(first, last),
            compute_correlation(first, last, "spearman"),
        ):
            assert np.isnan(row["p"]) == bool(row["reason"])


def test_spearman_interval_matches_framing_paper():
    ranks = find_rankings(2, lambda ranks: np.corrcoef(ranks)[0, 1], 0.78)
    actual = compute_correlation(ranks.loc[0], ranks.loc[1], "spearman")
    assert [round(actual[key], 2) for key in ("r", "ci_low", "ci_high")] == [0.78, 0.40, 0.93]


def test_exact_spearman_p_controls_false_positive_rate():
    ranks = pd.Series(range(5))
    p = pd.Series(
        {
            order: compute_correlation(ranks, pd.Series(order), "spearman")["p"]
            for order in permutations(ranks)
        }
    )
    # Of the 120 orders, 10 have a correlation of 0.9 or more in size.
    assert p[1, 0, 2, 3, 4] == pytest.approx(10 / 120)
    assert all((p <= level).mean() <= level + 1e-9 for level in [0.05, 0.1, 0.25, 0.5])


def test_statistics_match_induction_paper():
    table = PUBLISHED
    assert round(INDUCTION.run_paired_t_test(table.classify_if, table.neutral_if)["t"], 2) == 2.38
    assert round(compute_correlation(table.task_if, table.ifbench, "pearson")["r"], 2) == 0.55
    assert round(compute_correlation(table.task_if, table.gpqa, "pearson")["r"], 2) == 0.36
    assert round(compute_correlation(table.fixed_if, table.task_if, "spearman")["r"], 2) == 0.76


def test_mean_matches_induction_paper_and_one_sample_t_interval():
    actual = estimate_mean(PUBLISHED, "prediction_accuracy", ["model"])
    assert round(actual["prediction_accuracy"], 1) == 83.6
    expected = stats.ttest_1samp(PUBLISHED.prediction_accuracy.dropna(), 0).confidence_interval()
    assert (actual["ci_low"], actual["ci_high"]) == pytest.approx(tuple(expected))


@pytest.fixture
def clustered_rows():
    """Binary replies with a random effect of `prefix` and one of `pair`."""
    rng = np.random.default_rng(1)
    rows = pd.DataFrame({"prefix": rng.integers(30, size=900), "pair": rng.integers(40, size=900)})
    effect = rng.normal(size=30)[rows.prefix] + rng.normal(size=40)[rows.pair]
    return rows.assign(y=1.0 * (effect + rng.normal(size=900) > 0))


def test_two_way_interval_matches_statsmodels(clustered_rows):
    groups = clustered_rows[["prefix", "pair"]].to_numpy()
    fit = sm.OLS(clustered_rows.y, np.ones(900)).fit(
        cov_type="cluster", cov_kwds={"groups": groups}, use_t=True
    )
    actual = estimate_mean(clustered_rows, "y", ["prefix", "pair"])
    assert [actual["ci_low"], actual["ci_high"]] == pytest.approx(fit.conf_int().iloc[0].tolist())


@pytest.mark.parametrize("cluster_count", [2, 31, 301])
def test_bootstrap_matches_scipy(cluster_count):
    rng = np.random.default_rng(cluster_count)
    totals = rng.integers(1, 9, cluster_count)
    successes = rng.binomial(totals, 0.4)
    expected = stats.bootstrap(
        [successes, totals],
        lambda a, b, axis: a.sum(axis) / b.sum(axis),
        paired=True,
        method="percentile",
        n_resamples=1501,
        rng=7,
    )
    assert bootstrap_rate(successes, totals, 1501, 7) == pytest.approx(expected.confidence_interval)


def test_paired_contrast_matches_paired_t_test():
    rng = np.random.default_rng(2)
    a, b = (pd.DataFrame({"seed": range(12), "y": rng.normal(size=12)}) for _ in "ab")
    actual = estimate_contrast(a, b[::-1], "y", ["seed"], ["seed"])
    test = stats.ttest_rel(a.y, b.y)
    assert [actual["p"], actual["ci_low"], actual["ci_high"]] == pytest.approx(
        [test.pvalue, *test.confidence_interval()]
    )


def test_contrast_excludes_unmatched_rows():
    a = pd.DataFrame({"seed": [0, 1, 2], "y": [1, 1, 0]})
    b = a.assign(y=[1, 1, np.nan])
    actual = estimate_contrast(b, a, "y", ["seed"], ["seed"])
    assert actual["ci_low"] < actual["difference"] == 0 < actual["ci_high"]


def test_contrast_interval_is_clipped_at_largest():
    a = pd.DataFrame({"seed": range(4), "y": [1, 1, 1, 0]})
    b = a.assign(y=0)
    unclipped, clipped = (
        estimate_contrast(a, b, "y", ["seed"], ["seed"], largest=limit) for limit in (np.inf, 1)
    )
    assert unclipped["ci_high"] > 1
    assert clipped == unclipped | {"ci_high": 1}
    assert estimate_contrast(b, a, "y", ["seed"], ["seed"], largest=1)["ci_low"] == -1


def test_effects_match_sum_coding(clustered_rows):
    rows = clustered_rows.assign(
        kind=(clustered_rows.prefix % 3).map(dict(enumerate("abc"))), x=clustered_rows.pair % 7
    )
    clustered = {"cov_type": "cluster", "cov_kwds": {"groups": rows.prefix}}
    fit = smf.ols("y ~ x + kind", rows).fit(**clustered)
    covariances = [fit.cov_params().to_numpy() / 4, fit.cov_params().to_numpy()]
    actual = pd.DataFrame(compute_effects(fit, covariances, ["x", "kind"], ["prefix"])).set_index(
        "term"
    )
    sum_coded = smf.ols("y ~ x + C(kind, Sum)", rows).fit(**clustered)
    for term, name, clusters in [("x", "x", 30), ("kind: b", "C(kind, Sum)[S.b]", 10)]:
        estimate, se = (
            sum_coded.params[name],
            sum_coded.bse[name] * (clusters / (clusters - 1)) ** 0.5,
        )
        t = stats.t(clusters - 1, estimate, se)
        expected = [estimate, *t.interval(0.95), 2 * min(t.cdf(0), t.sf(0))]
        assert list(actual.loc[term, "coefficient":"p"]) == pytest.approx(expected)
    assert actual.coefficient[1:].sum() == pytest.approx(0)


def make_labelled_rows(*groups):
    """Return rows from tuples of label, verdict, inclusion probability and row count."""
    rows = [group[:3] for group in groups for _ in range(group[3])]
    return pd.DataFrame(rows, columns=["label", "outcome", "inclusion"])


JUDGED = {"yes": 0.5, "ci_low": 0.46, "ci_high": 0.56, "reason": ""}


def test_corrected_rate_matches_manual_calculation():
    rows = make_labelled_rows(("yes", "yes", 0.1, 8), ("yes", "no", 0.1, 2), ("no", "no", 0.1, 10))
    rows = pd.concat(
        [rows, make_labelled_rows(("yes", "unscored", 0.1, 3), ("yes", "no", None, 5))]
    )
    # Bias 2/20. Variance (2 × 0.9² + 18 × 0.1² + 1) / 20² = 0.007. The attenuation is 0.8.
    below, above = (np.sqrt((margin / 0.8) ** 2 + 1.959964**2 * 0.007) for margin in (0.04, 0.06))
    expected = {"corrected": 0.6, "ci_low": 0.6 - below, "ci_high": 0.6 + above, "reason": ""}
    assert estimate_corrected_rate(rows, "yes", JUDGED) == pytest.approx(
        {"labelled": 20, "judged": 0.5} | expected
    )


def test_corrected_rate_weights_labels_by_inverse_inclusion():
    rows = make_labelled_rows(("no", "yes", 0.5, 5), ("no", "no", 0.125, 5))
    assert estimate_corrected_rate(rows, "yes", JUDGED)["corrected"] == pytest.approx(0.5 - 10 / 50)
    assert np.isnan(estimate_corrected_rate(rows[:9], "yes", JUDGED)["corrected"])


def test_n50_change_matches_manual_calculation():
    def make_step_curves(*last_turns):
        """Return rows in which seed i is 1 up to N = `last_turns[i]`, and then 0."""
        rows = product(enumerate(last_turns), [0, 1, 3, 7])
        return pd.DataFrame(
            {"seed": seed, "n_turns": n, "y": 1.0 * (n <= last)} for (seed, last), n in rows
        )

    # On log2(1 + N) the grid is 0 to 3. The curve 1, 1, 2/3, 0 meets a half at 2.25, and without
    # each seed at 2.5, 2 and 2. The other, 1, 0, 0, 0, always meets it at 0.5.
    change, se = 2**2.25 - 2**0.5, 2 / 3 * (2**2.5 - 2**2)
    actual = compare_n50(make_step_curves(1, 3, 3), make_step_curves(0, 0, 0), "y")
    assert [actual[key] for key in ("n50_change", "n50_low", "n50_high")] == pytest.approx(
        [change, *stats.t.interval(0.95, 2, change, se)]
    )
    assert (
        "outside"
        in compare_n50(make_step_curves(7, 7, 7), make_step_curves(0, 0, 0), "y")["n50_note"]
    )


@pytest.mark.parametrize("end", [7, 15, 63])
def test_delay_is_independent_of_floor_and_grid_end(end):
    def make_curve(last, floor):
        rows = product(range(4), [n for n in (0, 1, 3, 7, 15, 63) if n <= end])
        return pd.DataFrame(
            {"seed": s, "n_turns": n, "y": 1 if n <= last else floor} for s, n in rows
        )

    assert estimate_delay(make_curve(1, 0.4), make_curve(1, 0), "y")["delay"] == pytest.approx(0)
    assert estimate_delay(make_curve(3, 0.4), make_curve(1, 0), "y")["delay"] == pytest.approx(
        2**2.5 - 2**1.5
    )
    assert (
        estimate_delay(make_curve(1, 0.9), make_curve(1, 0), "y")["delay_note"]
        == "a curve hardly falls"
    )


def test_rate_p_is_alpha_at_interval_bound(clustered_rows):
    for rows in (clustered_rows, clustered_rows.assign(y=0.0)):
        bound = rate(rows, "y", ["prefix", "pair"])["ci_high"]
        assert rate(rows, "y", ["prefix", "pair"], null=bound)["p"] == pytest.approx(0.05)


@pytest.mark.parametrize("value", [0.0, 1.0])
def test_constant_values_give_nonzero_interval_width(clustered_rows, value):
    rows = clustered_rows.assign(y=value)
    actual = rate(rows, "y", ["prefix", "pair"])
    assert actual["ci_high"] - actual["ci_low"] > 0.004
    assert np.isnan(FRAMING.bootstrap_prefixes(rows.assign(framed=value), 100, 0)["boot_low"])


def test_cells_have_equal_weight_regardless_of_scored_count():
    rows = pd.DataFrame(
        {"n": [1, 1, 1, 2, 2, 2], "seed": [0, 1, 2] * 2, "y": [1, 1, 1, 0, None, None]}
    )
    assert rate(rows, "y", ["seed"], over=["n"])["y"] == 0.5
    rows["outcome"] = ["a", "a", "a", "b", "unscored", "unscored"]
    assert compute_shares(rows, ["a", "b"], over=["n"]) == {"a": 0.5, "b": 0.5}
    assert compute_shares(rows, ["a", "b"]) == {"a": 0.75, "b": 0.25}
    assert (
        rate(rows[rows.seed == 0], "y", ["seed"])["reason"]
        == "an interval needs more than one seed"
    )


def test_holm_ignores_nan_p_values():
    table = adjust_holm(pd.DataFrame({"arm": "a", "p": [0.01, np.nan, 0.04]}), ["arm"])
    assert table.p_holm.tolist() == pytest.approx([0.02, np.nan, 0.04], nan_ok=True)


def test_permutation_test_allows_for_shared_prefixes():
    rng = np.random.default_rng(3)
    prefixes = pd.DataFrame({"prefix": range(390), "y": rng.normal(size=390)})
    prefixes["strategy"] = prefixes.prefix % 13
    rows = pd.concat(
        prefixes.assign(model=m, y=prefixes.y + rng.normal(0, 0.3, 390)) for m in "abcde"
    )
    friedman = FRAMING.compute_concordance(rows.pivot_table("y", "model", "strategy"))
    permutation = compute_permutation_concordance(rows, "y", "prefix", "strategy", 500, 0).loc[""]
    assert friedman["p"] < 1e-4 and permutation["p_permutation"] > 0.05
    assert permutation["w_by_chance"] == pytest.approx(friedman["w"], abs=0.1)


def test_n50_and_fitted_n50_match_manual_calculation():
    assert INDUCTION.find_n50(pd.Series({0: 0.1, 1: 0.9, 2: 0.5, 3: 0.6}))["n50"] == 2
    assert INDUCTION.find_n50(pd.Series({1: 0.9, 2: 0.51}))["n50_note"] == "never"
    assert np.isnan(INDUCTION.find_n50(pd.Series({1: np.nan, 2: 0.1}))["n50"])
    assert find_crossing(np.array([0, 1, 7]), np.array([1, 1, 0])) == pytest.approx(3)
    rows = pd.DataFrame(
        {"n_turns": [1] * 10 + [2] * 10, "seed": [*range(10)] * 2, "condition": "c"}
    )
    actual = fit_n50(rows.assign(y=[1] * 4 + [0] * 16), "y")
    assert np.isnan(actual["n50_fitted"]) and 1 < actual["n50_high"] < 2
    assert actual["n50_fitted_note"].startswith("fit below 1, outside the grid")


def test_kappa_matches_manual_calculation():
    ratings = pd.DataFrame({"a": [*"xxxxxyyyyy", "x"], "b": [*"xxxxyxyyyy", "unscored"]})
    assert compute_kappa(ratings) == pytest.approx(
        {"rated": 10, "agreement": 0.8, "kappa": 0.6, "reason": ""}
    )
    assert compute_kappa(ratings.assign(c=ratings.a))["kappa"] == pytest.approx(11 / 15)


def test_per_sorts_models_by_size_and_step():
    names = ["7", "lm", "lm-135m", "LM-360M", "lm-1.7b", "lm-14b", "step-400", "step-2000"]
    rows = pd.DataFrame({"model": names * 2, "arm": ["main"] * 8 + ["b"] * 8})
    table = per(rows.sample(frac=1, random_state=0), ["arm", "model"], lambda r: {"n": len(r)})
    assert table[["model", "arm"]].equals(rows)


@pytest.mark.parametrize("has_shared_categories", [True, False])
def test_categorical_columns_give_the_same_estimates_as_text(has_shared_categories):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({name: rng.choice(list("abcdefgh"), 200) for name in ("prefix", "pair")})
    rows["value"] = rng.choice([0, 1, np.nan], len(rows))
    is_first, dtypes = rows.pair > "b", {"prefix": "category", "pair": "category"}
    is_first[::2] = False
    groups = [rows[is_first], rows[~is_first]]
    converted = [
        rows.astype(dtypes).loc[group.index] if has_shared_categories else group.astype(dtypes)
        for group in groups
    ]
    arguments = "value", ["pair"], ["prefix", "pair"]
    assert estimate_contrast(*converted, *arguments) == estimate_contrast(*groups, *arguments)
    assert rate(converted[0], "value", ["pair"]) == rate(groups[0], "value", ["pair"])
