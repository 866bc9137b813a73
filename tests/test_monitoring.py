import shutil

import numpy as np
import pandas as pd
import pyogrio
import pytest
import shapely

import dossel
from dossel import InputError
from dossel.alerts.ledger import Ledger
from dossel.cli import main
from dossel_crowd.campaign import open_campaign
from dossel_crowd.chips import chip_table
from dossel_crowd.review import decide
from tests import chips, scenes

DAYS = "2021-01-01", "2021-02-01", "2021-03-01", "2021-04-01"
PLOTS = {
    "lasting": (10, 10, 20, 20),
    "passing": (10, 60, 10, 20),
    "clouded": (60, 10, 20, 10),
    "known": (60, 60, 12, 12),
    "small": (100, 10, 3, 3),
    "late": (95, 80, 24, 24),
}
SHOWN = [
    [],
    ["lasting", "passing", "clouded", "known", "small"],
    ["lasting", "clouded", "known", "small"],
    ["lasting", "clouded", "known", "small", "late", "passing"],
]


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """Of change, and of drivers, which tells large clearings from small ones."""
    folder = tmp_path_factory.mktemp("models")
    sites = scenes.write_change_sites(folder, {"a": "train", "b": "val"})
    sections = scenes.QUICK | {"train": scenes.QUICK["train"] | {"epochs": 4}}
    change = dossel.run(scenes.write_pipeline(folder, sites, sections=sections), folder / "out")
    rng, rows = np.random.default_rng(0), []
    for number in range(60):
        height, width = rng.integers(*[(8, 17), (20, 27)][number % 2], 2)
        cleared = np.zeros((32, 32), bool)
        cleared[16 - height // 2 :, 16 - width // 2 :][:height, :width] = True
        scenes.write_raster(folder / f"images/{number}.tif", scene(cleared, rng))
        rows.append({"name": number, "label": ["small", "large"][number % 2]})
    sections = {"model": chips.TINY | {"name": "cnn"}, "train": {"lr": 0.01}}
    table = chips.write_pipeline(
        folder, rows, sections=sections, image="images/{name}.tif", bands=scenes.BANDS
    )
    return change.model, dossel.run(table, folder / "drivers").model


def scene(cleared, rng):
    spectra = np.moveaxis(scenes.SPECTRA[[0, 2]][cleared * 1], -1, 0)
    return (spectra + rng.normal(0, 60, spectra.shape)).astype(np.uint16)


def write_area(folder, models, dates, **settings):
    for time, day in enumerate(DAYS[:dates]):
        cleared = np.zeros((128, 128), bool)
        for top, left, height, width in (PLOTS[name] for name in SHOWN[time]):
            cleared[top : top + height, left : left + width] = True
        image = scene(cleared, np.random.default_rng(time))
        image[:, 50:90, :30] *= time != 1
        scenes.write_raster(folder / f"{day}.tif", image, nodata=0)
    if not (folder / "known.gpkg").exists():
        scenes.write_polygons(folder / "known.gpkg", [("old", scenes.pixel_box(58, 58, 16, 16))])
    site = {
        "name": "area",
        "region": "=Pará",
        "images": {day: f"{day}.tif" for day in DAYS[:dates]},
    }
    monitor = {"change": str(models[0]), "drivers": str(models[1]), "known": "known.gpkg"}
    sections = {"monitor": monitor | {"min_ha": 2, "sure": 0} | settings}
    return scenes.write_pipeline(folder, [site], sections=sections, classes=None)


def alerts(pipeline):
    """By plot and date."""
    ledger = Ledger.open(dossel.monitor(pipeline, pipeline.parent / "out", progress=False).alerts)
    plots = {name: scenes.pixel_box(*box, "EPSG:4326") for name, box in PLOTS.items()}
    names = [
        next(n for n, plot in plots.items() if plot.contains(s.centroid)) for s in ledger.shapes
    ]
    return ledger.rows.set_index([names, "detected"])


def test_alerts_keep_their_ids_while_later_scenes_settle_them(models, tmp_path):
    first = alerts(write_area(tmp_path, models, 2))
    assert first["status"].to_dict() == dict.fromkeys(
        [("lasting", DAYS[1]), ("passing", DAYS[1])], "detected"
    )
    assert first["area_ha"]["lasting"].item() == pytest.approx(20 * 20 * 0.09, rel=0.1)

    pipeline = write_area(tmp_path, models, 4)
    last = alerts(pipeline)
    assert last["status"].to_dict() == {
        ("lasting", DAYS[1]): "confirmed",
        ("passing", DAYS[1]): "rejected",
        ("clouded", DAYS[2]): "confirmed",
        ("passing", DAYS[3]): "detected",
        ("late", DAYS[3]): "detected",
    }
    assert last["last_clear"]["clouded"].item() == DAYS[0]
    assert last["id"][first.index].equals(first["id"])
    assert [last["driver"][name].item() for name in ("late", "clouded")] == ["large", "small"]

    table = pd.read_csv(tmp_path / "out/hectares.csv")
    assert set(table["region"]) == {"'=Pará"}
    for status, own in last.groupby("status"):
        assert table[f"{status}_ha"].sum() == pytest.approx(own["area_ha"].sum(), abs=0.02)

    before = scenes.digests(tmp_path / "out")
    assert not dossel.monitor(pipeline, tmp_path / "out", progress=False).changed
    assert scenes.digests(tmp_path / "out") == before


def test_a_call_that_is_cut_short_ends_as_an_undisturbed_one(models, tmp_path, monkeypatch):
    whole, save, saves = alerts(write_area(tmp_path / "whole", models, 4)), Ledger.save, []

    def dies_at_the_second(ledger):
        saves.append(ledger)
        if len(saves) == 2:
            raise KeyboardInterrupt
        save(ledger)

    monkeypatch.setattr(Ledger, "save", dies_at_the_second)
    pipeline = write_area(tmp_path / "cut", models, 4)
    with pytest.raises(KeyboardInterrupt):
        alerts(pipeline)
    pd.testing.assert_frame_equal(alerts(pipeline), whole)


def test_people_overrule_a_later_scene_and_their_columns_are_kept(models, tmp_path, capsys):
    pipeline, out = write_area(tmp_path, models, 2, sure=1), tmp_path / "out"
    assert main(["monitor", str(pipeline), "--out", str(out)]) == 0
    assert "2 detected; 2 new" in capsys.readouterr().out
    ledger, passing = Ledger.open(out / "alerts.gpkg"), alerts(pipeline)["id"]["passing"].item()
    ledger.rows["visited_by"], ledger.rows["driver"] = "Ibama", "mining"
    ledger.rows["fined"], ledger.rows["visits"] = True, 2
    ledger.save()
    with open_campaign(out / "crowd") as campaign:
        queued = chip_table(campaign).set_index("id")["number"]
        assert set(queued.index) == set(ledger.rows["id"])
        decide(campaign, int(queued[passing]), 1, "")

    found = alerts(write_area(tmp_path, models, 3, sure=1)).xs(DAYS[1], level="detected")
    assert [found[name].dtype.kind for name in ("fined", "visits")] == ["b", "i"]
    assert found["decided_by"].to_dict() == {"lasting": "later scene", "passing": "expert"}
    assert set(map(tuple, found[["status", "visited_by", "driver"]].values)) == {
        ("confirmed", "Ibama", "mining")
    }


def test_ground_counts_once_when_a_rejected_alert_is_upheld(models, tmp_path):
    first = alerts(write_area(tmp_path, models, 2, sure=1))
    alerts(pipeline := write_area(tmp_path, models, 4, sure=1))
    with open_campaign(tmp_path / "out/crowd") as campaign:
        numbers = chip_table(campaign).set_index("id")["number"]
        decide(campaign, int(numbers[first["id"]["passing"].item()]), 1, "")
    twice = alerts(pipeline).loc["passing"]
    assert list(twice["status"]) == ["confirmed", "detected"]
    assert twice["counted_ha"].sum() == pytest.approx(10 * 20 * 0.09, rel=0.1)


def test_a_date_that_gains_scenes_gives_its_verdict_anew(models, tmp_path):
    pipeline = write_area(tmp_path, models, 3)
    assert alerts(pipeline)["status"]["passing"].item() == "rejected"
    shutil.copy(
        write_area(tmp_path / "later", models, 4).with_name(f"{DAYS[3]}.tif"),
        tmp_path / f"{DAYS[2]}.tif",
    )
    assert alerts(pipeline)["status"]["passing"].item() == "confirmed"


def test_one_date_gives_an_empty_file_of_alerts(models, tmp_path):
    done = dossel.monitor(write_area(tmp_path, models, 1), tmp_path / "out", progress=False)
    assert pyogrio.read_info(done.alerts)["features"] == 0
    assert len(alerts(write_area(tmp_path, models, 2))) == 2


def test_set_ups_that_would_give_wrong_alerts_are_refused(models, trained, tmp_path):
    pipeline, out = write_area(tmp_path, models, 2), tmp_path / "out"
    scenes.write_raster(tmp_path / "classes.tif", np.full((128, 128), 100, np.uint8))
    faults = {
        "reads one date": {"monitor": {"change": str(trained[1].model)}},
        "above zero nearly everywhere": {"monitor.known": "classes.tif"},
        "no chip model": {"monitor.drivers": str(models[0])},
        "without dates": {"data.sites.0.images": [f"{day}.tif" for day in DAYS[:2]]},
    }
    for message, overrides in faults.items():
        with pytest.raises(InputError, match=message):
            dossel.monitor(pipeline, out, overrides=overrides, progress=False)
    assert not out.exists()
    out.mkdir()
    scenes.write_polygons(out / "alerts.gpkg", [("mine", shapely.box(0, 0, 1, 1))])
    with pytest.raises(InputError, match="other data than Dossel's alerts"):
        dossel.monitor(pipeline, out, progress=False)
