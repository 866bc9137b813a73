"""Several workers on one Ray, which these tests share."""

import subprocess
from dataclasses import replace

import pandas as pd
import pytest
import torch

import dossel
from dossel import InputError
from dossel.config.schema import Compute
from dossel.cube.store.folders import DiskFolder
from dossel.distributed.cluster import embedded_ray
from dossel.models.weights import read_weights
from dossel.training.checkpoint import kept_epoch, load_checkpoint
from dossel.training.device import choose_device
from dossel.training.segmentation import Segmentation
from dossel.training.step import Stepper
from dossel.training.task import Batch
from dossel.training.team import Team
from dossel.workflows.common.fitting import TrainingJob
from tests import chips, scenes
from tests.system.processes import DOSSEL

ON_CPU = {"compute.device": "cpu"}


@pytest.fixture(scope="module")
def cluster():
    with embedded_ray(cpus=4, gpus=0) as cluster:
        yield cluster


def on_workers(cluster, workers, work):
    """What `work` returns on each worker, by rank."""
    from dossel.distributed.train import run_on_workers

    results = []
    run_on_workers(
        lambda team, report: report((team.rank, work(team))),
        cluster,
        workers,
        False,
        results.append,
    )
    return [result for _, result in sorted(results, key=lambda pair: pair[0])]


def test_maps_and_scores_are_the_same_with_one_two_and_three_workers(cluster, trained, tmp_path):
    pipeline, model = trained[0], trained[1].model
    results = [
        dossel.predict(
            model, pipeline, tmp_path / str(n), workers=n, overrides=ON_CPU, progress=False
        )
        for n in (1, 2, 3)
    ]
    for other in results[1:]:
        assert other.metrics == results[0].metrics
        assert scenes.digests(other.out / "probabilities") == scenes.digests(
            results[0].out / "probabilities"
        )


def test_two_ranks_stream_half_the_bytes_each_and_learn_as_one_worker_does(cluster, tmp_path):
    sites = scenes.write_sites(tmp_path, {"a": None}, (2100, 2100))
    study = scenes.study(scenes.write_pipeline(tmp_path, sites), {"train.windows_per_epoch": 1024})
    small_cache = Compute(cache_gb=0.005)

    def work(team):
        path = DiskFolder(tmp_path / str(team.size))
        job = TrainingJob(
            study.recipe, study.task, study.plan, path, small_cache, False, team.size > 1
        )
        network, feed = job(team, lambda event: None)
        assert not feed.cached
        return network.state_dict(), feed.bytes_read

    (_, alone), ranks = work(Team()), on_workers(cluster, 2, work)
    assert [read for _, read in ranks] == pytest.approx([alone / 2] * 2, rel=0.1)
    (first, _), (second, _) = ranks
    assert all(torch.equal(first[name], second[name]) for name in first)
    one, two = (
        kept_epoch(load_checkpoint(DiskFolder(tmp_path / str(n))).history).val_score for n in (1, 2)
    )
    assert one > 0.95
    assert two == pytest.approx(one, abs=0.01)


@pytest.fixture(scope="module")
def three_workers(cluster, tmp_path_factory):
    """One group does the work of two tests, as it is slow to start."""
    folder = tmp_path_factory.mktemp("three")
    sites = scenes.write_sites(folder, {"a": "train", "b": "val"})
    study, shelf = scenes.study(scenes.write_pipeline(folder, sites)), DiskFolder(folder)

    class Counting(Segmentation):
        def score(self, counts):
            return int(counts.sum())

    recipe, task = replace(study.recipe, epochs=1), Counting(2, 3, "focal")
    job = TrainingJob(recipe, task, study.plan, shelf, Compute(), False, True)

    def gradient(team):
        torch.manual_seed(0)
        network, task = torch.nn.Conv2d(3, 2, 3, padding=1), Segmentation(2, 3, "bce_dice")
        targets = torch.randint(2, (5, 8, 8), dtype=torch.uint8)
        targets[2] = 255  # all that the third worker gets
        tensors = (
            torch.randn(5, 3, 8, 8),
            targets,
            scenes.plain_scaling(5, 3),
            torch.rand(5, task.draws),
        )
        *batch, draws = (tensor[team.share] for tensor in tensors)
        Stepper(network, task, choose_device(False, "fp32"), team, weight_decay=0)(
            Batch(*batch), draws, 0.1
        )
        return network.weight.grad.clone()

    def work(team):
        job(team, lambda event: None)
        return gradient(team)

    return on_workers(cluster, 3, work), gradient(Team()), load_checkpoint(shelf)


def test_three_workers_with_unequal_shares_take_the_gradient_of_the_whole_batch(three_workers):
    shared, alone, _ = three_workers
    torch.testing.assert_close(shared, [alone] * 3)


def test_more_workers_than_validation_blocks_score_each_pixel_once(three_workers):
    *_, checkpoint = three_workers
    assert checkpoint.history[0].val_score == 160 * 160


def test_ray_data_returns_every_row_in_order(cluster):
    from dossel.distributed.data import RayData

    assert list(RayData(tasks=4)(lambda row: row * row, range(10))) == [
        row * row for row in range(10)
    ]


def test_a_workers_input_error_reaches_the_user_as_it_is(cluster):
    def work(team):
        raise InputError("Lower train.lr.")

    with pytest.raises(InputError, match=r"^Lower train\.lr\.$"):
        on_workers(cluster, 1, work)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"device": "cuda"}, "takes a GPU, but the cluster has 0"),
        ({"workers": 5}, "the cluster has 4 CPUs"),
    ],
)
def test_workers_that_the_cluster_cannot_place_are_refused(
    cluster, trained, tmp_path, settings, message
):
    with pytest.raises(InputError, match=message):
        dossel.run(trained[0], tmp_path, overrides={"compute": settings})


def test_the_command_joins_a_cluster_by_address(cluster, trained, tmp_path):
    import ray

    address = ray.get_runtime_context().gcs_address
    command = [*DOSSEL, "cube", "build", trained[0], "--out", tmp_path, "--workers", "2"]
    finished = subprocess.run([*command, "--address", address], capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr
    assert "Starting Ray" not in finished.stderr
    assert dossel.open_cube(tmp_path / "cubes/d.zarr").sizes["x"] == 1100


def test_two_workers_train_a_network_for_each_region(cluster, tmp_path):
    """A worker's chips may leave a region out. tests/nodes trains FusionNet over LRCN."""
    settings = ON_CPU | {"model.name": "regionmodel", "compute.cache_gb": 0}
    pipeline = chips.hidden_class(tmp_path, "region")
    results = dossel.run(pipeline, tmp_path / "out", workers=2, overrides=settings, progress=False)
    assert chips.accuracy(results) > 0.95


def test_two_workers_embed_and_probe_as_one_does(cluster, tmp_path):
    pipeline = chips.write_pipeline(tmp_path, chips.coloured(tmp_path))
    one, two = (
        pd.read_csv(
            dossel.run(
                pipeline, tmp_path / str(n), workers=n, overrides=ON_CPU, progress=False
            ).predictions
        )
        for n in (1, 2)
    )
    pd.testing.assert_frame_equal(one, two, atol=0.02)


def test_two_workers_pretrain_an_encoder_without_labels(cluster, tmp_path):
    sites = scenes.write_change_sites(tmp_path, {"a": "train", "b": "val"}, (256, 256))
    sections = {
        "task": "pretraining",
        "model": chips.TINY,
        "train": {"epochs": 4, "window": 32, "windows_per_epoch": 320},
    }
    sites = [site | {"labels": None} for site in sites]
    pipeline = scenes.write_pipeline(tmp_path, sites, sections=sections, classes=None)
    results = dossel.run(pipeline, tmp_path / "out", workers=2, overrides=ON_CPU, progress=False)
    assert read_weights(results.model).bands == scenes.BANDS
