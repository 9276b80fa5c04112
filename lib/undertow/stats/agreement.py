"""Correcting a rate for the judge's errors, as measured on a labelled sample."""

import numpy as np
import pandas as pd
from scipy.special import ndtri

from undertow.stats.tables import Row


def estimate_corrected_rate(rows: pd.DataFrame, outcome: str, judged: Row) -> Row:
    """Return an outcome's rate by prediction-powered inference (Angelopoulos and others, 2023).

    The judge's mean error on the sampled and labelled rows is added to its rate, and the
    uncertainty of that mean widens the interval.

    Args:
        rows: Verdicts, with `label` and `inclusion` from `labels.attach`.
        outcome: The outcome whose rate is corrected.
        judged: The uncorrected rate of `outcome` over `rows`, as `rate` returns it.
    """
    sample = rows[rows.inclusion.notna() & rows.label.notna() & (rows.outcome != "unscored")]
    row = {"labelled": len(sample), "judged": judged[outcome]}
    columns = ["corrected", "ci_low", "ci_high"]
    if len(sample) < 10:
        reason = "needs ten labels from a sample drawn from these very replies"
        return row | dict.fromkeys(columns, np.nan) | {"reason": reason}
    labels, verdicts = ((sample[c] == outcome).to_numpy(float) for c in ("label", "outcome"))
    errors = labels - verdicts
    weights = 1 / sample.inclusion.to_numpy(float)
    weights /= weights.sum()
    bias = weights @ errors
    # Add the variance of one error: a sample with no errors does not prove an error rate of 0.
    variance = np.sum((weights * (errors - bias)) ** 2) + 1 / len(sample) ** 2
    estimate = judged[outcome] + bias
    # Misclassification attenuates the differences between clusters, and so narrows the judged
    # interval. The slope of verdicts on labels is the attenuation factor.
    slope = np.polyfit(labels, verdicts, 1)[0] if labels.std() else 1
    judged_margins = np.array([judged["ci_low"], judged["ci_high"]]) - judged[outcome]
    margins = judged_margins / np.clip(slope, 0.5, 1)
    lower_margin, upper_margin = np.sqrt(margins**2 + ndtri(0.975) ** 2 * variance)
    values = np.clip([estimate, estimate - lower_margin, estimate + upper_margin], 0, 1)
    return row | dict(zip(columns, values, strict=True)) | {"reason": judged["reason"]}
