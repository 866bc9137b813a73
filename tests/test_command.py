import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest
import torch

from dossel.cli import main
from dossel.workflows.common.workspace import open_workspace
from tests import scenes


@pytest.fixture
def command(capsys):
    handlers = {stop: signal.getsignal(stop) for stop in (signal.SIGTERM, signal.SIGHUP)}
    yield lambda *arguments: (main([str(argument) for argument in arguments]), capsys.readouterr())
    for stop, handler in handlers.items():
        signal.signal(stop, handler)


@pytest.fixture
def project(trained, tmp_path):
    """A copy of a pipeline's folder, with the results of an earlier run in it."""
    return shutil.copytree(trained[0].parent, tmp_path / "project")


def truncate(folder):
    file = folder / "a/image.tif"
    file.write_bytes(file.read_bytes()[:-5000])


def corrupt_the_middle(folder):
    file = scenes.write_raster(folder / "a/image.tif", scenes.landscape()[0], compress="deflate")
    content = bytearray(file.read_bytes())
    content[30_000:40_000] = bytes(10_000)
    file.write_bytes(content)


def relabel(values, transform=None):
    return lambda folder: scenes.write_raster(folder / "a/labels.tif", values, transform)


ONES = np.ones((160, 160), np.uint8)
TOO_MANY = torch.cuda.device_count() + 1
FAULTS = {
    "missing file": (
        lambda folder: (folder / "b/image.tif").unlink(),
        [],
        ["b/image.tif", "no file matches"],
    ),
    "truncated file": (truncate, [], ["a/image.tif", "truncated"]),
    "corrupt file": (corrupt_the_middle, [], ["a/image.tif", "damaged"]),
    "misspelt key": (None, ["train.epoch=3"], ["train.epoch", "Did you mean 'epochs'"]),
    "misspelt model": (None, ["model.name=resnet"], ["'resnet'", "Did you mean 'resunet'"]),
    "labels elsewhere": (
        relabel(ONES, scenes.utm(700_000)),
        [],
        ["a/labels.tif", "does not overlap"],
    ),
    "labels of other values": (relabel(ONES * 40), [], ["a/labels.tif", "are: 40"]),
    "band count": (None, ["data.bands=[red, nir]"], ["names 2 bands", "image.tif (3)"]),
    "empty class": (None, ["data.classes.burnt=7"], ["data.classes.burnt", "value 7", "are: 1, 2"]),
    "no labels": (None, ["data.sites.0.labels=null"], ["Site a has no `labels`"]),
    "nothing to train on": (None, ["data.sites.0.split=test"], ["no training ground"]),
    "too many GPUs": (
        None,
        ["compute.device=cuda", f"compute.workers={TOO_MANY}"],
        ["GPU", "device=cpu"],
    ),
    "workers over batch": (None, ["compute={device: cpu, workers: 17}"], ["train.batch is 16"]),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_stops_before_training_and_leaves_earlier_results(command, project, fault):
    damage, settings, expected = FAULTS[fault]
    before = scenes.digests(project / "out")
    if damage:
        damage(project)
    options = [f"--set={setting}" for setting in settings]
    status, printed = command("run", project / "pipeline.yaml", "--out", project / "out", *options)
    assert status == 2
    assert all(words in printed.err for words in expected), printed.err
    assert "Epoch" not in printed.err
    assert scenes.digests(project / "out") == before


def test_an_address_of_ray_client_is_refused_with_the_way_out(command, trained, tmp_path):
    status, said = command("run", trained[0], "--out", tmp_path, "--address", "ray://127.0.0.1:9")
    assert status == 2
    assert "ray job submit" in said.err


def test_two_commands_cannot_write_to_one_folder(command, project):
    with open_workspace(project / "out"):
        status, printed = command("run", project / "pipeline.yaml", "--out", project / "out")
    assert status == 2
    assert "Another Dossel command" in printed.err


def test_a_run_shows_progress_and_ends_by_saying_where_its_results_are(
    command, tmp_path, monkeypatch
):
    pipeline = scenes.write_pipeline(tmp_path, scenes.write_sites(tmp_path, {"a": None}))
    monkeypatch.chdir(tmp_path)
    status, printed = command("run", pipeline.name, "--set", "train.epochs=1")
    assert status == 0
    assert "Epoch 1/1" in printed.err
    assert str(tmp_path / "runs/test/report.html") in printed.out
    assert "mlflow ui --backend-store-uri sqlite:///" in printed.out
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a", "pipeline.yaml", "runs"]


def test_cube_build_and_info(command, trained, tmp_path):
    status, printed = command("cube", "build", trained[0], "--out", tmp_path)
    assert status == 0
    status, printed = command("cube", "info", printed.out.splitlines()[-1])
    assert status == 0
    for fact in (
        "600 rows x 1100 columns",
        "EPSG:32722",
        "nir (uint16)",
        "658,000 valid pixels",
        "cleared 30.0%",
    ):
        assert fact in printed.out
    assert command("cube", "info", tmp_path)[0] == 2


def test_help_imports_nothing_slow():
    run = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "dossel", "--help"],
        capture_output=True,
        text=True,
    )
    assert "predict" in run.stdout
    assert "argparse" in run.stderr
    assert not [name for name in ("numpy", "torch", "pydantic", "rich") if name in run.stderr]
