"""Small runs of the chip studies' pipelines on simulated chips, and the default on real ones."""

import numpy as np
import pandas as pd
import pytest

import dossel
from tests import chips
from tests.system.test_studies import PIPELINES

DRIVERS = [(150, 40, 40), (40, 150, 40), (40, 40, 150), (150, 150, 40), (40, 150, 150)]
SMALL = {"model.pretrained": False, "train.window": 32, "train.epochs": 2}


def run_beside(folder, name, overrides):
    (folder / name).write_text((PIPELINES / name).read_text())
    return dossel.run(folder / name, folder / "out", overrides=overrides, progress=False)


@pytest.fixture(scope="module")
def drivers(tmp_path_factory):
    """The study's layout, with its quirks."""
    folder, rng = tmp_path_factory.mktemp("drivers"), np.random.default_rng(0)
    for split, count in ("train", 72), ("val", 18), ("test", 18):
        rows = []
        for number in range(count):
            label, event = number % 6, f"{number:04}_yr-2012_latlon--3.69_{number}.15"
            for file in [
                "composite",
                *[f"{year}_annual" for year in (2013, 2014, 2016)][: number % 4],
            ]:
                pixels = chips.picture(DRIVERS[label % 5], rng, 40)
                chips.write_picture(
                    folder / f"data/curtis_v5/{split}/{event}/rgb/{file}.png", pixels
                )
            features = {f"Fire_Count_{n}": (label == n) + rng.normal(0, 0.05) for n in range(5)}
            features |= {"Goode_NetMean": -3.4e38, "Tree_cover2000_10kMax": 80}
            place = {"longitude": rng.uniform(-90, 90), "latitude": rng.uniform(-40, 60)}
            path = "None" if number == 7 else f"/cluster/curtis_v5/{split}/{event}"
            rows.append(
                {
                    "label": label,
                    "region": number // 6 % 3,
                    " GoodeR_ID": number,
                    **place,
                    **features,
                    "loss_area": 1000,
                    "image_paths": path,
                }
            )
        pd.DataFrame(rows).to_csv(folder / f"data/curtis_v5/{split}_v5.csv")
    return folder


@pytest.mark.parametrize("over_years", [False, True])
def test_forest_loss_drivers_runs_small(drivers, over_years):
    small = SMALL | {
        "model.encoder": "test_resnet",
        "train.resize": 40,
        "train.epochs": 15,
        "train.lr": 0.005,
    }
    if over_years:
        event = "data/curtis_v5/{split}/{image_paths|name}/rgb"
        small |= {
            "data.image": f"{event}/*_annual.png",
            "data.fallback": f"{event}/composite.png",
            "model.dates": "lstm",
        }
    scores = run_beside(drivers, "forest-loss-drivers.yaml", small).metrics["test"]
    assert (scores["overall"]["count"], list(scores["regions"])) == (14, ["EU", "LA", "NA"])
    assert scores["overall"]["by_area"]["count"] == pytest.approx(14 * 22.5)
    assert scores["overall"]["accuracy"] > 0.9


def test_the_drivers_baseline_runs_small_and_refuses_labels_counted_from_one(drivers):
    name = "forest-loss-drivers-baseline.yaml"
    assert chips.accuracy(run_beside(drivers, name, {"model.name": "logistic"})) == 1
    with pytest.raises(dossel.InputError, match="no training row has commodity"):
        run_beside(drivers, name, {"data.where.label": [1, 2, 3, 4, 5]})


def test_the_default_tags_the_planet_sample(real_data, tmp_path):
    folder = real_data / "planet-amazon-sample"
    data = {
        "table": folder / "train_v2.csv",
        "image": f"{folder}/train/{{image_name}}.jpg",
        "label": "tags",
    }
    pipeline = {"name": "planet", "task": "tagging", "data": data}
    with pytest.raises(dossel.InputError, match="39,679 of 40,479 rows have no image"):
        dossel.run(pipeline, tmp_path, progress=False)
    try:
        dossel.fetch(pipeline)
    except dossel.InputError as error:
        pytest.skip(str(error))
    results = dossel.run(pipeline, tmp_path, overrides={"data.missing": "skip"}, progress=False)
    assert results.metrics["test"]["overall"]["f2"] > 0.85
