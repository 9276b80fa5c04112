"""Read the rows of a large table in Python, and find the distinct ones to read each once."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

_ROW_BATCH_SIZE = 10_000


def factorize_rows(table: pd.DataFrame) -> tuple[np.ndarray, pd.DataFrame]:
    """Return each row's index among the distinct rows of `table`, and those rows in their order.

    Values of `object` columns are compared by identity, which does not read long shared strings.
    """
    identities = {
        name: np.fromiter(map(id, column.to_numpy()), np.uint64, len(column))
        for name, column in table.items()
        if column.dtype == object
    }
    groups = table.assign(**identities).groupby(list(table), sort=False, dropna=False)
    indexes = groups.ngroup().to_numpy()
    first_rows = np.unique(indexes, return_index=True)[1]
    return indexes, table if len(first_rows) == len(table) else table.iloc[first_rows]


def iter_rows(table: pd.DataFrame, null_value: object = None) -> Iterator[list[Any]]:
    """Yield each row of `table` as a list. Unlike `itertuples`, this converts Arrow in batches."""
    for start in range(0, len(table), _ROW_BATCH_SIZE):
        batch = table.iloc[start : start + _ROW_BATCH_SIZE]
        yield from batch.to_numpy(object, na_value=null_value).tolist()


def iter_values(column: pd.Series) -> Iterator[Any]:
    """Yield each value of `column`, with None for a null."""
    return (value for (value,) in iter_rows(column.to_frame()))
