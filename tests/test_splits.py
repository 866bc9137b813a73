import subprocess
import sys

import numpy as np
import pytest
from pyproj import Transformer

from dossel import InputError
from dossel.sampling.splits import Split
from tests.scenes import (
    NORTH,
    UTM,
    WEST,
    landscape,
    study,
    utm,
    write_pipeline,
    write_site,
    write_sites,
)


def shares(table, counted):
    return [np.mean(table[counted] == split) for split in (Split.TRAIN, Split.VAL, Split.TEST)]


def test_shares_apply_to_the_cells_that_hold_data(tmp_path):
    image, labels = landscape((320, 320))
    inside = np.tri(10, dtype=bool)
    image *= inside.repeat(32, 0).repeat(32, 1)
    table = study(write_pipeline(tmp_path, [write_site(tmp_path, "a", image, labels)])).splits["a"]
    assert shares(table, inside) == pytest.approx([0.65, 0.15, 0.2], abs=1 / inside.sum())


def test_validation_comes_out_of_training_sites_only_where_no_site_is_val(tmp_path):
    sites = write_sites(tmp_path, {"a": "train", "b": "val", "c": "test"}, (320, 320))
    assert (study(write_pipeline(tmp_path, sites)).splits["a"] == Split.TRAIN).all()
    tables = study(write_pipeline(tmp_path, sites[::2])).splits
    assert shares(tables["a"], ...) == pytest.approx([0.85, 0.15, 0], abs=0.01)
    assert (tables["c"] == Split.TEST).all()


def test_a_rare_class_reaches_every_split(tmp_path):
    image, _ = landscape((320, 320))
    labels = np.ones((320, 320), np.uint8)
    labels[5, 5] = labels[100, 200] = labels[300, 40] = 2
    pixels = study(write_pipeline(tmp_path, [write_site(tmp_path, "a", image, labels)])).pixels
    assert [pixels[split][1] for split in (Split.TRAIN, Split.VAL, Split.TEST)] == [1, 1, 1]


def test_two_sites_on_the_same_ground_are_dealt_alike(tmp_path):
    sites = [write_site(tmp_path, f"year{seed}", *landscape((320, 320), seed)) for seed in range(2)]
    first, second = study(write_pipeline(tmp_path, sites)).splits.values()
    np.testing.assert_array_equal(first, second)
    assert shares(first, ...) == pytest.approx([0.65, 0.15, 0.2], abs=0.01)


def test_no_place_is_in_two_splits_where_dealt_sites_overlap_off_grid(tmp_path):
    sites = [
        write_site(tmp_path, "a", *landscape((320, 320))),
        write_site(tmp_path, "b", *landscape((320, 320), 1), utm(WEST + 30 * 77, NORTH - 30 * 45)),
    ]
    tables = study(write_pipeline(tmp_path, sites)).splits
    a, b = (tables[name].repeat(32, 0).repeat(32, 1) for name in "ab")
    a, b = a[45:, 77:], b[:-45, :-77]
    used = (a != Split.CUT) & (b != Split.CUT)
    assert used.mean() > 0.2
    np.testing.assert_array_equal(a[used], b[used])


def test_ground_under_a_test_site_in_another_crs_leaves_training(tmp_path):
    corner = Transformer.from_crs(UTM, "EPSG:3857", always_xy=True).transform(
        WEST + 30 * 170, NORTH + 300
    )
    sites = [
        write_site(tmp_path, "a", *landscape((320, 320)), split="train"),
        write_site(
            tmp_path, "b", *landscape((400, 200), 1), utm(*corner), "EPSG:3857", split="test"
        ),
    ]
    table = study(write_pipeline(tmp_path, sites)).splits["a"]
    assert (table[:, 5:] == Split.CUT).all()
    assert (table[:, :5] != Split.CUT).all()
    assert Split.CUT not in study(write_pipeline(tmp_path, sites, shared_ground="keep")).splits["a"]


def test_a_test_site_next_door_cuts_nothing(tmp_path):
    sites = [
        write_site(tmp_path, "a", *landscape((150, 150)), split="train"),
        write_site(tmp_path, "b", *landscape((150, 150), 1), utm(WEST + 30 * 150), split="test"),
    ]
    assert Split.CUT not in study(write_pipeline(tmp_path, sites)).splits["a"]


def test_training_wholly_under_a_test_site_names_the_way_out(tmp_path):
    sites = [write_site(tmp_path, split, *landscape(), split=split) for split in ("train", "test")]
    with pytest.raises(InputError, match=r"No training ground is left.*shared_ground to keep"):
        study(write_pipeline(tmp_path, sites))


def test_the_deal_is_the_same_in_any_process_and_order_and_for_any_training_seed(tmp_path):
    sites = write_sites(tmp_path, {"a": None, "b": None, "c": None})
    path = write_pipeline(tmp_path, sites)
    here = {name: table.tolist() for name, table in study(path).splits.items()}
    assert {n: t.tolist() for n, t in study(path, {"data.holdout.seed": 1}).splits.items()} != here
    write_pipeline(tmp_path, sites[::-1])
    program = (
        "import sys, pathlib; from tests.scenes import study;"
        "found = study(pathlib.Path(sys.argv[1]), {'train.seed': 5}).splits;"
        "print({name: table.tolist() for name, table in found.items()})"
    )
    elsewhere = subprocess.check_output([sys.executable, "-c", program, path], text=True)
    assert elsewhere.strip() == str(here)
