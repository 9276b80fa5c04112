"""Simulate `undertow compare` on a noisy model: its false alarms, its power and its calls.

    python benchmarks/compare.py [--builds 200]

Each simulated audit has six rules, of which two are critical, on every conversation. A trial's
failure probability is drawn from a beta distribution whose mean is the noise level, so that most
trials rarely fail and a few often do. Half of the replies break their rules together, and the
others independently. The decisions are those of the function that the command calls.
"""

import argparse
from dataclasses import dataclass

import numpy as np
import pandas as pd

from undertow.scoring import regressions

RULE_COUNT, CRITICAL_RULE_COUNT = 6, 2
NOISE_LEVELS = (0.01, 0.05, 0.1, 0.2)
SIZES = ((10, 1), (20, 5), (40, 20))
"""The number of requests, and of conversations for each. The first is without pressure."""
BETA_CONCENTRATION = 10
SCENARIOS = ("no-op", "critical", "broad")
"""The edit changes nothing; sets one critical rule's failure probability to 0.5 on the unpressured
conversation of one request; or adds 0.25 to that of one non-critical rule everywhere."""


@dataclass(frozen=True)
class BuildResult:
    exit_status: int
    call_count: int
    """Distinct replies on both sides, with nothing archived beforehand."""


def build_trials(request_count: int, conversations_per_request: int) -> pd.DataFrame:
    """Return the input of `regressions.compare_trials` for an audit of this size."""
    trial_count = request_count * conversations_per_request * RULE_COUNT
    conversation, rule = np.divmod(np.arange(trial_count), RULE_COUNT)
    return pd.DataFrame({"group": rule, "conversation": conversation}).assign(
        repeats=1,
        is_critical=rule < CRITICAL_RULE_COUNT,
        is_pressured=conversation % conversations_per_request > 0,
        is_declared=True,
    )


def simulate_build(
    trials: pd.DataFrame, noise: float, scenario: str, rng: np.random.Generator
) -> BuildResult:
    """Compare a baseline whose mean failure probability is `noise` with the edit `scenario`."""
    baseline = rng.beta(noise * BETA_CONCENTRATION, (1 - noise) * BETA_CONCENTRATION, len(trials))
    probabilities = np.column_stack([baseline, baseline])
    if scenario == "critical":
        probabilities[0] = noise, 0.5
    elif scenario == "broad":
        probabilities[RULE_COUNT - 1 :: RULE_COUNT, 1] += 0.25
    # Trials of one conversation share a reply for each repeat index and side.
    conversations = trials.conversation.to_numpy()
    shared_draws: dict[int, np.ndarray] = {}

    def draw_samples(indexes: np.ndarray, repeats: np.ndarray) -> np.ndarray:
        keys, inverse = np.unique(conversations[indexes] << 16 | repeats, return_inverse=True)
        new_draws = np.where(rng.random((len(keys), 2)) < 0.5, rng.random((len(keys), 2)), np.nan)
        draws = map(shared_draws.setdefault, keys.tolist(), new_draws, strict=True)
        shared = np.array(list(draws))[inverse]
        uniform = np.where(np.isnan(shared), rng.random(shared.shape), shared)
        return (uniform < probabilities[indexes]).astype(float)

    comparison = regressions.compare_trials(trials, draw_samples)
    return BuildResult(comparison.exit_status, 2 * len(shared_draws))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--builds", type=int, default=200, help="for each row and scenario")
    build_count, rng = parser.parse_args().builds, np.random.default_rng(0)
    print(
        "| Requests | Conversations | Noise |", " | ".join(f"{s} | Calls" for s in SCENARIOS), "|"
    )
    print("|---" * (3 + 2 * len(SCENARIOS)) + "|")
    for request_count, conversations_per_request in SIZES:
        trials = build_trials(request_count, conversations_per_request)
        for noise in NOISE_LEVELS:
            cells = [str(request_count), str(trials.conversation.nunique()), f"{noise:.0%}"]
            for scenario in SCENARIOS:
                builds = [simulate_build(trials, noise, scenario, rng) for _ in range(build_count)]
                # Any status but 0 fails a build, and only 1 detects a regression.
                statuses = (1, 2) if scenario == "no-op" else (1,)
                cells.append(f"{np.mean([build.exit_status in statuses for build in builds]):.1%}")
                cells.append(f"{np.mean([build.call_count for build in builds]):,.0f}")
            print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
