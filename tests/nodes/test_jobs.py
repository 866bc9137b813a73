"""Real jobs on nodes that share no disk."""

import os
import shutil
import subprocess

import pandas as pd
import pytest
from mlflow import MlflowClient
from playwright.sync_api import expect, sync_playwright

import dossel
from cluster.local import WORK
from tests import chips, growing, scenes
from tests.nodes.jobs import RAY, bucket, download, output, processes, read_json, start, submit
from tests.system.processes import wait_for


def test_the_cluster_wants_its_token_and_nodes_see_only_their_own_folder(cluster):
    command = [RAY, "job", "submit", "--", "true"]
    stranger = subprocess.run(
        command, env=os.environ | {"RAY_AUTH_TOKEN": "other"}, capture_output=True
    )
    assert stranger.returncode != 0
    assert b"authentication" in (stranger.stdout + stranger.stderr).lower()

    (cluster.folder / "node1/private").touch()
    for node in cluster.nodes:
        (raylet,) = processes(cluster, [node], "raylet/raylet")
        root = f"/proc/{raylet.pid}/root"
        assert os.path.exists(f"{root}{WORK}/private") == (node == "node1")
        assert not os.listdir(f"{root}{cluster.folder}")


@pytest.mark.parametrize(
    ("before", "out", "message"),
    [
        ("", WORK / "out", "which the node 10.213.7."),
        ("", "results", "the job's own folder, which Ray deletes"),
        ("MLFLOW_TRACKING_URI=sqlite:///runs.db", bucket("refused"), "Set it to a tracking server"),
    ],
)
def test_a_set_up_that_cannot_work_is_refused(cluster, tmp_path, before, out, message):
    scenes.write_pipeline(tmp_path, [{"name": "a", "images": "absent.tif"}])
    entry = [*before.split(), "dossel", "run", "pipeline.yaml", "--out", str(out)]
    command = [RAY, "job", "submit", "--working-dir", tmp_path, "--", "env", *entry]
    printed = subprocess.run(command, capture_output=True, text=True).stdout
    assert message in printed
    assert "Traceback" not in printed


def test_segmentation_trains_on_both_nodes_and_two_rounds_challenge_it(cluster, tmp_path):
    out, project = bucket("growing"), tmp_path / "project"
    pipeline = growing.write_round(project, 1)
    job = start(project, "run", "pipeline.yaml", "--out", out)
    wait_for(
        lambda: all(processes(cluster, [node], "ray::RayTrainWorker") for node in cluster.nodes),
        200,
    )
    assert "Training on 2 CPU workers" in output(job)
    first = read_json(out, "metrics.json")["test"]
    assert first["regions"]["North"]["macro_f1"] > 0.95
    here = dossel.predict("models:/test@champion", pipeline, tmp_path / "here", progress=False)
    assert here.metrics["test"] == first
    assert here.maps["north"].read_bytes() == out.read("maps/north.tif")

    growing.write_round(project, 2)
    overlapping = [start(project, "retrain", "pipeline.yaml", "--out", out) for _ in range(2)]
    acted, idle = sorted(map(output, overlapping), key=lambda text: "Nothing was done" in text)
    assert "Version 2 is promoted" in acted
    assert "Reusing 3 of 4 dates" in acted
    assert "Another command is at work" in idle

    growing.write_round(project, 3)
    assert "Version 3 is refused" in submit(project, "retrain", "pipeline.yaml", "--out", out)
    assert dossel.champion(pipeline).champion == 2
    assert (
        read_json(out, "rounds/3/metrics.json")["test"]["overall"]["count"]
        == first["overall"]["count"]
    )
    assert out.holds("rounds/3/decision.html")


def test_fusionnet_over_lrcn_trains_on_a_table_and_images_from_s3(cluster, tmp_path):
    data, out = bucket("chips/data"), bucket("chips/run")
    pipeline = chips.hidden_class(tmp_path / "data", "dates")
    for file in filter(os.path.isfile, (tmp_path / "data").rglob("*")):
        data.write(file.relative_to(tmp_path / "data").as_posix(), file.read_bytes())
    (tmp_path / "job").mkdir()
    shutil.copy(pipeline, tmp_path / "job")
    settings = {
        "data.table": f"{data}/chips.csv",
        "data.image": "["
        + ",".join(f'"{data}/images/{{name}}_{slot}.png"' for slot in range(3))
        + "]",
        "data.features": "ha",
        "model.name": "fusionnet",
        "model.dates": "lstm",
    }
    table = pd.read_csv(tmp_path / "data/chips.csv")
    data.write("chips.csv", table.assign(ha=table["name"] // 2).to_csv(index=False).encode())
    options = [part for pair in settings.items() for part in ("--set", "=".join(pair))]
    printed = submit(tmp_path / "job", "run", "chips.yaml", "--out", out, *options)
    assert "Training on 2 CPU workers" in printed
    assert "this node alone reads the inputs" in printed
    assert read_json(out, "metrics.json")["test"]["overall"]["accuracy"] > 0.95
    assert out.holds("predictions.csv")


def test_a_sweeps_trials_line_up_by_region_in_mlflows_compare_view(cluster, tmp_path):
    sites = scenes.write_sites(tmp_path, {"a": "train", "b": "val", "c": "val"})
    sites[1]["region"], sites[2]["region"] = "Pará", "São Félix"
    scenes.write_pipeline(tmp_path, sites, sections=scenes.QUICK | {"name": "swept"})
    (tmp_path / "space.json").write_text(
        '{"train.lr": {"_type": "loguniform", "_value": [1e-3, 0.1]}}'
    )
    out, options = bucket("swept"), ["--trials", 3, "--no-early-stop"]
    printed = submit(
        tmp_path, "tune", "pipeline.yaml", "--space", "space.json", "--out", out, *options
    )
    assert "2 trials at once" in printed
    results = download(out, tmp_path / "results")
    table = pd.read_csv(results / "trials.csv")
    best = dossel.load_pipeline(results / "best.yaml")
    assert best.train.lr == table["train.lr"][table["score"].idxmax()]

    client = MlflowClient()
    experiment = client.get_experiment_by_name("swept").experiment_id
    runs = client.search_runs(
        [experiment], "attributes.run_name LIKE 'trial%'", order_by=["run_name"]
    )
    ids = ",".join(f'"{run.info.run_id}"' for run in runs)
    server = cluster.environment["MLFLOW_TRACKING_URI"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1400, "height": 2400})
        page.route(lambda url: not url.startswith(server), lambda route: route.abort())
        page.goto(f'{server}/#/compare-runs?runs=[{ids}]&experiments=["{experiment}"]')
        for region in "Para", "Sao-Felix":
            name = f"val/regions/{region}/macro_f1"
            expected = [run.data.metrics[name] for run in runs]
            assert row_of(page, name) == pytest.approx(expected, abs=1e-3)


def row_of(page, metric):
    """The table draws only the rows in sight, and its names apart from its values."""
    values, link = page.get_by_role("grid").last, page.get_by_role("link", name=metric)
    expect(page.get_by_role("link", name="val/").first).to_be_attached(timeout=90_000)
    for _ in range(100):
        if link.count():
            break
        values.evaluate("grid => grid.scrollBy(0, 200)")
        page.wait_for_timeout(200)
    top = link.locator("..").evaluate("cell => cell.style.top")
    return [float(text) for text in values.locator(f"[style*='top: {top}']").all_inner_texts()]
