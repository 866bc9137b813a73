"""Each quick way gives what the plain way gives."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from dossel.inference.loading import LazyNetwork
from dossel.inference.lookup import looked_up
from dossel.models.chips.registry import ChipArchitecture
from dossel.models.hyperbolic import asinh, fine_asinh, sinh
from dossel.models.registry import Architecture
from dossel.sampling.chip_scaling import ChipScaling
from dossel.training.chips import ChipTask
from dossel.training.device import Device, repeatable
from dossel.training.inputs import as_inputs, levelled
from dossel.training.presets import PRESETS
from dossel.training.segmentation import Segmentation
from dossel.training.step import Stepper
from dossel.training.task import Batch
from dossel.training.team import Team
from tests.test_chip_models import inputs_for

LARGEST = float(np.float32(1e18))


@pytest.mark.parametrize("threads", [1, 4])  # with few, numpy may take over
@given(st.lists(st.floats(-LARGEST, LARGEST, width=32, allow_subnormal=False), min_size=1))
def test_the_hyperbolic_functions_match_double_precision(threads, numbers):
    values, exact = torch.tensor(numbers), np.arcsinh(numbers)
    with repeatable(threads):
        np.testing.assert_allclose(asinh(values), exact, rtol=1e-6, atol=3e-7)
        np.testing.assert_allclose(fine_asinh(values), exact, rtol=5e-5)
        np.testing.assert_allclose(sinh(torch.tensor(exact).float()), numbers, rtol=1e-5, atol=3e-7)


@pytest.mark.parametrize("dtype", ["uint8", "int8", "uint16", "int16"])
def test_a_table_gives_the_inputs_that_training_works_out(dtype):
    rng, limits = np.random.default_rng(0), np.iinfo(dtype)
    stored = rng.integers(limits.min, limits.max, (3, 20, 30), dtype, endpoint=True)[:, 2:, 5:]
    valid, curves = rng.random((18, 25)) < 0.8, rng.uniform(0.01, 2, (5, 3)).astype(np.float32)
    pixels, imaged, scaling = (torch.from_numpy(one)[None] for one in (stored, valid, curves))
    plain = as_inputs(levelled(pixels, scaling), imaged)
    assert torch.equal(looked_up(stored, valid, curves), plain)


def test_folding_batch_norms_changes_neither_the_logits_nor_the_given_network():
    network, images = Architecture("resunet", 3, 2, width=4).build(), torch.randn(2, 3, 32, 32)
    network(3 * images + 1)  # gives the norms statistics
    names = list(network.eval().state_dict())
    folded, _ = LazyNetwork(network, precision="fp32").ready()
    assert not any(isinstance(module, torch.nn.BatchNorm2d) for module in folded.modules())
    torch.testing.assert_close(folded(images), network(images))
    assert list(network.state_dict()) == names


def test_differences_are_those_of_each_bands_neighbouring_dates():
    matrix, images = torch.randn(2, 2), torch.randn(1, 6, 4, 4)
    plan = Architecture("slimunet", 6, 2, dates=3, differences=True, whitening=matrix.tolist())
    series = images.unflatten(1, (2, 3))
    whitened = torch.einsum("nbdyx,bc->ncdyx", series.sinh().diff(dim=2), matrix / 2).asinh()
    layers = [layer.flatten(1, 2) for layer in (series, 2 * series.diff(dim=2), whitened)]
    torch.testing.assert_close(plan.build()[0](images), torch.cat(layers, dim=1))


@pytest.mark.parametrize("name", ["cnn", "lrcn"])
def test_knowing_that_no_date_is_missing_changes_nothing(name):
    plan = ChipArchitecture(name, 3, "test_resnet", dates=3, window=32)
    network, inputs = plan.build().eval(), inputs_for(plan)
    torch.testing.assert_close(network(inputs._replace(complete=True)), network(inputs))


def step_without_values(network, task, *shapes):
    """The meta device holds no values, so a step that waits for one fails, as in a CUDA graph."""
    device = Device(torch.device("meta"), bf16=False)
    batch = Batch(*(torch.empty(4, *shape, dtype=kind, device="meta") for shape, kind in shapes))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Device, "autocast", lambda _: torch.autocast("cpu", enabled=False))
        patch.setattr(torch, "autocast", lambda *_, **__: torch.enable_grad())
        patch.setattr(torch, "_fused_adam_", lambda *_, **__: None)  # it has no meta kernel
        step = Stepper(
            device.adopt(network), task, device, Team(), weight_decay=0, optimiser="muon"
        )
        draws = torch.empty(4, task.draws, device="meta")
        step(batch, draws, 0.1)
        for owner, copy_from_host in (torch, "tensor"), (torch.Tensor, "new_tensor"):
            patch.setattr(owner, copy_from_host, None)
        return step(batch, draws, 0.1)


def chip_step(name, task):
    plan = ChipArchitecture(name, 3, "test_resnet", dates=2, window=32, regions=2)
    plan = replace(plan, inputs=["coordinates", "globe", "area"] * (name == "fusionnet"))
    shapes = ((2, 3, 32, 32), torch.uint8), ((3,), torch.bool), ((6,), torch.float32)
    return step_without_values(plan.build(), task, *shapes)


SCALING = ChipScaling.of(np.arange(300.0).reshape(3, -1), ["red", "green", "blue"], "data", 1)
TASK = ChipTask(3, False, 2, 32, SCALING, complete=True)


@pytest.mark.parametrize("name", ["cnn", "lrcn", "fusionnet"])
def test_a_static_chip_step_never_waits_for_its_device(name):
    static = [task for preset in PRESETS if (task := replace(TASK, preset=preset)).static]
    assert len(static) == 4
    assert all(chip_step(name, task).is_meta for task in static)


@pytest.mark.parametrize("change", [{"complete": False}, {"preset": "sap"}])
def test_the_other_chip_steps_do_wait_and_are_not_replayed(change):
    task = replace(TASK, **change)
    assert not task.static
    with pytest.raises(NotImplementedError, match=r"nonzero|data-independent"):
        chip_step("cnn", task)


def test_a_committees_step_never_waits_for_its_device():
    plan = Architecture("slimunet", 4, 2, 4, 2, dates=2, differences=True, members=2)
    task = Segmentation(2, 2, "bce_dice", by_site=True, members=2)
    shapes = ((4, 32, 32), torch.uint16), ((32, 32), torch.uint8), ((5, 4), torch.float32)
    assert step_without_values(plan.build(), task, *shapes).is_meta
