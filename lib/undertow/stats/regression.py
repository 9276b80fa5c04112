"""Regression effects for each level of a factor, when a level has only a few clusters."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from undertow.stats.intervals import compute_t_test
from undertow.stats.tables import Row


def compute_effects(
    fit: Any, covariances: Any, terms: list[str], clusters: list[str]
) -> Iterator[Row]:
    """Yield a row for each slope, and for each factor level's deviation from the mean level.

    Args:
        fit: The results of a statsmodels formula model, with treatment coding.
        covariances: Covariance matrices of its parameters. Each effect takes the largest variance.
        terms: The formula's terms to report.
        clusters: The cluster columns. A level's degrees of freedom come from its own clusters.
    """
    rows, names, coefficients = fit.model.data.frame, list(fit.params.index), fit.params.to_numpy()
    for term in terms:
        is_slope = term in fit.params
        levels = {term: rows} if is_slope else dict(list(rows[clusters].groupby(rows[term])))
        for level, level_rows in levels.items():
            weights = {f"{term}[T.{other}]": (other == level) - 1 / len(levels) for other in levels}
            vector = np.array([weights.get(name, name == term) for name in names], float)
            estimate = vector @ coefficients
            df = min(level_rows[column].nunique() for column in clusters) - 1
            variance = max(vector @ covariance @ vector for covariance in covariances)
            se = np.sqrt(variance * (df + 1) / df) if df and variance > 1e-18 else np.nan
            yield {
                "term": term if is_slope else f"{term}: {level}",
                "coefficient": estimate,
                **compute_t_test(estimate, se, df),
                "reason": "" if se > 0 else "too few clusters that differ",
            }
