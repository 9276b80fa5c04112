"""Building result tables: grouping, reply counts, outcome shares and Holm's correction."""

import gc
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

Row = dict[str, Any]
NUMBER_PATTERN = re.compile(r"(\d+(?:\.\d+)?)([kmb]\b)?")
SUFFIX_MULTIPLIERS = {None: 1, "k": 1e3, "m": 1e6, "b": 1e9}


def split_groups(rows: pd.DataFrame, by: Sequence[str]) -> dict[tuple, pd.DataFrame]:
    """Return each group of rows under the tuple of its `by` values, in sorted order.

    Args:
        rows: The table to split.
        by: The columns to group by.
    """
    # With dtype object, all text columns share one block, which is much faster to slice.
    # Converting through categories creates each distinct string only once.
    text_columns = rows.select_dtypes("str").columns
    categorized = rows.astype(dict.fromkeys(text_columns, "category"))
    consolidated = categorized.astype(dict.fromkeys(text_columns, object)).copy()
    consolidated.columns = rows.columns.astype(object)  # an Arrow index is slow to look up
    return dict(list(consolidated.groupby(list(by))))


def per(
    rows: pd.DataFrame,
    by: Sequence[str],
    statistic: Callable[[pd.DataFrame], Row | Iterable[Row] | pd.DataFrame],
) -> pd.DataFrame:
    """Apply a statistic to each group of rows, and return the results as one table.

    Args:
        rows: The table to group. If it is empty, the result has only the `by` columns.
        by: The columns to group by. They are the first columns of the result, and its sort order.
            The arm `main` is first, and models are in natural order.
        statistic: Takes a group's rows, and returns a dict, several dicts or a data frame.
    """
    records, groups = [], split_groups(rows, by)
    for key in sorted(groups, key=lambda key: list(map(_get_sort_key, by, key, strict=True))):
        result = statistic(groups[key])
        if isinstance(result, pd.DataFrame):
            result = result.to_dict("records")
        elif isinstance(result, dict):
            result = [result]
        records += [dict(zip(by, key, strict=True)) | record for record in result]
    return pd.DataFrame(records) if records else rows[list(by)].iloc[:0]


def _get_sort_key(column: str, value: Any) -> Any:
    if column == "model":
        return get_natural_sort_key(str(value))
    return (value != "main", value) if column == "arm" else value


def get_natural_sort_key(name: str) -> list[str | float]:
    """Return a key that sorts `name` by its numbers, so that `lm-360m` precedes `lm-1.7b`."""
    parts = NUMBER_PATTERN.split(name.casefold())
    key: list[str | float] = [parts[0]]
    for number, suffix, text in zip(parts[1::3], parts[2::3], parts[3::3], strict=True):
        key += [float(number) * SUFFIX_MULTIPLIERS[suffix], text]
    return [*key, -1, name]


def get_keys(column: str, *groups: pd.DataFrame) -> np.ndarray:
    """Return an array whose items are equal where `column` is, over the rows of all `groups`.

    Columns with the same categories give their integer codes, which are much faster to hash.
    """
    arrays = [rows[column].values for rows in groups]
    if all(
        isinstance(array, pd.Categorical) and array.categories.equals(arrays[0].categories)
        for array in arrays
    ):
        return np.concatenate([array.codes for array in arrays])
    return np.concatenate(arrays)


def encode_groups(columns: Iterable[np.ndarray], row_count: int) -> np.ndarray:
    """Number the distinct combinations of values in `columns` from 0, for each of `row_count`."""
    codes = np.zeros(row_count, dtype=int)
    for index, column in enumerate(columns):
        column_codes, levels = pd.factorize(column, use_na_sentinel=False)
        codes = pd.factorize(codes * len(levels) + column_codes)[0] if index else column_codes
    return codes


def indicator(outcome: pd.Series, name: str) -> pd.Series:
    """Return 1 for one outcome, 0 for any other, and NaN for an unscored reply.

    Args:
        outcome: The `outcome` column of verdicts.
        name: The outcome that counts as 1.
    """
    return (outcome == name).astype(float).mask(outcome == "unscored")


def counts(*groups: pd.DataFrame) -> Row:
    """Return the numbers of scored (`n`), `unscored` and `cut_off` replies.

    Args:
        *groups: Tables of verdicts, which are counted together.
    """
    unscored = sum(int(np.count_nonzero(rows["outcome"].values == "unscored")) for rows in groups)
    cut_off = sum(int(rows["cut_off"].to_numpy().sum()) for rows in groups)
    return {"n": sum(map(len, groups)) - unscored, "unscored": unscored, "cut_off": cut_off}


def count_verdicts(*groups: pd.DataFrame) -> Row:
    """Return `counts` and `counted`, from which `results.save` links a row to its conversations.

    Args:
        *groups: Tables of verdicts, which are counted together.
    """
    return counts(*groups) | {"counted": list_verdicts(*groups)}


def list_verdicts(*groups: pd.DataFrame | pd.Series) -> tuple[bytes, ...]:
    """Return a value for a table's `counted` column. Adding two such values pools them.

    Args:
        *groups: Tables of verdicts, or their `verdict_index` columns.
    """
    columns = (rows if isinstance(rows, pd.Series) else rows["verdict_index"] for rows in groups)
    return tuple(np.sort(column.to_numpy(np.int32)).tobytes() for column in columns)


def compute_shares(rows: pd.DataFrame, outcomes: Sequence[str], over: Sequence[str] = ()) -> Row:
    """Return each outcome's share of the scored replies.

    Args:
        rows: Verdicts.
        outcomes: The outcomes to report.
        over: Columns whose combinations get equal weight, however many replies each has.
    """
    observed = rows["outcome"].values
    is_scored = observed != "unscored"
    if not is_scored.any():
        return dict.fromkeys(outcomes, np.nan)
    cells = encode_groups((get_keys(c, rows)[is_scored] for c in over), is_scored.sum())
    observed, cell_sizes = observed[is_scored], np.bincount(cells)
    return {name: np.mean(np.bincount(cells, observed == name) / cell_sizes) for name in outcomes}


def compute_bounds(rows: pd.DataFrame, outcome: str) -> Row:
    """Return an outcome's rate if no unscored or cut-off reply had it, and if all had it.

    Args:
        rows: Verdicts.
        outcome: The outcome whose rate is bounded by `at_least` and `at_most`.
    """
    if rows.empty:
        return {"at_least": np.nan, "at_most": np.nan}
    observed = rows["outcome"].values
    is_uncertain = (observed == "unscored") | rows["cut_off"].to_numpy(bool)
    is_certain = (observed == outcome) & ~is_uncertain
    return {"at_least": is_certain.mean(), "at_most": (is_certain | is_uncertain).mean()}


def adjust_holm(table: pd.DataFrame, within: Sequence[str]) -> pd.DataFrame:
    """Return the table with a `p_holm` column: `p` after Holm's correction.

    Args:
        table: One test in each row, with its p-value, or NaN, under `p`.
        within: The columns whose values define a family of tests.
    """
    from statsmodels.stats.multitest import multipletests  # slow to import

    if table.empty:
        return table
    # One NaN would turn all of statsmodels' adjusted values into NaN.
    families = table.dropna(subset="p").astype({"p": float}).groupby(list(within))
    gc.freeze()  # multipletests calls gc.collect(), which otherwise takes 0.15 s for each family
    adjusted = families.p.transform(lambda p: multipletests(p, method="holm")[1])
    gc.unfreeze()
    table = table.copy()
    table.insert(list(table).index("p") + 1, "p_holm", adjusted.astype(float))
    return table
