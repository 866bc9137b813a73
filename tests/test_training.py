import subprocess
import sys
from dataclasses import replace

import pytest
import torch
from torch.nn import functional

from dossel import InputError
from dossel.config.schema import Compute
from dossel.cube.codes import NO_IMAGE, UNLABELLED
from dossel.cube.store.folders import DiskFolder
from dossel.training.checkpoint import Epoch, kept_epoch, load_checkpoint
from dossel.training.losses import LOSSES
from dossel.training.muon import Muon
from dossel.training.optimisers import Schedule
from dossel.training.segmentation import Segmentation
from dossel.training.task import Batch
from dossel.training.team import Team
from dossel.workflows.common.fitting import TrainingJob
from tests import scenes

ON_GPU = torch.cuda.is_available()


def loss_of(name, logits, targets):
    task = Segmentation(logits.shape[1], bands=1, loss=name)
    return task.loss_value(task.loss_sums(logits, targets))


def labelled_batch(classes):
    torch.manual_seed(0)
    targets = torch.randint(classes, (4, 9, 9), dtype=torch.uint8)
    targets[0], targets[1, :3] = UNLABELLED, NO_IMAGE
    return torch.randn(4, classes, 9, 9), targets, targets < classes


def test_bce_dice_is_torchs_binary_cross_entropy_plus_dice():
    logits, targets, known = labelled_batch(2)
    odds, truth = (logits[:, 1] - logits[:, 0])[known], targets[known].float()
    dice = (2 * (odds.sigmoid() * truth).sum() + 1) / (odds.sigmoid().sum() + truth.sum() + 1)
    expected = functional.binary_cross_entropy_with_logits(odds, truth) + 1 - dice
    torch.testing.assert_close(loss_of("bce_dice", logits, targets), expected)


def test_focal_loss_is_torchs_cross_entropy_with_easy_pixels_damped():
    logits, targets, known = labelled_batch(4)
    entropy = functional.cross_entropy(
        logits.movedim(1, -1)[known], targets[known].long(), reduction="none"
    )
    expected = ((1 - (-entropy).exp()) ** 2 * entropy).mean()
    torch.testing.assert_close(loss_of("focal", logits, targets), expected)


@pytest.mark.parametrize("name", LOSSES)
def test_a_batch_without_labels_gives_a_zero_that_can_be_differentiated(name):
    logits = torch.randn(2, 3, 8, 8, requires_grad=True)
    loss = loss_of(name, logits, torch.full((2, 8, 8), UNLABELLED, dtype=torch.uint8))
    loss.backward()
    assert loss == 0
    assert (logits.grad == 0).all()


def test_one_draw_moves_all_dates_and_the_targets_alike():
    torch.manual_seed(0)
    targets = torch.randint(2, (1, 16, 16), dtype=torch.uint8).expand(64, -1, -1).contiguous()
    pixels = (targets[:, None].expand(-1, 6, -1, -1) * 10).to(
        torch.uint16
    )  # 3 bands of 2 equal dates
    task = Segmentation(2, bands=3, loss="focal")
    draws = torch.rand(64, task.draws)
    draws[:, 5] = 0.5  # no haze between the dates
    inputs, moved = task.inputs(Batch(pixels, targets, scenes.plain_scaling(64, 6)), draws)
    assert torch.equal(inputs[:, 0::2], inputs[:, 1::2])
    assert not torch.equal(inputs[:, 0], inputs[:, 2])
    assert torch.equal(inputs[:, 0] > 1.4, moved == 1)
    assert len(moved.unique(dim=0)) == 8


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    folder = tmp_path_factory.mktemp("small")
    sites = scenes.write_sites(folder, {"a": "train", "b": "val"})
    return scenes.study(scenes.write_pipeline(folder, sites), {"train.epochs": 3})


def fit(study, path, report=lambda event: None, compute=None, **changes):
    recipe = replace(study.recipe, **changes)
    folder = DiskFolder(path)
    TrainingJob(recipe, study.task, study.plan, folder, compute or Compute(), ON_GPU, False)(
        Team(), report
    )
    return load_checkpoint(folder)


def same(first, second):
    return all(torch.equal(first[name], second[name]) for name in first)


def test_the_seed_alone_decides_the_weights(small, tmp_path):
    first = fit(small, tmp_path / "first")
    assert first.history[-1].val_score > 0.9
    assert same(
        first.weights, fit(small, tmp_path / "streamed", compute=Compute(cache_gb=0)).weights
    )
    assert not same(first.weights, fit(small, tmp_path / "other", seed=1).weights)


def interrupt(event):
    if isinstance(event, Epoch):
        raise KeyboardInterrupt


def test_a_resumed_run_ends_as_an_undisturbed_one(small, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        fit(small, tmp_path / "stopped", interrupt)
    events = []
    resumed = fit(small, tmp_path / "stopped", events.append)
    assert [event.number for event in events if isinstance(event, Epoch)] == [2, 3]
    assert same(resumed.weights, fit(small, tmp_path / "whole").weights)


def test_the_weights_kept_are_those_of_the_best_epoch(small, tmp_path):
    class Contrary(Segmentation):
        def score(self, counts):
            return 1 - super().score(counts)

    seen = {}

    def remember(event):
        if isinstance(event, Epoch):
            seen[event.number] = load_checkpoint(DiskFolder(tmp_path / "c")).weights

    last = fit(replace(small, task=Contrary(2, 3, "focal")), tmp_path / "c", remember, tolerance=0)
    best = kept_epoch(last.history).number
    assert best != 3
    assert same(last.best_weights, seen[best])


@pytest.mark.parametrize(
    ("optimiser", "schedule"),
    [("nadam", "constant"), ("rmsprop", "plateau"), ("muon", "constant"), ("adam", "constant")],
)
def test_other_optimisers_learn_and_resume(small, tmp_path, optimiser, schedule):
    settings = {"optimiser": optimiser, "schedule": Schedule(schedule), "lr": 0.005}
    whole = fit(small, tmp_path / "whole", epochs=2, **settings)
    with pytest.raises(KeyboardInterrupt):
        fit(small, tmp_path / "halves", interrupt, epochs=2, **settings)
    assert same(whole.weights, fit(small, tmp_path / "halves", epochs=2, **settings).weights)
    assert whole.history[-1].val_score > 0.9


def test_muon_steps_along_the_orthogonal_factor_and_like_adam_for_vectors():
    torch.manual_seed(0)
    filters, bias = torch.zeros(8, 4, 3, 3), torch.zeros(8)
    theirs = bias.clone()
    filters.grad, bias.grad = torch.randn(8, 4, 3, 3), torch.randn(8)
    theirs.grad = bias.grad
    Muon([filters, bias], torch.tensor(0.1), decay=0).step()
    torch.optim.Adam([theirs], 0.1).step()
    left, _, right = torch.linalg.svd(filters.grad.flatten(1), full_matrices=False)
    assert functional.cosine_similarity(-filters.flatten(), (left @ right).flatten(), 0) > 0.97
    assert filters.square().mean().sqrt() == pytest.approx(0.02, rel=0.3)
    torch.testing.assert_close(bias, theirs)


def test_training_stops_when_the_score_has_stalled(small, tmp_path):
    class Stuck(Segmentation):
        def score(self, counts):
            return 0.5

    stuck = replace(small, task=Stuck(2, 3, "focal"))
    assert len(fit(stuck, tmp_path / "c", epochs=9, schedule=Schedule(stop_after=2)).history) == 3


def test_the_plateau_schedule_is_torchs():
    optimiser = torch.optim.SGD([torch.zeros(1)], 1e-4)
    theirs = torch.optim.lr_scheduler.ReduceLROnPlateau(
        optimiser, patience=9, threshold=0, min_lr=1e-6
    )
    history = []
    for number, loss in enumerate([3, 2, *[2.5] * 12, 1, *[1] * 35]):
        history.append(Epoch(number, 0, loss, None, 0, 0))
        theirs.step(loss)
        assert Schedule("plateau").rate(1e-4, 0, 1, history) == pytest.approx(
            theirs.get_last_lr()[0]
        )
    assert theirs.get_last_lr() == [pytest.approx(1e-6)]


def test_a_fixed_grid_gives_each_whole_window_once_an_epoch(tmp_path):
    sites = scenes.write_sites(tmp_path, {"a": "train", "b": "val"}, shape=(130, 170))
    grid = {
        "train.window": 50,
        "train.overlap": 10,
        "train.batch": 4,
        "train.windows_per_epoch": None,
    }
    plan = scenes.study(scenes.write_pipeline(tmp_path, sites), grid).plan
    epochs = [
        [plan.blocks[row.block].box for rows in plan.rounds(n) for row in rows] for n in (0, 1)
    ]
    expected = [(top, left, 50, 50) for top in (0, 40, 80) for left in (0, 40, 80, 120)]
    assert sorted(epochs[0]) == sorted(epochs[1]) == expected
    assert epochs[0] != epochs[1]


def test_training_in_bf16_learns(small, tmp_path):
    assert fit(small, tmp_path / "c", compute=Compute(precision="bf16")).history[-1].val_score > 0.9


def test_divergence_is_an_error_that_names_the_learning_rate(small, tmp_path):
    with pytest.raises(InputError, match=r"diverged.*train\.lr"):
        fit(small, tmp_path / "c", lr=1e30)


def test_a_checkpoint_that_holds_code_is_not_run(tmp_path):
    torch.save({"weights": subprocess.Popen}, tmp_path / "checkpoint.pt")
    with pytest.raises(InputError, match="is damaged"):
        load_checkpoint(DiskFolder(tmp_path))


def test_models_and_training_import_without_the_geospatial_stack():
    program = """
import importlib, pkgutil, sys
sys.modules.update(dict.fromkeys("ray mlflow rasterio zarr xarray pydantic affine shapely".split()))
import dossel.models, dossel.training
for layer in dossel.models, dossel.training:
    for module in pkgutil.walk_packages(layer.__path__, layer.__name__ + "."):
        print(importlib.import_module(module.name).__name__)
"""
    assert "dossel.training.loop" in subprocess.check_output(
        [sys.executable, "-c", program], text=True
    )
