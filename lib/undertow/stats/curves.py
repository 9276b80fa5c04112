"""Locating the fall in a curve of instruction following against N, the number of scripted turns."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
from scipy.optimize import isotonic_regression
from scipy.special import stdtrit

from undertow.stats.tables import Row

Locator = Callable[[np.ndarray, np.ndarray], float]


def compute_mean_curve(rows: pd.DataFrame, value: str) -> pd.Series:
    """Return the mean of a column at each N, with equal weight for each condition.

    Args:
        rows: Verdicts, with `n_turns` and `condition`.
        value: The column to average. The mean is NaN at an N with no scored reply.
    """
    grid, conditions = np.unique(rows["n_turns"]), pd.unique(rows["condition"].to_numpy())
    curves = np.ma.masked_invalid(_compute_curves(rows, value, "condition", conditions, grid))
    return pd.Series(curves.mean(axis=0).filled(np.nan), grid)


def find_crossing(n_turns: np.ndarray, shares: np.ndarray) -> float:
    """Return the N at which the isotonic fit of `shares` against `n_turns` reaches 0.5.

    It is interpolated on log(1 + N), and is minus or plus infinity before or after the grid. The
    fit assumes only that the curve falls: a logistic fit fails on a step and on a plateau.
    """
    fitted = isotonic_regression(shares, increasing=False).x
    if fitted[0] < 0.5 or fitted[-1] > 0.5:
        return -np.inf if fitted[0] < 0.5 else np.inf
    index = int(np.argmax(fitted <= 0.5))
    neighbours = [index, max(index - 1, 0)]
    return float(np.expm1(np.interp(0.5, fitted[neighbours], np.log1p(n_turns[neighbours]))))


def fit_n50(rows: pd.DataFrame, value: str) -> Row:
    """Return the N at which the fitted mean curve reaches 0.5, with its interval.

    The interval spans each N at which a t test over seeds cannot distinguish the curve from 0.5.
    A value outside the grid is NaN, and is explained in `n50_fitted_note`.

    Args:
        rows: Verdicts, with `n_turns`, `condition` and `seed`.
        value: A column of 0, 1 or NaN.
    """
    labels = {"n50_fitted": "fit", "n50_low": "low end", "n50_high": "high end"}
    row: Row = dict.fromkeys(labels, np.nan)
    curve = compute_mean_curve(rows, value).dropna()
    if len(curve) < 2:
        return row | {"n50_fitted_note": "needs two values of N"}
    grid = curve.index.to_numpy(float)
    crossing, low, high = find_crossing(grid, curve.to_numpy()), np.nan, np.nan
    curves = _compute_curves(rows, value, "seed", np.unique(rows.seed), grid)
    curves = curves[~np.isnan(curves).any(axis=1)]
    if len(curves) > 1:
        log_n = np.linspace(np.log1p(grid[0]), np.log1p(grid[-1]), 2000)
        shares = np.array([np.interp(log_n, np.log1p(grid), seed_curve) for seed_curve in curves])
        # At least half the effect of one changed verdict, so that the interval has a width.
        se = np.maximum(shares.std(axis=0, ddof=1) / len(shares) ** 0.5, len(grid) / len(rows) / 2)
        is_plausible = abs(shares.mean(axis=0) - 0.5) <= stdtrit(len(shares) - 1, 0.975) * se
        plausible = np.r_[crossing, np.r_[-np.inf, np.expm1(log_n[1:-1]), np.inf][is_plausible]]
        low, high = plausible.min(), plausible.max()
    notes = []
    for (column, label), n in zip(labels.items(), (crossing, low, high), strict=True):
        if np.isinf(n):
            edge = f"below {grid[0]:.0f}" if n < 0 else f"above {grid[-1]:.0f}"
            notes.append(f"{label} {edge}, outside the grid")
        elif np.isnan(n):
            notes.append(f"no {label} with one seed")
        else:
            row[column] = n
    return row | {"n50_fitted_note": "; ".join(notes)}


def compare_n50(a: pd.DataFrame, b: pd.DataFrame, value: str) -> Row:
    """Return the difference in fitted N50, with a jackknife interval over the shared seeds.

    Args:
        a: The first group's verdicts, with `n_turns` and `seed`.
        b: The reference group's verdicts.
        value: A column of 0, 1 or NaN.
    """
    shift = _estimate_shift(a, b, value, find_crossing, "an N50 lies outside the grid")
    return dict(zip(["n50_change", "n50_low", "n50_high", "n50_note"], shift, strict=True))


def estimate_delay(a: pd.DataFrame, b: pd.DataFrame, value: str, min_fall: float = 0.2) -> Row:
    """Return how many turns later one curve is halfway from its start to its floor than another.

    Unlike a change in N50, it does not depend on the height of the floor.

    Args:
        a: The first group's verdicts, with `n_turns` and `seed`.
        b: The reference group's verdicts.
        value: A column of 0, 1 or NaN.
        min_fall: The smallest fall from start to floor for which a curve has a halfway point.
    """
    locate = partial(_find_halfway_point, min_fall=min_fall)
    shift = _estimate_shift(a, b, value, locate, "a curve hardly falls")
    return dict(zip(["delay", "delay_low", "delay_high", "delay_note"], shift, strict=True))


def _find_halfway_point(n_turns: np.ndarray, shares: np.ndarray, min_fall: float) -> float:
    fitted = isotonic_regression(shares, increasing=False).x
    fall = fitted[0] - fitted[-1]
    if fall < min_fall or fall == 0:
        return np.inf
    return find_crossing(n_turns, (fitted - fitted[-1]) / fall)


def _estimate_shift(
    a: pd.DataFrame, b: pd.DataFrame, value: str, locate: Locator, infinite_note: str
) -> tuple[float, float, float, str]:
    """Return `locate` on the curve of `a` minus on that of `b`, its interval, and a note."""
    seeds = np.intersect1d(a.seed, b.seed)
    a_grid, b_grid = (np.unique(rows.n_turns).astype(float) for rows in (a, b))
    a_curves = _compute_curves(a, value, "seed", seeds, a_grid)
    b_curves = _compute_curves(b, value, "seed", seeds, b_grid)
    is_complete = ~np.isnan(np.hstack([a_curves, b_curves])).any(axis=1)
    if is_complete.sum() < 2:
        return np.nan, np.nan, np.nan, "needs two seeds with every N scored"
    a_points = _run_jackknife(a_grid, a_curves[is_complete], locate)
    b_points = _run_jackknife(b_grid, b_curves[is_complete], locate)
    if np.isinf([a_points[0], b_points[0]]).any():
        return np.nan, np.nan, np.nan, infinite_note
    change = a_points[0] - b_points[0]
    if np.isinf(a_points).any() or np.isinf(b_points).any():
        return change, np.nan, np.nan, f"with one seed left out, {infinite_note}"
    df = is_complete.sum() - 1
    se = max(np.sqrt(df * np.var(a_points[1:] - b_points[1:])), len(a_grid) / len(a))
    half_width = stdtrit(df, 0.975) * se
    return change, change - half_width, change + half_width, ""


def _compute_curves(
    rows: pd.DataFrame, value: str, by: str, levels: np.ndarray, grid: np.ndarray
) -> np.ndarray:
    """Return the mean of `value` for the `levels` of `by` (rows) at each N of `grid`."""
    values = rows[value].to_numpy(float)
    is_scored = ~np.isnan(values)
    in_level = levels[:, None] == rows[by].to_numpy()[is_scored]
    at_n = rows["n_turns"].to_numpy()[is_scored, None] == grid
    sums, sizes = (in_level * values[is_scored]) @ at_n, in_level.astype(float) @ at_n
    return sums / np.where(sizes > 0, sizes, np.nan)


def _run_jackknife(grid: np.ndarray, curves: np.ndarray, locate: Locator) -> np.ndarray:
    """Return `locate` on the mean of all `curves`, and then on the mean without each in turn."""
    samples = [curves, *(np.delete(curves, index, axis=0) for index in range(len(curves)))]
    return np.array([locate(grid, sample.mean(axis=0)) for sample in samples])
