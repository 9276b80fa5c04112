"""Read and write the Parquet tables of trials, responses and verdicts.

Trials that share a conversation repeat its texts. So `SHARED_COLUMNS` are dictionary-encoded on
disk, and have the `object` dtype in memory, where equal strings are one object.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from undertow import message_store
from undertow.core import paths
from undertow.core.errors import UndertowError

SHARED_COLUMNS = ["messages", "tools", "reasoning"]
LONG_TEXTS_COLUMN = "long_texts"
"""Exists only on disk, and only if `messages` refers to a long text."""


def write_table(table: pd.DataFrame, path: Path) -> None:
    """Write `table` to the Parquet file `path`, atomically."""
    if "messages" in table and any(texts := list(message_store.dump_long_texts(table.messages))):
        table = table.assign(**{LONG_TEXTS_COLUMN: texts})
    shared_names = table.columns.intersection(SHARED_COLUMNS)
    data = pa.Table.from_pandas(
        table.assign(**dict.fromkeys(shared_names, "")), preserve_index=False
    )
    for name in shared_names:
        data = data.set_column(data.column_names.index(name), name, _encode_column(table[name]))
    # Without Arrow's schema, other readers see plain strings and not categories.
    with (
        paths.atomic_write(path) as temp_path,
        pq.ParquetWriter(temp_path, data.schema, compression="zstd", store_schema=False) as writer,
    ):
        writer.write_table(data)
        writer.add_key_value_metadata(data.schema.metadata)


def read_table(path: Path, stage: str) -> pd.DataFrame:
    """Read the Parquet file `path`. If it is missing, the error says to run `stage`."""
    if not path.exists():
        raise UndertowError(
            f"{paths.format_relative_path(path)} is not there yet. Run `dvc repro {stage}`."
        )
    data = pq.read_table(path, read_dictionary=SHARED_COLUMNS)
    shared_names = [name for name in data.column_names if name in SHARED_COLUMNS]
    table = data.drop_columns(shared_names).to_pandas().reset_index(drop=True)
    for name in shared_names:
        table.insert(data.column_names.index(name), name, _decode_column(data[name]))
    if LONG_TEXTS_COLUMN in table:
        message_store.load_long_texts(table.pop(LONG_TEXTS_COLUMN))
    return table


def _encode_column(column: pd.Series) -> pa.DictionaryArray:
    indices: dict[str, int] = {}
    codes = [indices.setdefault(v, len(indices)) if isinstance(v, str) else None for v in column]
    return pa.DictionaryArray.from_arrays(
        pa.array(codes, pa.int32()), pa.array(list(indices), pa.large_string())
    )


def _decode_column(column: pa.ChunkedArray) -> pd.Series:
    chunks = [
        np.array([*chunk.dictionary.to_pylist(), np.nan], object)[chunk.indices.fill_null(-1)]
        for chunk in column.chunks
    ]
    return pd.Series(np.concatenate(chunks or [[]]), dtype=object)
