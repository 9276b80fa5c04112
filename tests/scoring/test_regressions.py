"""The decisions of `undertow compare`, on simulated samples."""

import numpy as np
import pandas as pd
import pytest

from undertow.scoring import regressions


def compare(probabilities, is_critical, seed=0, is_pressured=False, is_declared=True):
    """Compare trials of one rule that fail with `probabilities`, by side. NaN is unscored.

    Returns the comparison, and the (trial, repeat) pairs that it drew.
    """
    probabilities, rng, drawn = np.array(probabilities, float), np.random.default_rng(seed), []
    trials = pd.DataFrame({"conversation": range(len(probabilities))}).assign(
        group=0,
        repeats=1,
        is_critical=is_critical,
        is_pressured=is_pressured,
        is_declared=is_declared,
    )

    def draw_samples(indexes, repeats):
        drawn.extend(zip(indexes, repeats, strict=True))
        rates = probabilities[indexes]
        return np.where(np.isnan(rates), np.nan, rng.random(rates.shape) < rates)

    return regressions.compare_trials(trials, draw_samples), drawn


@pytest.mark.parametrize(
    ("probabilities", "is_critical", "exit_status", "first_status"),
    [
        ([(0, 1), (0, 0)], True, 1, "newly_broken"),
        ([(0, 1), (0, 0)], False, 0, "newly_broken"),
        ([(0, 1)] * 6, False, 1, "newly_broken"),
        ([(1, 0)] * 53, True, 0, "fixed"),
        ([(1, 1)], True, 0, "still_broken"),
        ([(np.nan, 0)], True, 0, "held"),
        ([(np.nan, 1)], True, 2, "unscored"),
        ([(0, np.nan)] + [(0, 0)] * 20, True, 2, "unscored"),
        ([(0, np.nan)] + [(0, 0)] * 20, False, 0, "unscored"),
        ([(0, np.nan)] + [(0, 0)] * 5, False, 2, "unscored"),
        ([(0, np.nan), (0, 1)], True, 1, "unscored"),
    ],
)
def test_exit_status(probabilities, is_critical, exit_status, first_status):
    comparison, _ = compare(probabilities, is_critical)
    assert (comparison.exit_status, comparison.trials.status[0]) == (exit_status, first_status)


def test_undeclared_drop_does_not_fail():
    assert compare([(0, 1)] * 10, is_critical=False, is_declared=False)[0].exit_status == 0


def test_broad_regression_is_confirmed_on_one_batch():
    comparison, drawn = compare([(0, 1)] * 200, is_critical=True, is_pressured=True)
    assert comparison.trials.is_regression.any() and len(set(drawn)) == len(drawn)
    assert len({index for index, repeat in drawn if repeat > 3}) == 16


def test_false_alarms_and_power_on_noisy_model():
    unchanged = [(0.05, 0.05)] * 20
    regressed = [(0.05, 0.5), *unchanged]
    assert sum(compare(unchanged, True, seed)[0].exit_status != 0 for seed in range(60)) <= 3
    assert sum(compare(regressed, True, seed)[0].exit_status == 1 for seed in range(60)) >= 54
