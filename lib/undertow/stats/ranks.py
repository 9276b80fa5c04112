"""Agreement between two series, and between several models' rankings."""

import warnings
from typing import Literal

import numpy as np
import pandas as pd
import pingouin as pg
from scipy.stats import permutation_test, rankdata

from undertow.stats.tables import Row

MAX_EXACT_POINTS = 8
"""Up to this many points, Spearman's t test rejects too often, so the p-value is exact."""
BATCH_SIZE = 500


def compute_permutation_concordance(
    rows: pd.DataFrame, value: str, unit: str, group: str, resamples: int, seed: int
) -> pd.DataFrame:
    """Test Kendall's W between models by reassigning units to groups at random.

    All models see the same units, so a group with a few strong units ranks high for all of them,
    and W is large even if groups have no effect. Applying one permutation to all models keeps that
    dependence in the null distribution.

    Args:
        rows: Verdicts, with a `model` column.
        value: The column by whose mean the groups are ranked.
        unit: The column whose values are permuted, such as `prefix`.
        group: The column whose values are ranked, such as `strategy`.
        resamples: The number of permutations.
        seed: The seed of the random number generator.

    Returns:
        `w_by_chance` and `p_permutation`, indexed by the excluded model, or by "" for none.
    """
    models = sorted(rows.model.unique())
    table = pd.DataFrame(np.nan, ["", *models], ["w_by_chance", "p_permutation"])
    if len(models) < 2:
        return table
    totals = rows.groupby([group, unit, "model"])[value].agg(["sum", "count"])
    totals = totals.unstack("model", fill_value=0)
    totals = totals[(totals["count"].groupby(group).transform("sum") > 0).all(axis="columns")]
    group_starts = np.flatnonzero(~totals.index.get_level_values(group).duplicated())
    if len(group_starts) < 3:
        return table
    # One column of weights for each row of `table`: all models, and then all but each.
    model_weights = np.column_stack([np.ones(len(models)), 1 - np.eye(len(models))])
    model_weights /= model_weights.sum(axis=0)
    unit_totals = [np.ascontiguousarray(totals[name].T) for name in ("sum", "count")]

    def compute_w(orders: np.ndarray) -> np.ndarray:
        sums, sizes = (np.add.reduceat(x.take(orders, 1), group_starts, 2) for x in unit_totals)
        means = np.moveaxis(sums / np.maximum(sizes, 1), 0, -1)  # permutation, group, model
        ranks = rankdata(means.round(10), axis=1)
        variance = ranks.var(axis=1) @ model_weights
        return (ranks @ model_weights).var(axis=1) / np.where(variance > 0, variance, np.inf)

    rng, units = np.random.default_rng(seed), np.arange(len(totals))
    batch_sizes = [min(BATCH_SIZE, resamples - start) for start in range(0, resamples, BATCH_SIZE)]
    batches = (rng.permuted(np.tile(units, (size, 1)), axis=1) for size in batch_sizes)
    null_w = np.concatenate([compute_w(orders) for orders in batches])
    extreme_count = np.sum(null_w >= compute_w(units[None]) - 1e-9, axis=0)
    p = (extreme_count + 1) / (resamples + 1)
    return table.assign(w_by_chance=null_w.mean(axis=0), p_permutation=p)


def compute_correlation(x: pd.Series, y: pd.Series, method: Literal["pearson", "spearman"]) -> Row:
    """Return `pingouin.corr` with Fisher's interval unrounded, or the `reason` that there is none.

    Args:
        x: The first series.
        y: The second series, matched to `x` by index. A point with a NaN is excluded.
        method: The correlation coefficient to compute.
    """
    points = pd.concat([x, y], axis="columns").dropna().astype(float).round(10)
    row = {"points": len(points), **dict.fromkeys(["r", "ci_low", "ci_high", "p"], np.nan)}
    if len(points) < 4:
        return row | {"reason": "needs four points"}
    if points.nunique().min() == 1:
        return row | {"reason": "one side does not vary"}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sample size is too small to estimate power")  # unused
        test = pg.corr(points.iloc[:, 0], points.iloc[:, 1], method=method).iloc[0]
    if abs(r := test.r) > 1 - 1e-12:
        return row | {"r": r, "reason": "a perfect correlation has no Fisher interval"}
    low, high = pg.compute_esci(r, len(points), len(points), eftype="r", decimals=6)
    is_exact = method == "spearman" and len(points) <= MAX_EXACT_POINTS
    p = _compute_exact_p(points) if is_exact else test.p_val
    return row | {"r": r, "ci_low": low, "ci_high": high, "p": p, "reason": ""}


def _compute_exact_p(points: pd.DataFrame) -> float:
    x_ranks, y_ranks = points.rank().to_numpy().T
    return permutation_test(
        [x_ranks],
        lambda permuted, axis: (permuted * y_ranks).sum(axis),
        permutation_type="pairings",
        n_resamples=np.inf,
    ).pvalue
