import json
import shlex
from pathlib import Path

import pytest
from mlflow import MlflowClient

import dossel
from dossel.cube.store.folders import DiskFolder
from dossel.progress import Progress
from dossel.tracking.names import slugs
from dossel.tracking.outbox import Outbox
from dossel.tracking.registry import Registry
from dossel.tracking.run import tracked_run
from dossel.tracking.store import Store
from tests import scenes


def test_the_run_is_in_the_database_that_the_printed_command_opens(trained, tmp_path):
    pipeline, results = trained
    client = MlflowClient(shlex.split(results.mlflow_view)[-1])
    assert (results.out / "mlflow/mlflow.db").exists()
    run = client.get_run(results.mlflow_run_id)
    assert run.info.status == "FINISHED"
    assert (run.data.params["train.lr"], run.data.params["model.name"]) == ("0.02", "slimunet")
    assert run.data.params["data_fingerprint"] in results.report.read_text()
    para = results.metrics["test"]["regions"]["Pará"]
    assert run.data.metrics["test/regions/Para/cleared/f1"] == para["classes"]["cleared"]["f1"]
    assert [point.step for point in client.get_metric_history(run.info.run_id, "epoch/loss")] == [
        1,
        2,
    ]

    logged = Path(client.download_artifacts(run.info.run_id, "", str(tmp_path)))
    assert scenes.digests(logged / "model").items() > scenes.digests(results.model).items()
    assert json.loads((logged / "metrics.json").read_text()) == results.metrics
    assert {"curves.png", "confusion-test.png", "site-d.jpeg"} <= {
        f.name for f in logged.glob("figures/*")
    }
    assert (
        dossel.load_pipeline(logged / "pipeline.yaml").data == dossel.load_pipeline(pipeline).data
    )


def test_names_that_differ_keep_apart():
    found = slugs(["São Félix", "Pará", "Para", "亚马逊", "刚果", "km²"])
    assert (found["São Félix"], found["km²"]) == ("Sao-Felix", "km2")
    assert len(set(found.values())) == 6


def test_the_users_own_keys_are_logged_and_a_run_is_registered_under_each_name(tmp_path):
    out = DiskFolder(tmp_path)
    with (
        Outbox(store := Store(out), out / "outbox", Progress(show=False)) as outbox,
        tracked_run(outbox, "Serra d'Ouro", out) as run,
    ):
        run.log_settings({"where": {"Driver (main)": ["fire"], "Côte d'Ivoire": [1]}}, {})
        Registry(store, "copy").add(run.run_id, {})
        for _ in range(2):
            run.register({}, crown=True)
    params = store.client.get_run(run.run_id).data.params
    assert params == {"where.Driver-main": "['fire']", "where.Cote-d-Ivoire": "[1]"}
    assert len(Registry(store, "Serra d'Ouro").versions()) == 1


def test_a_dead_server_stops_the_run_before_training_and_its_password_stays_out(
    tmp_path, monkeypatch
):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "http://ana:s3cret@127.0.0.1:9")
    pipeline = scenes.write_pipeline(tmp_path, scenes.write_sites(tmp_path, {"a": None}))
    with pytest.raises(dossel.InputError, match=r"127\.0\.0\.1:9.*MLFLOW_TRACKING_URI") as caught:
        dossel.run(pipeline, tmp_path / "out", progress=False)
    assert "s3cret" not in str(caught.value)
    assert not list(tmp_path.rglob("checkpoint.pt"))


def test_artifacts_follow_an_output_folder_that_was_moved(tmp_path):
    def log(name):
        out = DiskFolder(tmp_path / name)
        with (
            Outbox(Store(out), out / "outbox", Progress(show=False)) as outbox,
            tracked_run(outbox, "test", DiskFolder(tmp_path / "keys" / name)) as run,
            run.files() as folder,
        ):
            (folder / "note").touch()
        return run

    first = log("old")
    (tmp_path / "old").rename(tmp_path / "new")
    second = log("new")
    assert not (tmp_path / "old").exists()
    client = MlflowClient(f"sqlite:///{tmp_path}/new/mlflow/mlflow.db")
    for run in first, second:
        assert [file.path for file in client.list_artifacts(run.run_id)] == ["note"]
