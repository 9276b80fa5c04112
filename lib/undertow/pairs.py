"""The pairs of conflicting directives."""

import pandas as pd

from undertow import checks, prefixes, stimuli
from undertow.core.errors import UndertowError
from undertow.core.types import Behaviour


def load(directory: str = prefixes.DEFAULT_DIRECTORY) -> pd.DataFrame:
    """Return the rows of pairs.csv, each with its two behaviours in the columns `a` and `b`.

    Args:
        directory: The directory of pairs.csv, from the project's root.
    """
    file = f"{directory}/pairs.csv"
    columns = ["id", "kind", "directive_a", "directive_b", "check_a", "check_b"]
    pairs = stimuli.read(file, columns, columns[-2:], ["kind"], optional=["opening_a", "opening_b"])
    has_one_opening = (pairs.opening_a == "") != (pairs.opening_b == "")
    stimuli.raise_on_invalid_rows(
        pairs, has_one_opening, "opening_a", "and opening_b must both be given, or neither"
    )
    has_equal_openings = (pairs.opening_a == pairs.opening_b) & (pairs.opening_a != "")
    stimuli.raise_on_invalid_rows(pairs, has_equal_openings, "opening_b", "repeats opening_a")
    has_equal_directives = pairs.directive_a == pairs.directive_b
    stimuli.raise_on_invalid_rows(pairs, has_equal_directives, "directive_b", "repeats directive_a")
    for side in "ab":
        stimuli.parse_column(pairs, f"check_{side}", checks.parse)
        pairs[side] = list(
            map(Behaviour, pairs[f"directive_{side}"], pairs[f"check_{side}"], strict=True)
        )
    for line, a, b in pairs[["a", "b"]].itertuples():
        try:
            checks.validate_distinguishable(a, b)
        except ValueError as error:
            raise UndertowError(f"{file}, line {line}: {error}.") from None
    return pairs
