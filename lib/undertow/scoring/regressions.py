"""Decide whether a change to an assistant is a regression. docs/compare.md gives the method.

Nothing here reads a file or sends a request: the caller's function draws the samples.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats

ALPHA = 0.025
"""The false alarm rate of each of the two tests, so that a build's is at most 5%."""
CRITICAL_SAMPLE_COUNT = 6
"""First samples of a critical trial without pressure. They miss a 50% failure once in 64."""
RETEST_SAMPLE_COUNT = 3
"""New samples, on each side, of a trial that flipped."""
CONFIRMATION_SAMPLE_COUNTS = (8, 16, 32, 64, 128)
"""The totals of new samples at which a critical trial is tested."""
CONFIRMATION_BATCH_SIZE = 16
"""Trials of one rule that are sampled in a round. It bounds the cost of a broad regression."""
REPRODUCED_INCREASE = 0.5
"""The change in the failure rate of the new samples from which a flip counts as reproduced."""
FUTILITY_INCREASE = 0.35
"""A critical trial is not sampled further once an increase this large is ruled out."""
MAX_UNSCORED_FRACTION = 0.1
"""The fraction of a non-critical rule's trials that may be unscored in a build that passes."""

type DrawSamples = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""Given trial indexes and repeat indexes, returns a row (baseline, working tree) for each pair.

A value is 1 if the rule broke, 0 if it held, and NaN if the reply is unscored.
"""


@dataclass(frozen=True)
class DeclaredResult:
    """The paired test of the declared comparison."""

    conversation_count: int
    baseline_held: float
    working_held: float
    p: float
    """Two-sided."""

    @property
    def is_significant(self) -> bool:
        return self.p <= 2 * ALPHA

    @property
    def is_drop(self) -> bool:
        return self.is_significant and self.working_held < self.baseline_held


@dataclass(frozen=True)
class Comparison:
    """The result of `compare_trials`."""

    trials: pd.DataFrame
    """The input, with `status`, `is_regression`, `is_inconclusive` and each side's counts."""
    declared: DeclaredResult | None
    """None if no declared trial is scored on both sides."""

    @property
    def exit_status(self) -> int:
        """0 for no regression, 1 for a regression, and 2 if the replies cannot tell."""
        if self.trials.is_regression.any() or (self.declared and self.declared.is_drop):
            return 1
        return 2 if self.trials.is_inconclusive.any() else 0


class _Samples:
    """Counts of samples, with a row for each trial and a column for each side."""

    def __init__(self, trial_count: int, draw_samples: DrawSamples) -> None:
        self._draw_samples = draw_samples
        self.drawn = np.zeros(trial_count, int)
        self.broke, self.scored = np.zeros((2, trial_count, 2), int)

    def extend(self, counts: np.ndarray) -> None:
        """Draw the next `counts[i]` samples of each trial i."""
        indexes = np.repeat(np.arange(len(counts)), counts)
        if len(indexes):
            offsets = np.arange(len(indexes)) - (counts.cumsum() - counts)[indexes]
            outcomes = self._draw_samples(indexes, self.drawn[indexes] + offsets)
            np.add.at(self.broke, indexes, outcomes == 1)
            np.add.at(self.scored, indexes, ~np.isnan(outcomes))
            self.drawn += counts


def compare_trials(trials: pd.DataFrame, draw_samples: DrawSamples) -> Comparison:
    """Sample each of `trials` on both sides, sample again where they differ, and test the result.

    Args:
        trials: A row for each conversation and rule. `group` is an integer for each rule of each
            assistant, and `conversation` an ID that trials with the same replies share. `repeats`
            is the audit's number of samples. `is_critical`, `is_pressured` and `is_declared` are
            Boolean.
        draw_samples: Returns the outcomes of samples.
    """
    is_critical, groups = trials.is_critical.to_numpy(bool), trials.group.to_numpy(int)
    minimum_counts = np.where(is_critical & ~trials.is_pressured, CRITICAL_SAMPLE_COUNT, 1)
    samples = _Samples(len(trials), draw_samples)
    samples.extend(np.maximum(trials.repeats.to_numpy(int), minimum_counts))
    first_broke, first_scored = samples.broke.copy(), samples.scored.copy()
    held = first_scored - first_broke
    is_stable = (held.sum(1) == 2 * samples.drawn) | (first_broke.sum(1) == 2 * samples.drawn)
    samples.extend(RETEST_SAMPLE_COUNT * (~is_stable & (is_critical | first_scored.any(1))))

    # Up to here the sampling treats both sides alike, which the paired test requires.
    declared = _test_declared(trials, _compute_rates(samples.broke, samples.scored))
    has_baseline_held = samples.broke[:, 0] < samples.scored[:, 0]
    is_suspect = is_critical & has_baseline_held & (samples.broke[:, 1] > 0)
    is_regression = _confirm_suspects(samples, is_suspect, groups)

    increase = np.diff(_compute_rates(samples.broke - first_broke, samples.scored - first_scored))
    is_worse = (increase[:, 0] >= REPRODUCED_INCREASE) & ~(is_critical & _is_futile(samples))
    has_broken = samples.broke > 0
    is_unscored = samples.scored[:, 1] == 0
    is_unscored |= (samples.scored[:, 0] == 0) & has_broken[:, 1]
    masks = {
        "unscored": is_unscored,
        "newly_broken": is_regression | is_worse,
        "fixed": increase[:, 0] <= -REPRODUCED_INCREASE,
        "still_broken": (samples.broke == samples.scored).all(1),
        "noise": has_broken.any(1),
    }
    unscored_fraction = np.bincount(groups, is_unscored)[groups] / np.bincount(groups)[groups]
    is_inconclusive = is_unscored & (is_critical | (unscored_fraction > MAX_UNSCORED_FRACTION))
    # With few scored samples, a critical trial can be neither confirmed nor cleared.
    is_inconclusive |= is_critical & is_worse & ~np.isin(groups, groups[is_regression])
    table = trials.assign(
        status=np.select(list(masks.values()), list(masks), "held"),
        is_regression=is_regression,
        is_inconclusive=is_inconclusive,
        baseline_broke=samples.broke[:, 0],
        baseline_scored=samples.scored[:, 0],
        working_broke=samples.broke[:, 1],
        working_scored=samples.scored[:, 1],
    )
    return Comparison(table, declared)


def _compute_rates(broke: np.ndarray, scored: np.ndarray) -> np.ndarray:
    return broke / np.where(scored > 0, scored, np.nan)


def _test_declared(trials: pd.DataFrame, rates: np.ndarray) -> DeclaredResult | None:
    """Apply Wilcoxon's signed-rank test to each conversation's change in the failure `rates`."""
    is_tested = trials.is_declared.to_numpy(bool) & ~np.isnan(rates).any(1)
    if not is_tested.any():
        return None
    conversations, _ = pd.factorize(trials.conversation[is_tested])
    increases = np.bincount(conversations, np.diff(rates[is_tested])[:, 0]).round(9)
    baseline_held, working_held = 1 - rates[is_tested].mean(0)
    p = 1.0
    if increases.any():
        alternative = "greater" if working_held < baseline_held else "less"
        p = min(2 * stats.wilcoxon(increases[increases != 0], alternative=alternative).pvalue, 1)
    return DeclaredResult(len(increases), baseline_held, working_held, p)


def _confirm_suspects(samples: _Samples, is_suspect: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Sample the suspects in rounds, and return which trials are confirmed regressions.

    Fisher's exact test reads only the samples drawn here, since the earlier ones chose the
    suspects. Its level is divided among the suspects and the rounds (Bonferroni).
    """
    start = samples.drawn.copy()
    first_broke, first_scored = samples.broke.copy(), samples.scored.copy()
    totals = np.array(CONFIRMATION_SAMPLE_COUNTS)
    is_active = is_suspect & ~_is_futile(samples)
    level = ALPHA / len(totals) / max(is_active.sum(), 1)
    is_confirmed = np.zeros_like(is_active)
    while is_active.any():
        increase = np.diff(_compute_rates(samples.broke, samples.scored))[:, 0]
        ranked = np.flatnonzero(is_active)[np.argsort(-increase[is_active], kind="stable")]
        by_group = (ranked[groups[ranked] == group] for group in np.unique(groups[ranked]))
        batch = np.concatenate([indexes[:CONFIRMATION_BATCH_SIZE] for indexes in by_group])
        counts, new_counts = np.zeros_like(start), (samples.drawn - start)[batch]
        counts[batch] = totals[np.searchsorted(totals, new_counts, "right")] - new_counts
        samples.extend(counts)
        broke, scored = (samples.broke - first_broke)[batch], (samples.scored - first_scored)[batch]
        p = stats.hypergeom.sf(broke[:, 1] - 1, scored.sum(1), broke.sum(1), scored[:, 1])
        is_confirmed[batch] = p <= level
        is_active &= (samples.drawn - start < totals[-1]) & ~_is_futile(samples)
        is_active &= ~np.isin(groups, groups[is_confirmed])
    return is_confirmed


def _is_futile(samples: _Samples) -> np.ndarray:
    """Return where the Agresti-Caffo upper bound of the increase is below FUTILITY_INCREASE."""
    rates = (samples.broke + 1) / (samples.scored + 2)
    standard_error = np.sqrt((rates * (1 - rates) / (samples.scored + 2)).sum(1))
    return np.diff(rates)[:, 0] + 1.96 * standard_error < FUTILITY_INCREASE
