"""Means, rates and differences with 95% intervals.

Replies that share a prefix, a pair or a seed are not independent. `clusters` names one or two such
columns, and the interval then holds for new prefixes, pairs or seeds (Cameron, Gelbach and Miller,
2011). Its t quantile is that of the column with fewer clusters.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.special import ndtr, stdtr, stdtrit
from statsmodels.stats.proportion import proportion_confint

from undertow.stats.tables import Row, encode_groups, get_keys


def rate(
    rows: pd.DataFrame,
    value: str,
    clusters: Sequence[str],
    over: Sequence[str] = (),
    null: float | None = None,
) -> Row:
    """Return the mean of a binary column, with a cluster-robust interval.

    The interval is Wilson's at the effective sample size: the number of independent replies that
    would be as precise. So it stays within 0 and 1, and has a width at either end.

    Args:
        rows: Verdicts.
        value: A column of 0, 1 or NaN. The rate is returned under this name.
        clusters: One or two columns whose values identify dependent replies.
        over: Columns whose combinations get equal weight, however many replies each has.
        null: A rate to test against. Adds `p` from the score test, which is below 0.05 exactly
            when the interval excludes `null`.
    """
    estimate, se, df, row_count, reason = _estimate_clustered_mean(rows, value, clusters, over)
    effective_n = np.nan if reason else estimate * (1 - estimate) / max(se, 1 / row_count) ** 2
    if effective_n < 1e-9:  # all values are equal, so the variance cannot be estimated
        effective_n, df = row_count, np.inf
    alpha = 2 * ndtr(-stdtrit(df, 0.975))  # makes Wilson's normal quantile the t quantile
    low, high = proportion_confint(estimate * effective_n, effective_n, alpha, "wilson")
    row = {value: estimate, "ci_low": low, "ci_high": high}
    if null is not None:
        null_se = np.sqrt(null * (1 - null) / effective_n)
        row["p"] = compute_t_test(estimate - null, null_se, df)["p"]
    return row | {"reason": reason}


def estimate_mean(rows: pd.DataFrame, value: str, clusters: Sequence[str]) -> Row:
    """Return the mean of an unbounded column, with a cluster-robust t interval.

    Args:
        rows: Verdicts.
        value: A numeric column. The mean is returned under this name.
        clusters: One or two columns whose values identify dependent replies.
    """
    estimate, se, df, _, reason = _estimate_clustered_mean(rows, value, clusters, ())
    return {value: estimate, **_compute_t_interval(estimate, se, df), "reason": reason}


def estimate_contrast(
    a: pd.DataFrame,
    b: pd.DataFrame,
    value: str,
    within: Sequence[str],
    clusters: Sequence[str],
    step: float = 1.0,
    largest: float = np.inf,
) -> Row:
    """Return the `difference` between two groups' means on matched rows, with a t test.

    Args:
        a: The first group. Each row is compared with the mean of its matches in `b`.
        b: The reference group. The mean of its matched rows is returned as `against`.
        value: The numeric column to compare.
        within: The columns on which rows must match. A row without a match is excluded.
        clusters: One or two columns whose values identify dependent replies.
        step: The change in `value` that one changed verdict causes. The standard error is at least
            its effect on the mean, so that two identical groups do not prove equality.
        largest: The largest possible difference, at which the interval is clipped: 1 for rates.
    """
    keys = {column: get_keys(column, a, b) for column in {*within, *clusters}}
    values = np.concatenate([a[value].to_numpy(float), b[value].to_numpy(float)])
    in_a, is_scored = np.arange(len(values)) < len(a), ~np.isnan(values)
    strata = encode_groups((keys[column] for column in within), len(values))
    a_count, b_count = (np.bincount(strata, side & is_scored)[strata] for side in (in_a, ~in_a))
    is_matched = is_scored & (a_count > 0) & (b_count > 0)
    values, in_a = values[is_matched], in_a[is_matched]
    cluster_codes = {column: pd.factorize(keys[column][is_matched])[0] for column in clusters}

    n, sides = in_a.sum(), (in_a, ~in_a)
    weights = np.where(in_a, 1, a_count[is_matched] / b_count[is_matched]) / max(n, 1)
    a_mean, b_mean = (weights[side] @ values[side] if n else np.nan for side in sides)
    influence = weights * np.where(in_a, values - a_mean, b_mean - values)

    se, df, reason = _compute_standard_error(influence, cluster_codes)
    if not reason:
        # The side with fewer clusters, such as the controls, limits the degrees of freedom.
        sizes = (np.bincount(codes[side]) for side in sides for codes in cluster_codes.values())
        side_df = max(min(int(np.count_nonzero(size)) for size in sizes) - 1, 1)
        se = max(se * np.sqrt((1 + 1 / side_df) / (1 + 1 / df)), step / n)
        df = side_df
    test = compute_t_test(a_mean - b_mean, se, df)
    test["ci_low"], test["ci_high"] = np.clip([test["ci_low"], test["ci_high"]], -largest, largest)
    reason = reason if n else "no scored replies to compare"
    return {"against": b_mean, "difference": a_mean - b_mean, **test, "reason": reason}


def compute_t_test(estimate: float, se: float, df: float) -> Row:
    """Return the interval of `estimate` and its p-value against 0, given its `se` and `df`."""
    p = 2 * stdtr(df, -abs(estimate) / se) if se > 0 else np.nan
    return _compute_t_interval(estimate, se, df) | {"p": p}


def _estimate_clustered_mean(
    rows: pd.DataFrame, value: str, clusters: Sequence[str], over: Sequence[str]
) -> tuple[float, float, float, int, str]:
    """Return the mean, its standard error and degrees of freedom, the row count and a reason."""
    values = rows[value].to_numpy(float)
    is_scored = ~np.isnan(values)
    if not is_scored.any():
        return np.nan, np.nan, np.nan, 0, "no scored replies"
    values = values[is_scored]
    cells = encode_groups((get_keys(column, rows)[is_scored] for column in over), len(values))
    cell_sizes = np.bincount(cells)
    cell_means = np.bincount(cells, values) / cell_sizes
    influence = (values - cell_means[cells]) / (cell_sizes[cells] * len(cell_sizes))
    cluster_codes = {c: pd.factorize(get_keys(c, rows)[is_scored])[0] for c in clusters}
    se, df, reason = _compute_standard_error(influence, cluster_codes)
    return float(cell_means.mean()), se, df, len(values), reason


def _compute_standard_error(
    influence: np.ndarray, cluster_codes: dict[str, np.ndarray]
) -> tuple[float, float, str]:
    """Return the cluster-robust standard error, its degrees of freedom, and a reason if NaN.

    `influence` is each row's contribution to the estimate's error. `cluster_codes` has each row's
    cluster number, from 0, for one or two columns.
    """
    if not len(influence):
        return np.nan, np.nan, "no scored replies"

    def compute_variance(codes: np.ndarray) -> float:
        totals = np.bincount(codes, influence)
        return float(totals @ totals) * len(totals) / (len(totals) - 1)

    for column, codes in cluster_codes.items():
        if codes.max() == 0:
            return np.nan, np.nan, f"an interval needs more than one {column}"
    variances = [compute_variance(codes) for codes in cluster_codes.values()]
    if len(cluster_codes) == 2:
        # In a small sample the two-way estimate can fall below either one-way one, or below zero.
        intersections = encode_groups(cluster_codes.values(), len(influence))
        variances.append(sum(variances) - compute_variance(intersections))
    return np.sqrt(max(variances)), min(codes.max() for codes in cluster_codes.values()), ""


def _compute_t_interval(estimate: float, se: float, df: float) -> Row:
    half_width = stdtrit(df, 0.975) * se
    return {"ci_low": estimate - half_width, "ci_high": estimate + half_width}
