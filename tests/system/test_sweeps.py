"""Sweeps on the private Ray."""

import json
import os
import shlex
import signal
import subprocess
from contextlib import nullcontext
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
import torch
from mlflow import MlflowClient

import dossel
from dossel.distributed.cluster import embedded_ray
from dossel.workflows.tune.trial import TrialWork
from tests import chips, scenes
from tests.system.processes import DOSSEL, read_until, started


def choice(*values):
    return {"_type": "choice", "_value": list(values)}


def children(tuned):
    client = MlflowClient(shlex.split(tuned.mlflow_view)[-1])
    parent = client.get_run(tuned.mlflow_run_id)
    assert parent.info.status == "FINISHED"
    runs = client.search_runs([parent.info.experiment_id])
    found = {
        r.info.run_name: r
        for r in runs
        if r.data.tags.get("mlflow.parentRunId") == parent.info.run_id
    }
    assert len(found) == len(runs) - 1 == len(tuned.trials)
    return [found[f"trial {trial.number}"] for trial in tuned.trials]


@pytest.fixture
def pipeline(tmp_path):
    sites = scenes.write_sites(tmp_path, {"a": "train", "b": "val", "c": "test"})
    sites[1]["region"] = "Pará"
    return scenes.write_pipeline(tmp_path, sites)


def test_a_killed_sweep_keeps_its_finished_trials(pipeline, tmp_path):
    space, out = tmp_path / "space.json", tmp_path / "out"
    space.write_text(json.dumps({"train.lr": {"_type": "loguniform", "_value": [1e-4, 0.1]}}))
    command = [*DOSSEL, "tune", pipeline, "--space", space, "--out", out, "--trials", 8]
    with started(command, tmp_path) as process:
        for _ in range(3):
            read_until(process, "Trial ")
        process.kill()
    records = {path: path.read_text() for path in out.glob(".dossel/sweeps/*/trials/*.json")}
    ended = {path: text for path, text in records.items() if '"running"' not in text}
    assert 3 <= len(ended) < 8

    tuned = dossel.tune(pipeline, space, out, trials=8, progress=False)
    assert all(path.read_text() == text for path, text in ended.items())
    assert len({trial.settings["train.lr"] for trial in tuned.trials}) == 8
    assert {run.info.status for run in children(tuned)} == {"FINISHED"}

    command = [*DOSSEL, "run", out / "best.yaml", "--out", out]
    rerun = subprocess.run(command, capture_output=True, text=True)
    assert "Reusing 3 of 3 dates" in rerun.stderr
    scores = json.loads((out / "metrics.json").read_text())["val"]["overall"]
    assert scores["macro_f1"] == pytest.approx(tuned.best.score, abs=0.02)


@pytest.fixture(scope="class")
def cluster():
    with embedded_ray(cpus=2, gpus=0):
        yield


@pytest.mark.usefixtures("cluster")
class TestOnOneRay:
    def test_weak_trials_stop_and_broken_ones_fail_while_the_rest_go_on(self, pipeline, tmp_path):
        forest = {"name": "forest", "trees": 5, "width": 16, "depth": 4, "members": None}
        options = [
            {"_name": "rates", "train.lr": choice(0.02, 1e-8, 1e30)},
            {"_name": "idle", "model.trees": 5},
            {"_name": "forest", "model": forest},
            {"_name": "other cubes", "data.nodata": 7},
        ]
        settings = {"search": "grid", "parallel": 1, "overrides": {"train.epochs": 6}}
        tuned = dossel.tune(pipeline, {"case": choice(*options)}, tmp_path / "out", **settings)
        table = pd.read_csv(tuned.out / "trials.csv")
        assert list(table["status"][:5]) == ["finished", "stopped", "failed", "failed", "finished"]
        assert list(table["epochs"][:2]) == [6, 3]
        assert "diverged" in table["fault"][2]
        assert "model.trees is 5, but has no effect" in table["fault"][3]
        assert table["score"][5] > 0.5

        runs = children(tuned)
        assert [run.info.status for run in runs[:3]] == ["FINISHED", "FINISHED", "FAILED"]
        assert runs[0].data.metrics["val/regions/Para/macro_f1"] == tuned.trials[0].score
        assert not any(name.startswith("test") for run in runs for name in run.data.metrics)

    def test_a_forest_competes_with_a_network_at_several_rates(self, pipeline, tmp_path):
        space = {"model.name": choice("forest", "unet"), "train.lr": choice(1e-8, 2e-8)}
        tuned = dossel.tune(pipeline, space, tmp_path / "out", search="grid", stop_early=False)
        assert [trial.status for trial in tuned.trials] == ["finished"] * 3
        assert tuned.best.settings == {"model.name": "forest"}
        assert not dossel.load_pipeline(tuned.best_pipeline).train.changed("lr")

    def test_trials_that_run_out_of_memory_or_die_do_not_end_it(
        self, pipeline, tmp_path, monkeypatch
    ):
        class Frail(TrialWork):
            def __call__(self, report):
                seed = self.prepared.pipeline.train.seed
                if seed == 1:  # as the kernel ends a process that takes too much
                    os.kill(os.getpid(), signal.SIGKILL)
                greedy = patch(
                    "dossel.workflows.common.fitting.train", lambda *_, **__: torch.ones(2**50)
                )
                with greedy if seed == 2 else nullcontext():
                    return TrialWork.__call__(self, report)

        monkeypatch.setattr("dossel.workflows.tune.director.TrialWork", Frail)
        tuned = dossel.tune(
            pipeline, {"train.seed": choice(1, 2, 3)}, tmp_path / "out", search="grid"
        )
        killed, refused, sound = tuned.trials
        assert "Its process died 3 times" in killed.fault
        assert "ran out of memory" in refused.fault
        assert tuned.best is sound
        assert [run.info.status for run in children(tuned)] == ["FAILED", "FAILED", "FINISHED"]

    def test_test_labels_have_no_say(self, pipeline, tmp_path):
        def scores(out):
            space = {"train.lr": choice(0.001, 0.02)}
            tuned = dossel.tune(pipeline, space, out, search="grid", stop_early=False)
            return [trial.score for trial in tuned.trials]

        before, labels = scores(tmp_path / "before"), tmp_path / "c/labels.tif"
        scenes.write_raster(labels, np.uint8(3) - scenes.read_raster(labels), scenes.utm(640_000))
        assert scores(tmp_path / "after") == before

    def test_trials_on_two_workers_free_them_when_they_are_stopped(self, pipeline, tmp_path):
        import ray

        space, settings = {"train.lr": choice(0.02, 1e-8, 0.01)}, {"train.epochs": 5}
        tuned = dossel.tune(
            pipeline, space, tmp_path / "out", search="grid", workers=2, overrides=settings
        )
        assert [trial.status for trial in tuned.trials[:2]] == ["finished", "stopped"]
        assert tuned.trials[2].curve
        assert {group["state"] for group in ray.util.placement_group_table().values()} == {
            "REMOVED"
        }

    def test_chip_models_of_every_kind_compete_on_the_same_rows(self, tmp_path):
        pipeline = chips.write_pipeline(tmp_path, chips.coloured(tmp_path))
        space = {"model.name": choice("probe", "logistic", "cnn"), "train.window": choice(16, 32)}
        tuned = dossel.tune(pipeline, space, tmp_path / "out", stop_early=False)
        assert [trial.status for trial in tuned.trials] == ["finished"] * 6
        assert len({run.data.metrics["val/overall/count"] for run in children(tuned)}) == 1
        assert tuned.best.score > 0.9
