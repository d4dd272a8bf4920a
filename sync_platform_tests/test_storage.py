"""One suite that every file store passes, and then checkpoints and targets on the remote ones."""

import pickle
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import dagster as dg
import pytest
from deltalake import DeltaTable

from sync_platform import build_definitions
from sync_platform.model.errors import SyncError
from sync_platform.storage.base import with_backoff
from sync_platform.storage.stores import open_store
from sync_platform_tests.databases import START
from sync_platform_tests.project import INCREMENTAL, SPLIT_FINELY, bag


@pytest.fixture
def bucket(minio):
    minio.create_bucket(name := f"b{uuid.uuid4().hex}")
    options = {
        "endpoint": minio.endpoint,
        "access-key-id": minio.access_key,
        "secret-access-key": minio.secret_key,
    }
    return f"s3://{name}", options


@pytest.fixture(params=["local", "s3", "hdfs"])
def store(request, tmp_path):
    if request.param == "s3":
        url, options = request.getfixturevalue("bucket")
        return open_store(f"{url}/a prefix", options, tmp_path)
    if request.param == "hdfs":
        hdfs = request.getfixturevalue("hdfs")
        return open_store(
            f"webhdfs://127.0.0.1:{hdfs.http_port}/{uuid.uuid4()}", {"user": hdfs.user}, tmp_path
        )
    return open_store("store", {}, tmp_path)


def test_files_are_written_replaced_listed_and_deleted(store):
    odd = "a/税 +=&'~2F.x"
    assert (store.names("a"), store.walk("a"), store.exists(odd)) == ([], [], False)
    for path, data in ((odd, b"old"), (odd, b"newer"), ("a/b/empty", b""), ("ab/other", b"x")):
        store.write(path, data)
    assert pickle.loads(pickle.dumps(store)).read(odd) == b"newer"
    assert store.names("a") == ["b", odd[2:]]
    assert [(entry.path, entry.size) for entry in store.walk("a")] == [("a/b/empty", 0), (odd, 5)]
    store.delete(odd)
    store.delete(odd)
    with pytest.raises(FileNotFoundError):
        store.read(odd)
    store.delete_tree("a")
    assert [entry.path for entry in store.walk("")] == ["ab/other"]


def test_one_of_many_racing_creators_wins(store):
    with ThreadPoolExecutor(8) as pool:
        won = list(pool.map(lambda n: store.create("log/1", bytes([n]) * 1000), range(8)))
    assert won.count(True) == 1
    assert store.read("log/1") == bytes([won.index(True)]) * 1000
    assert store.names("log") == ["1"]


def test_a_copy_outlives_its_original_and_a_failed_file_leaves_nothing(store):
    with store.producing("data/big") as local:
        Path(local).write_bytes(b"rows")
    store.copy("data/big", "kept/big")
    store.delete("data/big")
    assert store.read("kept/big") == b"rows"
    with pytest.raises(ZeroDivisionError), store.producing("data/half") as local:
        Path(local).write_bytes(b"half")
        raise ZeroDivisionError
    assert not store.exists("data/half")


@pytest.mark.parametrize(("retryable", "tries"), [(True, 3), (False, 1)])
def test_only_passing_faults_are_retried(retryable, tries):
    calls = []

    @with_backoff
    def flaky():
        calls.append(1)
        raise SyncError("no", retryable=retryable and len(calls) < 3)

    with pytest.raises(SyncError):
        flaky()
    assert len(calls) == tries


def test_s3_errors_name_their_cause(bucket, tmp_path):
    url, options = bucket
    with pytest.raises(SyncError, match="Check the keys") as refused:
        open_store(url, options | {"secret-access-key": "wrong-key"}, tmp_path).write("a", b"")
    assert not refused.value.retryable
    with pytest.raises(SyncError, match="does not exist"):
        open_store("s3://no-such-bucket", options, tmp_path).write("a", b"")


@pytest.mark.parametrize("kind", ["s3", "hdfs"])
def test_a_copy_resumes_from_checkpoints_named_by_seatunnels_keys(project, sqlite, request, kind):
    if kind == "s3":
        url, options = request.getfixturevalue("bucket")
        keys = {
            "storage.type": "s3",
            "s3.bucket": url.replace("s3:", "s3a:"),
            "fs.s3a.endpoint": options["endpoint"],
        }
        keys |= {
            "fs.s3a.access.key": options["access-key-id"],
            "fs.s3a.secret.key": options["secret-access-key"],
        }
    else:
        hdfs = request.getfixturevalue("hdfs")
        keys = {"fs.defaultFS": f"hdfs://127.0.0.1:{hdfs.rpc_port}", "user": hdfs.user}
        keys["dfs.namenode.http-address"] = f"127.0.0.1:{hdfs.http_port}"
    project.engine(
        checkpoint={"storage": {"type": "hdfs", "plugin-config": {"namespace": "/sync/state", **keys}}}
    )
    sqlite.orders(rows=4000)
    project.job(sqlite, **SPLIT_FINELY)
    project.paused_at("round-saved").kill()
    assert project.run().tables["orders"]["rows_read"] < 4000
    project.assert_exact("orders")
    assert not (project.home / "checkpoints").exists()


def test_a_delta_target_on_s3_syncs_verifies_restores_and_feeds_assets(project, sqlite, bucket):
    url, options = bucket
    sqlite.orders()
    project.job(sqlite, {"orders": INCREMENTAL}, sink={"path": f"{url}/lake", "storage-options": options})
    project.engine(cleanup={"orphan-grace-minutes": 0})

    def rows():
        delta_options = open_store(url, options, Path()).delta_options()
        table = DeltaTable(f"{url}/lake/main/orders", storage_options=delta_options)
        return bag(record.values() for record in table.to_pyarrow_table().to_pylist())

    project.run()
    project.call("savepoint", "create", "shop", "first")
    first = bag(sqlite.rows("orders"))
    sqlite.execute("UPDATE orders SET note = 'edited', at = ? WHERE id = 1", START)
    project.run()
    assert any("no recent version" in item["reason"] for item in project.call("cleanup").json["items"])
    assert rows() == bag(sqlite.rows("orders"))
    project.verify()
    project.call("savepoint", "restore", "shop", "first")
    assert rows() == first

    @dg.asset(ins={"orders": dg.AssetIn(["shop", "main", "orders"])})
    def total(orders):
        assert bag(orders.collect()) == first

    own = build_definitions(project.conf)
    assert dg.materialize([*own.assets, total], resources=own.resources, selection=[total]).success
