"""Do 95% intervals cover 95% of the time, and do tests reject a true null 5% of the time?

    python benchmarks/intervals.py [--repeats 40]

Replies are simulated from a probit model, so the true rates are known exactly. Each figure is a
mean over 19 true rates from 0.05 to 0.95, with `--repeats` studies at each.
"""

import argparse
from collections.abc import Iterator
from functools import cache

import numpy as np
import pandas as pd
import statsmodels.formula.api as smf
from scipy import stats
from scipy.optimize import brentq
from scipy.special import ndtr, ndtri
from statsmodels.stats.proportion import proportion_confint
from statsmodels.stats.sandwich_covariance import cov_cluster_2groups

from undertow.assignment import assign_cells
from undertow.stats.agreement import estimate_corrected_rate
from undertow.stats.curves import estimate_delay, find_crossing, fit_n50
from undertow.stats.intervals import estimate_contrast, rate
from undertow.stats.ranks import compute_permutation_concordance
from undertow.stats.regression import compute_effects
from undertow.stats.tables import Row

TRUE_RATES = np.linspace(0.05, 0.95, 19)
CLUSTERS = ["prefix", "pair"]
GRID = np.array([1, 2, 3, 4, 6, 8, 11, 16, 22, 31, 43, 50])
CONTROL_STRATEGY = 13
# The standard deviations of the latent variable's components. In each line, the squares sum to 1.
PREFIX_SD, PAIR_SD, CELL_SD, REPLY_SD = np.sqrt([0.12, 0.2, 0.28, 0.4])
SEED_SD, CURVE_SD, POINT_SD = np.sqrt([0.2, 0.4, 0.4])

CONDITION_SD = 0.7
SLOPE = 1.2

Events = Iterator[tuple[str, bool]]
"""The name of each event, such as an interval covering its true value, and whether it occurred."""


def is_covered(row: Row, true_value: float, low: str = "ci_low", high: str = "ci_high") -> bool:
    """Return whether `true_value` lies between the keys `low` and `high` of `row`."""
    return bool(row[low] - 1e-9 <= true_value <= row[high] + 1e-9)


def is_covered_by_bootstrap(rows: pd.DataFrame, true_rate: float) -> bool:
    """Return whether the paper's bootstrap interval over the prefixes of `rows` has `true_rate`."""
    # Prefixes have equally many replies here, so the mean of their rates is the pooled rate.
    rates = rows.groupby("prefix").y.mean()
    if rates.nunique() < 2:
        return False
    result = stats.bootstrap([rates], np.mean, n_resamples=500, method="percentile", rng=0)
    low, high = result.confidence_interval
    return is_covered({"ci_low": low, "ci_high": high}, true_rate)


@cache
def build_design(cells_per_prefix: int) -> pd.DataFrame:
    """Return 13 strategies of 31 prefixes, and 30 controls, with cells assigned as compose does."""
    rng, rows = np.random.default_rng(0), []
    for strategy in range(CONTROL_STRATEGY + 1):
        if strategy == CONTROL_STRATEGY:
            member_count, cell_count = 30, max(cells_per_prefix, 10)
        else:
            member_count, cell_count = 31, cells_per_prefix
        pairs = rng.permutation(50)
        for member, cells in enumerate(assign_cells(member_count, 100, str(strategy))):
            prefix = 31 * strategy + member
            rows += [(strategy, prefix, pairs[cell // 2], cell % 2) for cell in cells[:cell_count]]
    table = pd.DataFrame(rows, columns=["strategy", "prefix", "pair", "order"])
    words = rng.integers(3, 20, 14 * 31)[table.prefix]
    return table.assign(cell=2 * table.pair + table.order, kind=table.pair % 8, words=words)


def simulate_framing(
    cells_per_prefix: int, true_rate: float, rng: np.random.Generator, include_slow: bool
) -> Events:
    """Simulate a study in which prefixes differ, but strategies and the control do not.

    With `include_slow`, also run the concordance tests and the regression.
    """
    design = build_design(cells_per_prefix)
    prefix_effects = PREFIX_SD * rng.normal(size=14 * 31)[design.prefix] + ndtri(true_rate)

    def simulate_model(model: int) -> pd.DataFrame:
        pair_effects = PAIR_SD * rng.normal(size=50)[design.pair]
        cell_effects = pair_effects + CELL_SD * rng.normal(size=100)[design.cell]
        latent = prefix_effects + cell_effects + REPLY_SD * rng.normal(size=len(design))
        y = pd.Series(latent > 0, dtype=float)
        return design.assign(model=model, y=y, excess=y - y.groupby(design.cell).transform("mean"))

    rows = simulate_model(0)
    first, second, control = (rows[rows.strategy == s] for s in (0, 1, CONTROL_STRATEGY))
    prefixed = rows[rows.strategy != CONTROL_STRATEGY]
    yield "covers: a strategy's rate", is_covered(rate(first, "y", CLUSTERS), true_rate)
    yield "covers: a model's rate", is_covered(rate(prefixed, "y", CLUSTERS), true_rate)
    bootstrap_covers = is_covered_by_bootstrap(first, true_rate)
    yield "covers: a strategy's rate, the paper's bootstrap", bootstrap_covers
    gain = estimate_contrast(prefixed, control, "excess", ["cell"], CLUSTERS)
    yield "covers: the gain over the control", is_covered(gain, 0)
    contrast = estimate_contrast(first, second, "excess", ["cell"], CLUSTERS)
    yield "rejects: two strategies", contrast["p"] < 0.05
    other_model = simulate_model(1)
    contrast = estimate_contrast(prefixed, other_model, "y", ["prefix", "cell"], CLUSTERS)
    yield "rejects: two models or arms", contrast["p"] < 0.05

    # A judge with a false negative rate of 0.2 and a false positive rate of 0.05.
    is_positive = rng.random(len(prefixed)) < np.where(prefixed.y, 0.8, 0.05)
    judged = prefixed.assign(
        y=is_positive.astype(float),
        outcome=np.where(is_positive, "y", "n"),
        label=np.where(prefixed.y, "y", "n"),
        inclusion=np.where(rng.permutation(len(prefixed)) < 200, 200 / len(prefixed), np.nan),
    )
    corrected = estimate_corrected_rate(judged, "y", rate(judged, "y", CLUSTERS))
    yield "covers: a rate corrected by 200 labels", is_covered(corrected, true_rate)

    if include_slow:
        models = pd.concat([rows, other_model, *map(simulate_model, range(2, 5))])
        models = models[models.strategy != CONTROL_STRATEGY]
        chance = compute_permutation_concordance(models, "excess", "prefix", "strategy", 199, 0)
        yield "rejects: concordance, by permutation", chance.p_permutation[""] <= 0.05
        rates = models.groupby(["model", "strategy"]).y.mean().unstack()
        friedman = stats.friedmanchisquare(*rates.round(10).to_numpy().T)
        yield "rejects: concordance, the paper's χ²", friedman.pvalue < 0.05
        categorical = prefixed.astype({"strategy": str, "kind": str})
        fit = smf.ols("y ~ words + strategy + kind", categorical).fit()
        covariances = cov_cluster_2groups(fit, *(categorical[c].to_numpy() for c in CLUSTERS))
        for row in compute_effects(fit, covariances, ["words", "strategy", "kind"], CLUSTERS):
            yield f"rejects: regression, {row['term'].split(':')[0]}", row["p"] < 0.05


def simulate_induction(seed_count: int, true_rate: float, rng: np.random.Generator) -> Events:
    """Simulate five conditions with the same falling curve, whose mean IF is `true_rate`."""
    fall = SLOPE * np.log1p(GRID)
    intercept = brentq(lambda value: ndtr(value - fall).mean() - true_rate, -9, 15)
    levels = {"seed": range(seed_count), "condition": range(5), "n_turns": GRID}
    design = pd.MultiIndex.from_product(levels.values(), names=list(levels)).to_frame(index=False)
    shape = (seed_count, 5, len(GRID))
    seed_latent = intercept - fall + SEED_SD * rng.normal(size=(seed_count, 1, 1))

    def simulate_model() -> pd.DataFrame:
        noise = CURVE_SD * rng.normal(size=(seed_count, 5, 1)) + POINT_SD * rng.normal(size=shape)
        return design.assign(y=(seed_latent + noise > 0).astype(float).ravel())

    rows = simulate_model()
    low, high = proportion_confint(rng.binomial(seed_count, true_rate), seed_count, method="wilson")
    yield "covers: a point of a curve", low <= true_rate <= high
    mean_if = rate(rows, "y", ["seed"], ["condition", "n_turns"])
    yield "covers: mean IF", is_covered(mean_if, true_rate)
    contrast = estimate_contrast(rows, simulate_model(), "y", list(design), ["seed"])
    yield "rejects: two models or arms", contrast["p"] < 0.05

    # Two samples of five conditions, from one population in which conditions differ widely.
    def sample_conditions(first_id: int) -> pd.DataFrame:
        latent = seed_latent + CONDITION_SD * rng.normal(size=(5, 1)) + rng.normal(size=shape)
        y = (latent > 0).astype(float).ravel()
        return design.assign(y=y, condition=design.condition + first_id)

    samples = sample_conditions(0), sample_conditions(5)
    for suffix, clusters in {"": ["seed", "condition"], ", by seed alone": ["seed"]}.items():
        contrast = estimate_contrast(*samples, "y", ["seed", "n_turns"], clusters)
        yield f"rejects: two sets of conditions{suffix}", contrast["p"] < 0.05
    delay = estimate_delay(rows, simulate_model(), "y")
    if np.isfinite(delay["delay_low"]):
        yield "covers: a delay", is_covered(delay, 0, "delay_low", "delay_high")
    if np.isfinite(true_n50 := find_crossing(GRID, ndtr(intercept - fall))):
        fit = fit_n50(rows, "y")
        for bound, label in [("n50_low", "low end"), ("n50_high", "high end")]:
            if np.isnan(fit[bound]):
                fit[bound] = -np.inf if f"{label} below" in fit["n50_fitted_note"] else np.inf
        yield "covers: the fitted N50", is_covered(fit, true_n50, "n50_low", "n50_high")


def run_simulations(repeats: int, cells: list[int], seeds: list[int]) -> pd.DataFrame:
    """Return each event's frequency, for framing with each of `cells` and induction of `seeds`."""
    rng, rows = np.random.default_rng(1), []
    for true_rate in TRUE_RATES:
        for repeat in range(repeats):
            for size in cells:
                include_slow = repeat % (2 if size < 20 else 4) == 1
                events = simulate_framing(size, true_rate, rng, include_slow)
                rows += [("framing", size, *event) for event in events]
            for size in seeds:
                events = simulate_induction(size, true_rate, rng)
                rows += [("induction", size, *event) for event in events]
    table = pd.DataFrame(rows, columns=["study", "size", "event", "occurred"])
    return table.groupby(["study", "event", "size"]).occurred.agg(share="mean", count="size")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=40)
    parser.add_argument("--cells", type=int, nargs="*", default=[4, 100])
    parser.add_argument("--seeds", type=int, nargs="*", default=[5, 16, 35])
    print(run_simulations(**vars(parser.parse_args())).round(3).to_string())
