"""The networks for chips, their weights and their augmentation."""

import argparse
import itertools
import subprocess
from dataclasses import replace

import numpy as np
import pytest
import timm
import torch
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, PredefinedSplit
from sklearn.neighbors import BallTree

from dossel import InputError
from dossel.inference.chips import Scorer
from dossel.inference.loading import LazyNetwork
from dossel.models.chips.backbones import STUDY_BACKBONES, Backbone, timm_name
from dossel.models.chips.baselines import GRIDS
from dossel.models.chips.inputs import ChipInputs, periodic_coordinates, study_coordinates
from dossel.models.chips.registry import ChipArchitecture
from dossel.models.contrast import ContrastArchitecture
from dossel.models.weights import EncoderWeights, read_weights
from dossel.sampling.chip_scaling import ChipScaling
from dossel.training.chips import ChipTask
from dossel.training.presets import DRAWS, PRESETS, augmented

SMALL = ChipArchitecture("cnn", 3, "test_resnet", window=32, regions=3, features=4)


def inputs_for(plan, present=None, count=4):
    torch.manual_seed(0)
    present = torch.ones(count, plan.dates) if present is None else torch.tensor(present)
    count = len(present)
    frames = torch.randn(count, plan.dates, plan.bands, plan.window, plan.window)
    context = [present, torch.arange(count)[:, None] % 2, 50 * torch.rand(count, 3 + plan.features)]
    return ChipInputs.of(frames, torch.cat(context, dim=1), plan.dates)


@pytest.mark.parametrize("name", STUDY_BACKBONES)
def test_every_backbone_of_the_studies_takes_four_stacked_dates(name):
    with torch.device("meta"):
        backbone = Backbone(timm_name(name), 12, 224)
        assert backbone(torch.zeros(2, 12, 224, 224)).shape == (2, backbone.width)
        rgb = Backbone(timm_name(name), 3, 224).network.state_dict()
        EncoderWeights(name, rgb).load_into(backbone.network, ["red", "green", "blue"], dates=4)


@pytest.mark.parametrize(
    "name", ["test_vit", "test_convnext", "test_efficientnet", "swin_tiny_patch4_window7_224"]
)
def test_other_kinds_of_backbone_train_all_their_weights_and_embed(name):
    plan = replace(SMALL, encoder=name, window=64)
    network = plan.build()
    network(inputs_for(plan, count=2)).square().sum().backward()
    assert all(weights.grad is not None for weights in network.parameters())
    assert plan.embedder()(inputs_for(plan, count=2)).isfinite().all()


def test_the_studys_spellings_name_backbones():
    assert timm_name("se-resnext101") == "seresnext101_32x4d"
    assert timm_name("nasnet-a") == "nasnetalarge"
    assert timm_name("resnet-19") is None


def test_a_widened_stem_sees_equal_dates_as_the_pretrained_one_sees_one():
    narrow, wide = Backbone("test_resnet", 3, 32).eval(), Backbone("test_resnet", 12, 32).eval()
    EncoderWeights("any", narrow.network.state_dict()).load_into(
        wide.network, ["blue", "green", "red"], 4
    )
    images = torch.randn(2, 3, 32, 32)
    torch.testing.assert_close(wide(images.flip(1).repeat_interleave(4, dim=1)), narrow(images))


def test_the_tagger_has_the_studys_parameters():
    with torch.device("meta"):
        tagger = ChipArchitecture("tagger", 17, "vgg16").build()
    front, backbone = tagger.dates.encode
    assert sum(t.numel() for t in front.state_dict().values() if t.is_floating_point()) == 12
    assert sum(weights.numel() for weights in backbone.parameters()) == 14_714_688
    assert backbone.width == 8192
    assert sum(weights.numel() for weights in tagger.head.parameters()) == 139_281


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("name", ["lrcn", "cnn"])
def test_padding_has_no_effect(name, training):
    plan = replace(SMALL, name=name, dates=2)
    network, short = plan.build().train(training), inputs_for(plan, [[1, 1], [1, 0], [1, 1]])
    junk = 100 * torch.randn(3, 1, 3, 32, 32)
    padded = short._replace(
        frames=torch.cat([junk, short.frames, junk], dim=1),
        present=torch.nn.functional.pad(short.present, (1, 1)),
    )
    torch.testing.assert_close(network(padded), network(short))


def test_an_lrcn_tells_a_missing_year_from_none():
    plan = replace(SMALL, name="lrcn", dates=3)
    network, close = plan.build().eval(), inputs_for(plan, [[1, 1, 0]])
    apart = close._replace(frames=close.frames[:, [0, 2, 1]], present=close.present[:, [0, 2, 1]])
    assert not torch.allclose(network(close), network(apart))


@pytest.mark.parametrize("joining", ["mean", "stack", "lstm"])
def test_fusionnet_reads_each_combination_of_inputs_and_nothing_else(joining):
    fields = {
        "features": "features",
        "coordinates": "places",
        "region": "regions",
        "area": "hectares",
    }
    for wanted in itertools.product([False, True], repeat=len(fields)):
        kinds = list(itertools.compress(fields, wanted))
        plan = replace(SMALL, name="fusionnet", dates=2, joining=joining, inputs=kinds)
        network, inputs = plan.build().eval(), inputs_for(plan)
        for kind, field in fields.items():
            other = inputs._replace(**{field: getattr(inputs, field).roll(1, 0)})
            assert torch.equal(network(other), network(inputs)) == (kind not in kinds)


def test_the_studys_joined_width_and_coordinates():
    plan = replace(
        SMALL, name="fusionnet", inputs=["features", "region", "area"], regions=7, features=85
    )
    assert plan.build().head[0].in_features == 221
    middle = study_coordinates(torch.tensor([[11.35515, 9.30357]]))[0]
    assert middle.shape == (20,)
    assert middle[[0, 1, 10, 11]].tolist() == pytest.approx([0.4794, 0.8776] * 2, abs=1e-4)
    west, east = periodic_coordinates(torch.tensor([[5.0, -180], [5, 180]]))
    torch.testing.assert_close(west, east, atol=1e-3, rtol=0)


def test_a_regionmodel_routes_chips_and_gives_absent_regions_a_zero_gradient():
    plan = replace(SMALL, name="regionmodel", inputs=["features"])
    network, inputs = plan.build(), inputs_for(plan, count=3)  # one region has a single chip
    network(inputs).square().sum().backward()
    gradients = [[w.grad.any() for w in member.parameters()] for member in network.members]
    assert [any(some) for some in gradients] == [True, True, False]
    torch.testing.assert_close(network.eval()(inputs)[[1]], network.members[1](inputs.taking([1])))


def test_heat_is_the_class_activation_map():
    network = replace(SMALL, window=96).build().eval()
    scaling = ChipScaling([0] * 3, [1] * 3, [0] * 3, [1] * 3, False, False, 1)
    images, context = torch.rand(1, 1, 3, 96, 96), torch.ones(1, 5)
    network.requires_grad_(False)
    scorer = Scorer(LazyNetwork(network, precision="fp32"), ChipTask(3, False, 1, 96, scaling))
    threads = torch.get_num_threads()
    heat = scorer.heat((images.numpy(), np.zeros((1, 3), bool), context.numpy()))
    torch.set_num_threads(threads)
    last = network.dates.encode[1].network.forward_features(images[0])
    theirs = network.head(last.movedim(1, -1)).movedim(-1, 1)
    expected = torch.nn.functional.interpolate(theirs, 24, mode="bilinear")
    np.testing.assert_allclose(heat, expected, atol=1e-4)


@pytest.mark.parametrize("name", ["forest", "logistic"])
def test_baselines_are_scikit_learns_search_with_the_nearest_row_where_unsure(name, monkeypatch):
    monkeypatch.setitem(GRIDS["forest", "small"], "n_estimators", [5])
    rng = np.random.default_rng(0)
    features, places = rng.normal(size=(150, 4)), rng.uniform([-60, -180], [60, 180], (150, 2))
    labels = (features[:, :3] + rng.normal(size=(150, 3))).argmax(axis=1)
    context = np.column_stack([np.ones(150), np.zeros(150), places, np.zeros(150), features])
    inputs = ChipInputs.of(torch.zeros(150, 0), torch.tensor(context).float(), 1)
    plan = ChipArchitecture(
        name, 3, inputs=["features"], features=4, remembered=100, head_only=True
    )
    fitted, folds, marks = plan.build(), np.arange(100) % 5, np.eye(3, dtype=bool)[labels]
    fitted.search(inputs.taking(slice(100)), marks[:100], folds, "small", seed=1)
    reloaded = plan.build()
    reloaded.load_state_dict(fitted.state_dict())

    model = RandomForestClassifier(random_state=1) if name == "forest" else LogisticRegression()
    search = GridSearchCV(
        model, GRIDS[name, "small"], scoring="f1_macro", cv=PredefinedSplit(folds)
    )
    columns = fitted.columns(inputs).numpy()
    shares = np.column_stack(
        [search.fit(columns[:100], own).predict_proba(columns)[:, 1] for own in marks[:100].T]
    )
    _, two = BallTree(np.radians(places[:100]), metric="haversine").query(np.radians(places), 2)
    nearest = np.where(np.arange(150) < 100, two[:, 1], two[:, 0])
    sure, clear = shares.max(axis=1) > 0.5, np.diff(np.sort(shares))[:, -1] > 1e-4
    assert 0 < sure.sum() < 150
    expected = np.where(sure, shares.argmax(axis=1), labels[nearest])
    np.testing.assert_array_equal(reloaded(inputs).argmax(1)[clear], expected[clear])


class AttributeDict(dict):
    pass


@pytest.mark.parametrize("encoder", ["resnet18", "resnet50"])
def test_seco_checkpoints_load_in_both_layouts(encoder, tmp_path):
    network = timm.create_model(encoder, num_classes=0)
    stages = [
        getattr(network, n)
        for n in ("conv1", "bn1", "act1", "maxpool", "layer1", "layer2", "layer3", "layer4")
    ]
    bare = torch.nn.Sequential(*stages).state_dict()
    state = {f"encoder_q.{key}": tensor for key, tensor in bare.items()}
    state |= {
        "encoder_k.0.weight": torch.zeros(64, 3, 7, 7),
        "heads_q.0.0.weight": torch.zeros(1),
        "queue": torch.zeros(1),
    }
    lightning = {
        "state_dict": state,
        "callbacks": {argparse.Action: {}},
        "hyper_parameters": AttributeDict(a=argparse.Namespace(lr=1)),
    }
    for content in bare, lightning, network.state_dict():
        torch.save(content, tmp_path / "seco.ckpt")
        weights, fresh = (
            read_weights(tmp_path / "seco.ckpt"),
            timm.create_model(encoder, num_classes=0),
        )
        weights.load_into(fresh, ["red", "green", "blue"])
        assert weights.encoder == encoder
        torch.testing.assert_close(fresh.state_dict(), network.state_dict())


def test_code_in_a_checkpoint_is_not_run(tmp_path):
    class Touch:
        def __reduce__(self):
            return subprocess.call, (["touch", str(tmp_path / "touched")],)

    torch.save({"state_dict": {}, "extra": Touch()}, tmp_path / "seco.ckpt")
    with pytest.raises(InputError, match="cannot be read"):
        read_weights(tmp_path / "seco.ckpt")
    assert not (tmp_path / "touched").exists()


def test_each_space_of_seasonal_contrast_has_its_own_positive():
    network = ContrastArchitecture("test_resnet", 3, 32, queue=5, momentum=0.9).build().eval()
    views = torch.randn(2, 4, 3, 32, 32)
    logits, queries = network(views) * 0.07, network.query(views[:, 0])
    for space in range(3):
        keys = network.key(views[:, 1 + space])[:, space]
        torch.testing.assert_close(logits[:, space, 0], (queries[:, space] * keys).sum(1))
    assert (logits[:, 0, 1:3] < -1).all()  # in the first space, no view of the place counts against
    assert (logits[:, 1:, 1:3] > -1).all()


@pytest.mark.parametrize("preset", PRESETS)
def test_a_preset_treats_all_dates_alike_and_varies_between_chips(preset):
    torch.manual_seed(0)
    one = 0.2 + 0.5 * torch.rand(1, 3, 40, 40)
    varied = augmented(one.repeat(64, 2, 1, 1), preset, torch.rand(64, DRAWS), 40, bands=3)
    torch.testing.assert_close(varied[:, :3], varied[:, 3:])
    kinds = len((varied * 20).round().sum(1).unique(dim=0))
    assert kinds == {"none": 1, "flip": 4, "turns": 8}.get(preset, max(kinds, 9))
    if preset in ("affine", "turns"):
        assert varied.max() < 0.71  # no white border


def test_the_window_is_cut_anywhere_in_the_chip():
    images = torch.arange(36.0).view(1, 1, 6, 6).repeat(200, 1, 1, 1)
    cut = augmented(
        images, "none", torch.rand(200, DRAWS, generator=torch.Generator().manual_seed(0)), 4, 1
    )
    assert set(cut[:, 0, 0, 0].round().tolist()) == {0, 1, 2, 6, 7, 8, 12, 13, 14}
    torch.testing.assert_close(cut - cut[..., :1, :1], images[..., :4, :4], atol=1e-4, rtol=0)
