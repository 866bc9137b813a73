"""Each kind of work loses a worker, then a node, then its driver, and ends as if undisturbed."""

import io
import json
import os
import re
from unittest.mock import patch

import pandas as pd
import pytest
from mlflow import MlflowClient

import dossel
from dossel import InputError
from dossel.training.checkpoint import load_checkpoint
from tests import scenes
from tests.nodes.jobs import bucket, output, processes, start, submit
from tests.system.processes import DOSSEL, read_until, started, wait_for


def survive(cluster, folder, arguments, worker, done, step=1):
    """`done` counts finished work, and must grow after each fault. Returns both jobs' output."""

    def advance(by=step):
        goal = done() + by
        wait_for(lambda: done() >= goal or job.poll() is not None, 200)
        assert job.poll() is None, job.stdout.read()

    job = start(folder, *arguments)
    advance()
    wait_for(
        lambda: [process.kill() for process in processes(cluster, ["node1"], worker)], every=0.05
    )
    advance(2 * step)
    wait_for(lambda: processes(cluster, ["node2"], worker), 120, every=0.05)
    cluster.kill("node2")
    try:
        advance(2 * step)
        for process in processes(cluster, ["head"], f"bin/dossel {arguments[0]}"):
            process.kill()
        before = output(job, succeeds=False).partition("Status message")[0]
    finally:
        cluster.start("node2")
        cluster.wait_until_whole()
    return before, done(), submit(folder, *arguments)


def test_a_cube_from_files_on_s3(cluster, tmp_path):
    image, _ = scenes.landscape((2048, 2048))
    scenes.write_raster(tmp_path / "a.tif", image, tiled=True, compress="lzw")
    bucket("scenes").write("2020/a.tif", (tmp_path / "a.tif").read_bytes())
    out, dates = bucket("cube"), 20
    (tmp_path / "job").mkdir()
    scenes.write_pipeline(
        tmp_path / "job", [{"name": "a", "images": [f"{bucket('scenes')}/*/a.tif"] * dates}]
    )
    arguments = "cube", "build", "pipeline.yaml", "--out", out
    markers = out / ".dossel/cubes/a/.written"
    _, done, printed = survive(
        cluster, tmp_path / "job", arguments, "ray::MapBatches", lambda: len(markers.sizes()), 5
    )
    assert (
        done
        <= int(re.search(rf"resuming after (\d+) of {4 * dates} pieces", printed)[1])
        < 4 * dates
    )

    (whole,) = scenes.build(tmp_path, [{"name": "a", "images": ["a.tif"] * dates}])
    assert dossel.open_cube(str(out / "cubes/a.zarr")).equals(dossel.open_cube(whole))


def test_training(cluster, tmp_path):
    sites = scenes.write_sites(tmp_path, {"a": "train", "b": "val", "c": "test"})
    train = scenes.QUICK["train"] | {"epochs": 16, "windows_per_epoch": 640}
    scenes.write_pipeline(
        tmp_path, sites, sections=scenes.QUICK | {"name": "frail", "train": train}
    )
    out = bucket("training")

    def epochs():
        for key in (folder := out / ".dossel/training").sizes():
            if key.endswith("checkpoint.pt"):
                return len(load_checkpoint(folder / key.partition("/")[0]).history)
        return 0

    arguments = "run", "pipeline.yaml", "--out", out
    before, done, printed = survive(cluster, tmp_path, arguments, "ray::RayTrainWorker", epochs)
    assert before.count("A worker was lost") == 2
    assert f"Resuming after epoch {done} of 16" in printed
    assert json.loads(out.read("metrics.json"))["test"]["overall"]["macro_f1"] > 0.95
    client = MlflowClient()
    (run,) = client.search_runs([client.get_experiment_by_name("frail").experiment_id])
    assert run.info.status == "FINISHED"
    curve = client.get_metric_history(run.info.run_id, "epoch/loss")
    assert sorted(point.step for point in curve) == list(range(1, 17))


def test_a_sweep(cluster, tmp_path):
    sites = scenes.write_sites(tmp_path, {"a": "train", "b": "val"})
    train = scenes.QUICK["train"] | {"epochs": 4, "windows_per_epoch": 800}
    scenes.write_pipeline(
        tmp_path, sites, sections=scenes.QUICK | {"name": "shaken", "train": train}
    )
    (tmp_path / "space.json").write_text(
        '{"train.lr": {"_type": "uniform", "_value": [0.01, 0.03]}}'
    )
    out = bucket("shaken")

    def ended():
        folder = out / ".dossel/sweeps"
        return sum(
            b'"running"' not in folder.read(key) for key in folder.sizes() if "trials/" in key
        )

    arguments = "tune", "pipeline.yaml", "--space", "space.json", "--out", out, "--trials", 10
    _, done, printed = survive(
        cluster, tmp_path, (*arguments, "--no-early-stop"), "ray::ImplicitFunc", ended
    )
    assert f"Resuming after {done} trials" in printed
    assert printed.count("Trial ") == 10 - done
    assert list(pd.read_csv(io.BytesIO(out.read("trials.csv")))["status"]) == ["finished"] * 10
    client = MlflowClient()
    runs = client.search_runs([client.get_experiment_by_name("shaken").experiment_id])
    assert [run.info.status for run in runs] == ["FINISHED"] * 11


def test_mapping(cluster, tmp_path):
    small = scenes.write_pipeline(tmp_path, scenes.write_sites(tmp_path, {"a": None}))
    model = dossel.run(
        small, tmp_path / "run", overrides={"name": "mapper", "model.width": 16}, progress=False
    ).model
    for file in model.iterdir():
        bucket("model").write(file.name, file.read_bytes())
    job, out = tmp_path / "job", bucket("mapped")
    image, labels = (array.repeat(24, axis=-2) for array in scenes.landscape((1024, 600)))
    scenes.write_raster(job / "a.tif", image, tiled=True, compress="deflate")
    scenes.write_raster(job / "labels.tif", labels, tiled=True, compress="deflate")
    site = {"name": "a", "images": "a.tif", "labels": "labels.tif"}
    pipeline = scenes.write_pipeline(job, [site], sections={"map": {"flips": True}})
    whole = dossel.predict(model, pipeline, tmp_path / "whole", progress=False)

    def pieces():
        return len((out / ".dossel/mapped").sizes())

    arguments = "predict", bucket("model"), "pipeline.yaml", "--out", out
    _, _, printed = survive(cluster, job, arguments, "ray::MapBatches", pieces, 2)
    assert "Mapping: resuming after" in printed
    for key in "maps/a.tif", "probabilities/a.tif", "metrics.json":
        assert out.read(key) == (whole.out / key).read_bytes()


def test_records_arrive_after_the_tracking_server_has_been_away(cluster, tmp_path):
    sites = scenes.write_sites(tmp_path, {"a": "train", "b": "val", "c": "test"})
    sections = scenes.QUICK | {"name": "away", "train": scenes.QUICK["train"] | {"epochs": 8}}
    pipeline, out = scenes.write_pipeline(tmp_path, sites, sections=sections), bucket("away")
    with started([*DOSSEL, "run", pipeline, "--out", out], tmp_path) as process:
        read_until(process, "Epoch 1/8")
        cluster.kill("mlflow")
        printed, _ = process.communicate()
    cluster.start("mlflow")
    assert process.returncode == 0
    assert "records have not reached MLflow" in printed
    assert out.holds("maps/c.tif")

    cluster.wait_until_whole()
    with (
        patch.dict(os.environ, MLFLOW_TRACKING_URI=""),
        pytest.raises(InputError, match="has records"),
    ):
        dossel.flush(str(out))
    dossel.flush(str(out))
    client = MlflowClient()
    run = client.get_run(client.get_model_version_by_alias("away", "champion").run_id)
    assert run.info.status == "FINISHED"
    assert len(client.get_metric_history(run.info.run_id, "epoch/loss")) == 8
    assert "report.html" in [file.path for file in client.list_artifacts(run.info.run_id)]
    assert not (out / ".dossel/outbox").sizes()
