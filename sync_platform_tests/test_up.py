"""`up`, with its real children and a real browser."""

import re
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from datetime import UTC, datetime

import psutil
import requests
from playwright.sync_api import expect

from sync_platform_tests.conftest import needing_programs
from sync_platform_tests.project import SPLIT_FINELY, wait_until
from sync_platform_tests.servers.browser import browser_page
from sync_platform_tests.servers.server import free_port


def ask(url, query):
    with suppress(requests.RequestException):
        return requests.post(f"{url}/graphql", json={"query": query}, timeout=60).json()["data"]


def assets(url):
    answer = ask(url, "{ assetNodes { assetKey { path } } }")
    return answer and [node["assetKey"]["path"][-1] for node in answer["assetNodes"]]


@contextmanager
def up(project):
    url = f"http://127.0.0.1:{(port := free_port())}"
    with subprocess.Popen(
        [sys.executable, "-m", "sync_platform", *project.arguments(["up", "--port", port])]
    ) as process:
        try:
            wait_until(lambda: assets(url) or process.poll() is not None, "the UI", 240)
            yield url, psutil.Process(process.pid)
        finally:
            children = psutil.Process(process.pid).children()
            process.send_signal(signal.SIGTERM)
    assert process.returncode == 0 and not any(child.is_running() for child in children)


def test_a_table_materialized_in_the_browser_turns_its_partition_green(project):
    project.call("demo", "--no-ui")
    job = project.conf / "jobs/demo.yaml"
    job.write_text(job.read_text().replace("schedule:", "# schedule:"))
    today = str(datetime.now(UTC).date())
    with project.instance() as instance:
        instance.wipe_assets([key for key in instance.get_asset_keys() if key.path[-1] == "orders"])
    with up(project) as (url, _), needing_programs(), browser_page() as page:
        page.goto(f"{url}/assets/demo/main/orders?view=partitions&partition={today}")
        green = page.locator('[style*="--color-accent-green"]')
        expect(page.get_by_text("Materialized (0)")).to_be_visible(timeout=120_000)
        expect(green).to_have_count(0)
        page.get_by_text("Materialize…").click()
        dialog = page.get_by_role("dialog")
        dialog.get_by_text("Latest", exact=True).click()
        dialog.get_by_text(re.compile(r"^Launch (1 )?run$")).click()
        expect(page.get_by_text("Materialized (1)")).to_be_visible(timeout=180_000)
        expect(green.first).to_be_visible()
        page.reload()
        location = page.get_by_text(str(project.folder / "demo/lake/main/orders"))
        expect(location.first).to_be_visible(timeout=60_000)


def test_up_resumes_an_interrupted_run_finds_new_tables_and_restarts_its_children(project, sqlite):
    sqlite.orders(rows=4000)
    project.job(sqlite, **SPLIT_FINELY)
    project.engine(catalog={"ttl-seconds": 1})
    project.paused_at("round-saved").kill()
    project.arm("round-saved", "pause")
    with up(project) as (url, process):
        wait_until(lambda: project.reached("round-saved"), "the resumed run", 180)
        sqlite.orders("newcomer")
        wait_until(lambda: "newcomer" in (assets(url) or ()), "the new asset", 180)
        project.release("round-saved")

        def statuses():
            runs = ask(url, "{ runsOrError { ... on Runs { results { jobName status } } } }")["runsOrError"][
                "results"
            ]
            return [run["status"] for run in runs if run["jobName"] == "sync_shop"]

        wait_until(lambda: statuses() == ["SUCCESS", "FAILURE"], "the resumed run to end")
        (web,) = [child for child in process.children() if "dagster_webserver" in child.cmdline()]
        web.kill()
        wait_until(lambda: assets(url), "the web server to come back")
    project.assert_exact("orders")
