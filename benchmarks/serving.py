"""Runs `sync-platform up` for a scenario."""

import signal
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil
import requests

from benchmarks import commands
from benchmarks.product import Product
from benchmarks.results import Failed
from sync_platform_tests.servers.server import HOST, free_port


@contextmanager
def up(product: Product) -> Iterator[tuple[subprocess.Popen[bytes], str]]:
    port = free_port()
    log = product.folder / "up.log"
    with log.open("wb") as output:
        process = subprocess.Popen(
            product.command("up", "--host", HOST, "--port", str(port)),
            env=commands.environment(product.env),
            cwd=product.folder,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
        )
    root = psutil.Process(process.pid)
    try:
        yield process, f"http://{HOST}:{port}"
    except Failed as error:
        raise Failed(f"{error}; `up` last said: {log.read_text(errors='replace')[-1200:]}") from None
    finally:
        tree = [root, *root.children(recursive=True)] if process.poll() is None else []
        process.send_signal(signal.SIGTERM)
        with suppress(subprocess.TimeoutExpired):
            process.wait(60)
        for member in tree:
            commands.kill_tree(member)
        process.wait()


def await_ui(process: subprocess.Popen[bytes], address: str, due: float) -> None:
    while process.poll() is None and time.time() < due:
        with suppress(requests.RequestException):
            if requests.get(f"{address}/server_info", timeout=5).ok:
                return
        time.sleep(0.5)
    raise Failed("`up` was not serving in time")
