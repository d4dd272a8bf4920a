"""A target as a lazy Spark DataFrame, at a fixed version."""

from __future__ import annotations

import pickle
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING

import pyarrow as pa

from sync_platform.model.positions import RESCUED, Field, Stamp
from sync_platform.model.tables import TableId
from sync_platform.model.times import Calendar
from sync_platform.model.values import arrow_type
from sync_platform.sinks.base import Sink

if TYPE_CHECKING:
    from pyspark.sql import DataFrame
    from pyspark.sql.connect.session import SparkSession


@dataclass(frozen=True, repr=False)
class _ReadFiles:
    """Reads with the sink's own client, for storage that Spark has no jars or credentials for."""

    pickled: bytes

    def __call__(self, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        sink, name, files, fields, schema = pickle.loads(self.pickled)
        for number in [number for batch in batches for number in batch.column(0).to_pylist()]:
            for table in sink.target(name).scan(files[number], fields):
                if RESCUED in schema.names and RESCUED not in table.column_names:
                    table = table.append_column(RESCUED, pa.nulls(table.num_rows, pa.string()))
                yield from table.to_batches()


def scan(spark: SparkSession, sink: Sink, name: TableId, stamp: Stamp, version: int) -> DataFrame:
    from pyspark.sql.pandas.types import from_arrow_schema

    columns = [(field.name, arrow_type(field.type)) for field in stamp.fields]
    arrow_schema = pa.schema(columns + [(RESCUED, pa.string())] * stamp.has_rescued)
    schema = from_arrow_schema(arrow_schema, prefer_timestamp_ntz=True)
    target = sink.target(name)
    if paths := target.parquet_paths(version):
        # Spark takes these characters in a path for a pattern.
        escaped = ["".join(f"\\{c}" if c in "\\*?[]{}" else c for c in path) for path in paths]
        return spark.read.schema(schema).parquet(*(f"file:{path}" for path in escaped))
    files = target.files(version)
    read = _ReadFiles(pickle.dumps((sink, name, files, stamp.fields, arrow_schema)))
    return spark.range(0, len(files), 1, max(1, len(files))).mapInArrow(read, schema)


def in_windows(rows: DataFrame, cursor: Field, calendar: Calendar, start: float, end: float) -> DataFrame:
    from pyspark.sql import functions

    zoned = cursor.type == "timestamp"
    kind = "timestamp" if zoned else "timestamp_ntz"
    value = rows["`" + cursor.name.replace("`", "``") + "`"].try_cast(kind)
    low, high = (
        functions.lit(datetime.fromisoformat(calendar.bound(edge, zoned)).isoformat() + "Z" * zoned).cast(
            kind
        )
        for edge in (start, end)
    )
    return rows.where((value >= low) & (value < high))
