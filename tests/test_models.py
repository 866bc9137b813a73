"""Every model in the registry, alone and through `run` and `predict`."""

import copy
import json

import numpy as np
import pytest
import torch
from scipy import ndimage
from sklearn.ensemble import RandomForestClassifier

import dossel
from dossel import InputError
from dossel.inference.mapper import _by_majority, _probabilities
from dossel.models.registry import Architecture, Fitted, family, model_names
from dossel.models.segmentation.slim import Committee
from dossel.models.weights import widened_stem
from dossel.training.device import choose_device
from tests import scenes

BANDS = ["blue", "nir", "swir2"]


def small(name, classes=3, width=4, depth=4, dates=2):
    bands = len(family(name).reads) or 3
    torch.manual_seed(0)
    return Architecture(
        name, bands * dates, classes, width, depth, dates, differences=True, trees=5
    ).build(), bands * dates


@pytest.mark.parametrize("name", model_names())
def test_every_model_keeps_any_size_trains_all_its_weights_and_reloads(name):
    network, channels = small(name)
    if isinstance(network, Fitted):
        network.fit(np.random.default_rng(0).random((99, channels), "f4"), np.arange(99) % 3, 0)
    for weights in network.parameters():  # some start at zero, which would stop others' gradients
        weights.data += 0.01
    for shape in (64, 64), (200, 200), (37, 5):
        images = torch.randn(2, channels, *shape)
        logits = network(images)
        assert logits.shape == (2, 3, *shape)
        assert logits.isfinite().all()
        if not isinstance(network, Fitted):
            logits.square().sum().backward()
    assert all(weights.grad.any() for weights in network.parameters())
    other, _ = small(name)
    other.load_state_dict(network.state_dict())
    assert torch.equal(other.eval()(images), network.eval()(images))


@pytest.mark.parametrize(
    ("name", "width"),
    [
        (name, width)
        for name in model_names()
        for width in (3, 4, 6)
        if "width" in family(name).settings
    ],
)
def test_the_fast_memory_format_gives_the_right_gradients(name, width):
    network, channels = small(name, 2, width, 2)
    images, exact = torch.randn(8, channels, 32, 32), copy.deepcopy(network).double()
    exact(images.double()).square().mean().backward()
    choose_device(False).adopt(network)(images).square().mean().backward()
    for ours, theirs in zip(network.parameters(), exact.parameters(), strict=True):
        assert (ours.grad - theirs.grad).norm() < 0.03 * theirs.grad.norm() + 1e-6


@pytest.mark.parametrize(
    ("name", "published"), [("resunet", 2_068_554), ("unet", 1_933_866), ("sharpmask", 221_386)]
)
def test_the_studys_networks_have_its_sizes(name, published):
    network = Architecture(name, 14, 2, dates=2).build()
    assert sum(weights.numel() for weights in network.parameters()) == pytest.approx(published, 0.1)


def test_the_forest_gives_scikit_learns_probabilities():
    rng = np.random.default_rng(0)
    pixels, images = rng.normal(size=(500, 6)).astype("f4"), torch.randn(1, 6, 20, 30)
    labels = 2 * (pixels[:, 0] * pixels[:, 1] > 0).astype(np.uint8)  # the second class is absent
    network, _ = small("forest")
    network.fit(pixels, labels, seed=3)
    theirs = RandomForestClassifier(5, max_features=3, random_state=3).fit(pixels, labels)
    expected = theirs.predict_proba(images[0].flatten(1).T.numpy())
    np.testing.assert_allclose(
        network(images)[0].softmax(0)[[0, 2]].flatten(1).T, expected, atol=1e-5
    )
    looped = network.state_dict()
    looped["nodes"][0, 1] = 0
    with pytest.raises(RuntimeError, match="do not form trees"):
        network.load_state_dict(looped)


def test_the_majority_filter_is_scipys():
    torch.manual_seed(0)
    shares = torch.rand(2, 30, 30).softmax(0)
    filtered = _by_majority(shares, torch.ones(1, 30, 30, dtype=bool), 3).argmax(0)
    expected = ndimage.median_filter(shares.argmax(0).numpy(), 3)
    np.testing.assert_array_equal(filtered[1:-1, 1:-1], expected[1:-1, 1:-1])


def test_a_committee_trains_its_members_apart_and_maps_with_their_mean():
    committee, images = (
        Architecture("slimunet", 3, 2, 4, 2, members=8).build(),
        torch.randn(2, 3, 20, 12),
    )
    opinions = committee.eval()[1].train(False)
    opinions.training = True  # its members still use their running statistics
    each = committee(images.repeat(8, 1, 1, 1)).softmax(1).unflatten(0, (8, 2))
    assert not torch.allclose(each[0], each[1])
    torch.testing.assert_close(committee.eval()(images).softmax(1), each.mean(0))
    pixelwise = torch.nn.Conv2d(3, 2, 1)  # however it is turned, it gives the same map
    torch.testing.assert_close(
        Committee([pixelwise] * 8).eval()(images), pixelwise(images).log_softmax(1)
    )


def test_with_flips_a_mirrored_tile_gives_the_mirrored_map():
    (network, channels), device = small("unet"), choose_device(False, "fp32")
    images = torch.randn(1, channels, 32, 48)
    plain, mirrored = (
        _probabilities(network.eval(), tile, device, True) for tile in (images, images.flip(-1))
    )
    torch.testing.assert_close(plain, mirrored.flip(-1))


def test_pretrained_filters_go_to_bands_by_name():
    rgb = torch.randn(8, 3, 3, 3)
    stem = widened_stem(rgb, ["Blue", "nir", "red"], dates=2)
    expected = torch.stack([rgb[:, 2], rgb.mean(1), rgb[:, 0]], 1) / 2
    torch.testing.assert_close(stem[:, 0::2], expected)
    torch.testing.assert_close(stem[:, 1::2], expected)


@pytest.fixture(scope="module")
def burns(tmp_path_factory):
    folder = tmp_path_factory.mktemp("burns")
    sites = scenes.write_change_sites(folder, {"a": "train", "b": "val", "c": "test"})
    return scenes.write_pipeline(folder, sites, bands=BANDS)


@pytest.mark.parametrize(
    "model",
    [
        {"name": "forest", "trees": 10, "pixels": 2000},
        {"name": "dnbr"},
        {"name": "mlp"},
        {"name": "siamese", "width": 4, "depth": 2},
    ],
    ids=lambda model: model["name"],
)
def test_other_kinds_of_model_run_and_predict(burns, model):
    out = burns.parent / "out"
    results = dossel.run(burns, out, overrides={"model": model}, progress=False)
    assert scenes.f1(results) > 0.95
    again = dossel.predict(results.model, burns, burns.parent / "again", progress=False)
    assert again.metrics["test"] == results.metrics["test"]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"model": {"name": "forest", "width": 8}}, "model.width is 8, but has no effect"),
        ({"model": {"name": "timm_unet", "encoder": "resnet81"}}, "Did you mean 'resnet18'"),
        ({"model": {"name": "dnbr"}, "data.bands": ["a", "nir", "c"]}, "lacks swir2"),
        ({"model.majority": 4}, "Give an odd number"),
    ],
)
def test_settings_that_cannot_work_are_refused_at_once(burns, tmp_path, overrides, message):
    with pytest.raises(InputError, match=message):
        dossel.run(burns, tmp_path, overrides=overrides, progress=False)
    assert not (tmp_path / ".dossel/cubes").exists()


def test_training_carries_on_from_an_earlier_model(trained, tmp_path):
    sites = scenes.write_sites(tmp_path, {"new": "train", "check": "val", "held": "test"})
    brief = {"epochs": 1, "window": 32, "windows_per_epoch": 16, "lr": 1e-5}
    sections = {"train": brief | {"start_from": str(trained[1].model)}}
    pipeline = scenes.write_pipeline(
        tmp_path, sites, sections=sections, classes={"cleared": 2, "forest": 1}
    )
    first_start = {"model.pretrained": False, "model.majority": 1}  # as retraining repeats them
    results = dossel.run(pipeline, tmp_path / "out", overrides=first_start, progress=False)
    assert scenes.f1(results) > 0.9  # one tiny step cannot have taught it that
    before, after = (
        json.loads((run.model / "model.json").read_text()) for run in (trained[1], results)
    )
    assert [after[key] for key in ("classes", "normalisation")] == [
        before[key] for key in ("classes", "normalisation")
    ]
    assert len(after["ground"]) == 4
    assert "may lean high" not in results.report.read_text()
    for wrong, message in (
        ({"model.depth": 3}, "has no effect with train.start_from"),
        ({"train.start_from": "out/model"}, "would be lost"),
    ):
        with pytest.raises(InputError, match=message):
            dossel.run(pipeline, tmp_path / "out", overrides=wrong, progress=False)
    onto_old = {"data.sites.0.split": "test", "data.sites.2.split": "train"}
    assert (
        "may lean high"
        in dossel.run(
            pipeline, tmp_path / "out", overrides=onto_old, progress=False
        ).report.read_text()
    )
