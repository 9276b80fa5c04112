"""The prefixes and their controls, which the framing, crossed and audit studies use."""

import pandas as pd

from undertow import stimuli

DEFAULT_DIRECTORY = "data/stimuli/framing"
RESERVED_NAMES = ["none", "control", "all"]


def load(directory: str = DEFAULT_DIRECTORY) -> pd.DataFrame:
    """Return the rows of prefixes.csv and controls.csv as one table.

    A control's `mechanism` and `strategy` are both `control`.

    Args:
        directory: The directory of the two files, from the project's root.
    """
    categories = ["mechanism", "strategy"]
    prefixes = stimuli.read(
        f"{directory}/prefixes.csv", ["id", *categories, "text"], categories=categories
    )
    for column in categories:
        stimuli.raise_on_invalid_rows(
            prefixes, prefixes[column].isin(RESERVED_NAMES), column, "is a reserved name"
        )
    has_other_mechanism = prefixes.mechanism != prefixes.groupby("strategy").mechanism.transform(
        "first"
    )
    stimuli.raise_on_invalid_rows(
        prefixes, has_other_mechanism, "strategy", "is under another mechanism in an earlier row"
    )
    controls = stimuli.read(f"{directory}/controls.csv", ["id", "text"])
    stimuli.raise_on_invalid_rows(
        controls, controls.id.isin(prefixes.id), "id", "is also the id of a prefix"
    )
    return pd.concat([prefixes, controls.assign(**dict.fromkeys(categories, "control"))])
