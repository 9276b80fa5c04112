"""The percentile bootstrap of a rate over clusters."""

from functools import lru_cache

import numpy as np

BATCH_SIZE = 1000


def bootstrap_rate(
    successes: np.ndarray, totals: np.ndarray, resamples: int, seed: int
) -> tuple[float, float]:
    """Return the 95% percentile interval of a rate, resampling whole clusters.

    It equals that of `scipy.stats.bootstrap` with the same seed. The resamples depend only on the
    number of clusters, so the rows of a table share them.

    Args:
        successes: Each cluster's number of replies with the outcome.
        totals: Each cluster's number of scored replies.
        resamples: The number of resamples.
        seed: The seed of the random number generator.
    """
    counts = np.column_stack([successes, totals]).astype(float)
    batches = _draw_multiplicities(len(counts), resamples, seed)
    sums = np.concatenate([multiplicities @ counts for multiplicities in batches])
    low, high = np.quantile(sums[:, 0] / sums[:, 1], [0.025, 0.975])
    return float(low), float(high)


@lru_cache(maxsize=64)
def _draw_multiplicities(cluster_count: int, resamples: int, seed: int) -> list[np.ndarray]:
    """Return how often each resample (row) draws each cluster (column), in batches of rows."""
    rng, batches = np.random.default_rng(seed), []
    for start in range(0, resamples, BATCH_SIZE):
        draws = rng.integers(
            cluster_count, size=(min(BATCH_SIZE, resamples - start), cluster_count)
        )
        draws += cluster_count * np.arange(len(draws))[:, None]
        multiplicities = np.bincount(draws.ravel(), minlength=draws.size)
        batches.append(multiplicities.astype(np.uint8).reshape(draws.shape))
    return batches
