"""Search spaces and searchers, without any training."""

import json
import math
import statistics
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import dossel
from dossel import InputError
from dossel.config.loading import read_yaml
from dossel.tuning.importance import importances
from dossel.tuning.ranges import Range
from dossel.tuning.searchers import Searcher
from dossel.tuning.space import Space
from dossel.tuning.trials import Trial
from dossel.workflows.tune.checks import check_space
from dossel.workflows.tune.settings import heeded, meaning
from tests import scenes

PIPELINES = Path(__file__).parents[1] / "pipelines"
NNI = pytest.param("nni", marks=pytest.mark.nni)
DRAWS = (np.arange(2000) + 0.5) / 2000


def entry(kind, *values):
    return {"_type": kind, "_value": list(values)}


def space_of(content):
    return Space.of(content, dossel.Pipeline, "space.json")


NESTED = {
    "train.optimiser": entry(
        "choice",
        {"_name": "sgd", "lr": entry("loguniform", 1e-5, 1)},
        {"_name": "muon", "train.clip": entry("uniform", 1, 2), "lr": entry("choice", 0.1, 0.2)},
    ),
    "train.weight_decay": entry("uniform", 0, 1),
    "train.seed": entry("randint", 0, 1000),
}


def search(method, count, seed, earlier=()):
    """The best is SGD at 0.01, with a decay of 0.3. The seed plays no part."""
    space, trials = space_of(NESTED), list(earlier)
    searcher = Searcher(method, space, seed, trials)
    for number in range(len(trials) + 1, count + 1):
        settings = space.settings(draws := searcher.propose(number))
        miss = abs(math.log10(settings["train.lr"]) + 2) + 3 * abs(
            settings["train.weight_decay"] - 0.3
        )
        trials.append(Trial(number, draws, settings, "finished", score=math.exp(-miss)))
        searcher.learn(trials[-1])
    return trials


@pytest.mark.parametrize(
    ("kind", "values", "expected"),
    [
        ("uniform", [2, 5], stats.uniform(2, 3)),
        ("loguniform", [1e-4, 0.1], stats.loguniform(1e-4, 0.1)),
        ("normal", [3, 2], stats.norm(3, 2)),
        ("lognormal", [-4, 0.5], stats.lognorm(0.5, scale=math.exp(-4))),
    ],
)
def test_ranges_follow_scipys_distributions_and_their_steps_round_them(kind, values, expected):
    plain = expected.ppf(DRAWS)
    np.testing.assert_allclose([Range.of(kind, values).at(d) for d in DRAWS], plain, rtol=1e-5)
    step = expected.std() / 2
    rounded = np.clip(
        np.round(plain / step) * step, *(values if "uniform" in kind else (None, None))
    )
    stepped = Range.of(f"q{kind}", [*values, step])
    np.testing.assert_allclose([stepped.at(draw) for draw in DRAWS], rounded)


@pytest.mark.parametrize(
    ("kind", "values", "expected"),
    [
        ("randint", [3, 6], [3, 4, 5]),
        ("quniform", [0, 10, 2.5], [0, 2.5, 5, 7.5, 10]),
        ("quniform", [2, 10, 5], [2, 5, 10]),
        ("qloguniform", [1, 40, 10], [1, 10, 20, 30, 40]),
    ],
)
def test_a_grid_takes_each_step_once(kind, values, expected):
    found = Range.of(kind, values)
    assert [found.at(draw) for draw in found.steps()] == expected
    assert {found.at(draw) for draw in [0, *DRAWS, 1]} == set(expected)


def test_nested_choices_set_their_own_keys_only():
    models = [{"_name": "unet", "depth": entry("randint", 2, 4)}, {"_name": "mlp"}]
    labelled = [{"_name": "long", "train.epochs": 9}, {"_name": "usual"}]
    space = space_of({"model": entry("choice", *models), "length": entry("choice", *labelled)})
    unets = [{"model.name": "unet", "model.depth": depth} for depth in (2, 3)]
    assert [space.settings(draws) for draws in space.grid()] == [
        model | length
        for model in [*unets, {"model.name": "mlp"}]
        for length in ({"train.epochs": 9}, {})
    ]


@pytest.mark.parametrize("method", ["grid", "random", "tpe", NNI])
def test_a_small_space_is_tried_once_and_then_ends(method):
    space = space_of({"train.batch": entry("choice", 8, 16), "train.seed": entry("randint", 0, 3)})
    searcher = Searcher(method, space, 0, [])
    *tried, last = (searcher.propose(number) for number in range(7))
    assert len({tuple(space.settings(draws).values()) for draws in tried}) == 6
    assert last is None


def test_a_model_is_not_tried_again_for_keys_that_it_does_not_heed(tmp_path):
    sites = [{"name": "a", "images": "a.tif"}]
    pipeline = dossel.load_pipeline(scenes.write_pipeline(tmp_path, sites))
    models, losses = (
        entry("choice", "forest", "unet"),
        entry("choice", "focal", pipeline.train.loss),
    )
    space = space_of({"model.name": models, "train.loss": losses})
    check_space(space, pipeline, "space.json")
    searcher = Searcher("grid", space, 0, [], partial(meaning, pipeline))
    *tried, last = (searcher.propose(number) for number in range(4))
    assert [heeded(pipeline, space.settings(draws)) for draws in tried] == [
        {"model.name": "forest"},
        {"model.name": "unet", "train.loss": "focal"},
        {"model.name": "unet", "train.loss": pipeline.train.loss},
    ]
    assert last is None


@pytest.mark.parametrize("method", ["tpe", NNI])
def test_tpe_beats_chance_also_after_resuming(method):
    def late_scores(method):
        runs = (search(method, 50, seed, search(method, 35, seed)) for seed in range(5))
        return statistics.mean(trial.score for trials in runs for trial in trials[35:])

    assert late_scores(method) > 1.5 * late_scores("random")


def test_importance_goes_to_the_keys_that_matter():
    shares = importances(search("random", 80, 0))
    assert set(list(shares)[:2]) == {"train.lr", "train.weight_decay"}
    assert shares["train.seed"] < 0.1


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"lr": entry("uniform", 0, 1)}, "'lr' is no key of the pipeline"),
        ({"train.lrr": entry("uniform", 0.1, 1)}, "train.lrr: unknown key. Did you mean 'lr'"),
        ({"train.lr": entry("logunifrom", 0.1, 1)}, "Did you mean 'loguniform'"),
        ({"train.lr": entry("loguniform", 0, 1)}, r"train.lr: .*rising from above 0"),
        ({"train.lr": entry("quniform", 0, 1)}, r"\[low, high, q\]"),
        ({"train.lr": {"_type": "choice"}}, "train.lr needs a _type, and a list"),
        ({"train.loss": entry("choice", "focal", "dice")}, "train.loss: got 'dice'"),
        ({"train.batch": entry("randint", 0, 9)}, "train.batch: got 0"),
        ({"data.holdout.seed": entry("randint", 0, 9)}, "score trials on different data"),
        ({"train.lr": 0.1}, "must vary"),
        (
            {"model.name": entry("choice", "unet", "resunet"), "model.trees": 5},
            "model.trees, with no effect on any model",
        ),
    ],
)
def test_a_faulty_space_is_refused_before_any_work(tmp_path, content, message):
    (tmp_path / "space.json").write_text(json.dumps(content, indent="\t"), encoding="utf-8-sig")
    pipeline = scenes.write_pipeline(tmp_path, [{"name": "a", "images": "absent.tif"}])
    with pytest.raises(InputError, match=rf"(?s)space\.json.*{message}"):
        dossel.tune(pipeline, tmp_path / "space.json", tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("name", "points"),
    [
        ("drivers", 0),
        ("drivers-fusionnet-grid", 9),
        ("drivers-lrcn-grid", 15),
        ("drivers-presets", 4),
        ("segmentation", 0),
    ],
)
def test_the_shipped_spaces_fit_their_pipelines(tmp_path, name, points):
    own = scenes.write_pipeline(tmp_path, [{"name": "a", "images": "a.tif"}], sections={})
    pipeline = dossel.load_pipeline(
        PIPELINES / "forest-loss-drivers.yaml" if "drivers" in name else own
    )
    space = Space.of(read_yaml(PIPELINES / f"spaces/{name}.json", "space"), type(pipeline), name)
    check_space(space, pipeline, name)
    assert len(space.grid() or ()) == points
