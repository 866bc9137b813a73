"""What only a GPU shows. All other tests train and map on it too, where there is one."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import dossel
from dossel.distributed.cluster import embedded_ray
from dossel.models.chips.registry import ChipArchitecture
from dossel.models.registry import Architecture
from dossel.training.device import choose_device, repeatable
from dossel.training.segmentation import Segmentation
from dossel.training.step import Stepper
from dossel.training.task import Batch
from dossel.training.team import Team
from tests import scenes
from tests.test_shortcuts import TASK

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def weights_after_steps(plan, task, optimiser, batch_of):
    """Each step has another batch and rate, which a stale replay would miss."""
    device = choose_device(True)
    device.seed(0)
    network = device.adopt(plan.build())
    step = Stepper(network, task, device, Team(), weight_decay=0.01, optimiser=optimiser)
    with repeatable(threads=1):
        for number in range(1, 9):
            batch = Batch(*(tensor.cuda() for tensor in batch_of()))
            step(batch, torch.rand(4, task.draws).cuda(), 1e-3 / number)
    return network.state_dict()


def check_replay(monkeypatch, *how):
    replayed = weights_after_steps(*how)
    monkeypatch.setattr("dossel.training.step._Replay", lambda step: step)
    torch.testing.assert_close(replayed, weights_after_steps(*how))


@pytest.mark.parametrize("optimiser", ["adamw", "muon", "sgd", "nadam", "rmsprop"])
def test_a_committees_replayed_steps_are_the_plain_ones(monkeypatch, optimiser):
    def batch():
        pixels = torch.randint(9, (4, 4, 32, 32)).to(torch.uint16)
        return pixels, torch.randint(2, (4, 32, 32)).byte(), scenes.plain_scaling(4, 4)

    plan = Architecture("slimunet", 4, 2, 8, 2, dates=2, differences=True, members=3)
    task = Segmentation(2, 2, "bce_dice", by_site=True, members=3)
    check_replay(monkeypatch, plan, task, optimiser, batch)


@pytest.mark.parametrize("name", ["cnn", "lrcn", "fusionnet"])
def test_a_chip_models_replayed_steps_are_the_plain_ones(monkeypatch, name):
    def batch():
        marks = torch.eye(3, dtype=torch.bool)[torch.randint(3, (4,))]
        return torch.randint(256, (4, 2, 3, 32, 32)).byte(), marks, torch.ones(4, 6)

    inputs = ["coordinates", "area"] * (name == "fusionnet")
    plan = ChipArchitecture(name, 3, "test_resnet", dates=2, window=32, inputs=inputs)
    check_replay(monkeypatch, plan, replace(TASK, preset="affine"), "adamw", batch)


def test_a_gpu_draws_the_map_that_a_cpu_does(trained, tmp_path):
    def percentages(device):
        settings = {"compute.device": device, "compute.precision": "fp32"}
        out = tmp_path / device
        dossel.predict(trained[1].model, trained[0], out, overrides=settings, progress=False)
        return scenes.read_raster(out / "probabilities/d.tif").astype(int)

    assert np.abs(percentages("cuda") - percentages("cpu")).max() <= 1


def test_through_ray_a_gpu_gives_the_same_map_and_trials_share_it(tmp_path):
    sites = scenes.write_sites(tmp_path, {"a": "train", "b": "val", "c": "test"})
    pipeline = scenes.write_pipeline(tmp_path, sites)
    alone = dossel.run(pipeline, tmp_path / "alone", progress=False)
    with embedded_ray(cpus=4, gpus=1):
        on_ray = dossel.run(pipeline, tmp_path / "ray", progress=False)
        space = {"train.lr": {"_type": "uniform", "_value": [0.01, 0.03]}}
        tuned = dossel.tune(pipeline, space, tmp_path / "tuned", trials=2, parallel=2)
    assert "1 GPU worker" in (on_ray.out / "report.html").read_text()
    assert on_ray.maps["c"].read_bytes() == alone.maps["c"].read_bytes()
    assert [trial.score > 0.9 for trial in tuned.trials] == [True, True]
