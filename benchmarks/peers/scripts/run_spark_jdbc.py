"""Copies the tables of a job file to Parquet with Spark's JDBC reader, and prints how long that took."""

import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from pyspark.sql import SparkSession


def main() -> None:
    job = json.loads(Path(sys.argv[1]).read_text())
    slots = 2 * job["cores"]
    spark = (
        SparkSession.Builder()
        .master(f"local[{slots}]")
        .config("spark.driver.memory", "4g")
        .config("spark.driver.extraClassPath", job["driver"])
        .config("spark.driver.host", "127.0.0.1")
        .config("spark.driver.bindAddress", "127.0.0.1")
        .config("spark.ui.enabled", "false")
        .config("spark.sql.parquet.outputTimestampType", "TIMESTAMP_MICROS")
        .config("spark.hadoop.mapreduce.fileoutputcommitter.algorithm.version", "2")
        .config("spark.hadoop.mapreduce.fileoutputcommitter.marksuccessfuljobs", "false")
        .getOrCreate()
    )
    options = {"url": job["url"], "user": job["user"], "password": job["password"], "fetchsize": 10_000}
    if len(job["tables"]) == 1:
        options.update(partitionColumn="id", lowerBound=1, upperBound=job["rows"], numPartitions=job["cores"])

    def copy(table: str) -> None:
        rows = spark.read.format("jdbc").options(dbtable=f"{job['schema']}.{table}", **options).load()
        rows.write.parquet(f"{job['target']}/{table}")

    started = time.perf_counter()
    with ThreadPoolExecutor(slots) as pool:
        list(pool.map(copy, job["tables"]))
    print(json.dumps({"data_seconds": time.perf_counter() - started}))
    spark.stop()


if __name__ == "__main__":
    main()
