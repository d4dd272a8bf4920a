"""`up`, with its real children and a real browser."""

import os
import re
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from datetime import UTC, datetime

import psutil
import requests
from playwright.sync_api import expect, sync_playwright

from sync_platform_tests.conftest import needing_programs
from sync_platform_tests.project import SPLIT_FINELY, wait_until
from sync_platform_tests.servers import programs
from sync_platform_tests.servers.server import free_port

QUIET_BROWSER = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
    "--no-first-run",
]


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


@contextmanager
def browser_page():
    with needing_programs():
        chromium = programs.find("chromium", apt=["chromium"])
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=QUIET_BROWSER)
        page = browser.new_page(viewport={"width": 1400, "height": 800})
        page.route(re.compile(r"^https?://(?!127\.0\.0\.1)"), lambda route: route.abort())
        page.set_default_timeout(120_000)
        yield page
        browser.close()


def test_a_table_materialized_in_the_browser_turns_its_partition_green(project):
    project.call("demo", "--no-ui")
    job = project.conf / "jobs/demo.yaml"
    job.write_text(job.read_text().replace("schedule:", "# schedule:"))
    today = str(datetime.now(UTC).date())
    with project.instance() as instance:
        instance.wipe_assets([key for key in instance.get_asset_keys() if key.path[-1] == "orders"])
    with up(project) as (url, _), browser_page() as page:
        page.goto(f"{url}/assets/demo/main/orders?view=partitions&partition={today}")
        row = page.get_by_test_id(f"asset-partition-row-{today}-index-0")
        expect(row.get_by_test_id("asset-partition-status-dot-missing")).to_be_visible(timeout=120_000)
        page.get_by_test_id("materialize-button").click()
        page.get_by_test_id("latest-partition-button").click()
        page.get_by_test_id("launch-button").click()
        expect(row.get_by_test_id("asset-partition-status-dot-materialized")).to_be_visible(timeout=180_000)
        expect(page.get_by_text(str(project.folder / "demo/lake/main/orders")).first).to_be_visible(
            timeout=60_000
        )
        if picture := os.environ.get("SYNC_PLATFORM_SCREENSHOT"):
            page.screenshot(path=picture)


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
