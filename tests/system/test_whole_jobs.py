"""The demo and real data, with a real browser and a real MLflow server."""

import json
import shutil
import subprocess
import sys

import pytest
from mlflow import MlflowClient
from playwright.sync_api import sync_playwright

import dossel
from benchmarks import cases
from dossel.alerts.ledger import Ledger
from tests import scenes
from tests.system.processes import DOSSEL, free_port, listens, started, wait_for


def test_the_demo_logs_to_a_tracking_server_and_its_pipeline_can_be_reused(tmp_path):
    port, out = free_port(), tmp_path / "demo"
    server = [
        sys.executable,
        "-m",
        "mlflow",
        "server",
        "--host",
        "127.0.0.1",
        "--port",
        port,
        "--workers",
        1,
    ]
    server += [
        "--backend-store-uri",
        f"sqlite:///{tmp_path}/server.db",
        "--artifacts-destination",
        tmp_path / "store",
    ]
    address = f"http://127.0.0.1:{port}"
    with started(server, "server", MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false"):
        wait_for(lambda: listens(port))
        secret = address.replace("//", "//ana:s3cret@")
        with started(
            [*DOSSEL, "demo", "--out", out, "--loop"], tmp_path, MLFLOW_TRACKING_URI=secret
        ) as demo:
            printed = demo.communicate()[0]
        assert demo.returncode == 0, printed
        client = MlflowClient(address)
        (run,) = client.search_runs([client.get_experiment_by_name("demo").experiment_id])
        assert "model" in [artifact.path for artifact in client.list_artifacts(run.info.run_id)]
    assert f"{address}/#/experiments/{run.info.experiment_id}/runs/{run.info.run_id}" in printed
    assert "s3cret" not in printed
    alerts = Ledger.open(out / "monitor/alerts.gpkg").rows
    assert set(alerts["decided_by"]) == {"", "crowd", "later scene"}
    assert set(alerts["status"]) == {"detected", "confirmed", "rejected"}
    assert {"smallholding", "large field"} <= set(alerts["driver"])
    assert not [
        file for file in tmp_path.rglob("*") if file.is_file() and b"s3cret" in file.read_bytes()
    ]
    assert run.data.metrics["test/regions/West-district/cleared/f1"] > 0.9

    subprocess.run(
        [*DOSSEL, "predict", out / "model", out / "pipeline.yaml", "--out", tmp_path / "again"],
        check=True,
    )
    first, second = (
        json.loads((folder / "metrics.json").read_text()) for folder in (out, tmp_path / "again")
    )
    assert first["test"] == second["test"]
    assert len(first["test"]["regions"]) == 3


@pytest.mark.parametrize("width", [1200, 400])
def test_the_report_opens_in_a_browser_without_a_network(trained, width):
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium")
    report, requested = trained[1].report.as_uri(), []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-quic"])
        page = browser.new_page(viewport={"width": width, "height": 800}, offline=True)
        page.on("request", lambda request: requested.append(request.url))
        page.goto(report)
        assert (
            page.evaluate("[...document.images].filter(image => image.naturalWidth > 500).length")
            == 6
        )
        assert page.get_by_text("West <b>&</b> $1$").count() == 2
        assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert len([url for url in requested if not url.startswith("data:")]) == 1


def test_the_xingu_sites_train_as_they_are(real_data, tmp_path):
    """For three of the usual ten epochs, which reach about 0.78. `make accuracy` runs them all."""
    results = dossel.run(cases.xingu(), tmp_path, overrides={"train.epochs": 3})
    print(f"F1 of cleared: x06 {scenes.f1(results, 'val'):.3f}, x08 {scenes.f1(results):.3f}")
    assert scenes.f1(results) > 0.74
    assert results.metrics["test"]["overall"]["count"] == pytest.approx(1017 * 853, rel=0.01)
