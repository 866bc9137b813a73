"""Tables of chips, their images, splits and batches, and their scores."""

from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from pyproj import Geod
from sklearn import metrics

import dossel
from dossel import InputError
from dossel.chips.images import Decoder, Reader
from dossel.chips.store import ChipArray
from dossel.chips.templates import Template
from dossel.config.chips import ChipHoldout
from dossel.cube.store.folders import DiskFolder
from dossel.evaluation.chips import Verdicts
from dossel.evaluation.tags import choose_thresholds
from dossel.parallel import Threads
from dossel.progress import Progress
from dossel.sampling.chip_plan import ChipPlan, Samples
from dossel.sampling.chip_splits import deal_rows
from dossel.sampling.splits import Split
from dossel.training.chip_feed import ChipFeed
from dossel.training.device import choose_device
from dossel.training.team import Team
from dossel.workflows.chip_models.table import read_training_table
from tests import chips, scenes

QUIET = Progress(show=False)
COLUMNS = {"latitude": "lat", "longitude": "lon", "region": "region", "area": "ha"}


def table_of(pipeline, **overrides):
    return read_training_table(dossel.load_pipeline(pipeline, overrides), QUIET)


def test_a_table_from_a_spreadsheet_reads_as_a_clean_one(tmp_path):
    rows = chips.coloured(tmp_path, 9)
    pipeline = chips.write_pipeline(tmp_path, rows, **COLUMNS)
    clean, saved = (
        table_of(pipeline),
        pd.DataFrame(rows).rename(columns=lambda name: f" {name.upper()}"),
    )
    saved.iloc[3, 1] = " FOREST "
    text = saved.to_csv(sep=";", decimal=",", index=False, lineterminator="\r\n")
    (tmp_path / "chips.csv").write_bytes(f"\ufeffOur chips;;\r\n\r\n{text};;;;;\r\n".encode())
    typed = table_of(pipeline)
    assert typed.targets.classes == clean.targets.classes == ["burn", "forest", "pasture"]
    np.testing.assert_array_equal(typed.targets.marks, clean.targets.marks)
    np.testing.assert_array_equal(typed.rows.places, clean.rows.places)
    assert set(typed.rows.regions) == {"NA", "Pará"}


@pytest.mark.parametrize(
    ("change", "keys", "message"),
    [
        ({"lat": 95}, {}, r"line 6: lat is '95.0'. Give a number from -90 to 90"),
        ({"lon": None}, {}, "line 6: lon is ''"),
        (
            {"label": "mine"},
            {"classes": list(chips.COLOURS)},
            "line 6: the label 'mine' is none of",
        ),
        ({"label": None}, {}, "line 6: it has no label"),
        ({"name": "gone"}, {}, r"1 of 12 rows have no image. The first is \S*chips.csv, line 6"),
        ({"name": "broken"}, {}, r"line 6: \S*broken.png cannot be read"),
        ({"ha": "many"}, {"features": "ha", "area": None}, "line 6: ha is 'many'"),
        ({}, {"features": ["fires"]}, "has no column fires"),
        ({}, {"features": ["fire*"]}, "no column of .* matches 'fire"),
        ({}, {"split": "region"}, "line 2: the split is 'NA'"),
    ],
)
def test_a_fault_names_its_row_before_training_starts(tmp_path, change, keys, message):
    rows = chips.coloured(tmp_path, 12)
    (tmp_path / "images/broken.png").write_bytes((tmp_path / "images/0.png").read_bytes()[:200])
    rows[4] |= change
    with pytest.raises(InputError, match=message):
        dossel.run(
            chips.write_pipeline(tmp_path, rows, **COLUMNS | keys), tmp_path / "out", progress=False
        )
    assert not (tmp_path / "out/mlflow").exists()


def test_rows_are_skipped_ignored_and_filtered_as_the_pipeline_says(tmp_path):
    rows = chips.coloured(tmp_path, 12)
    (tmp_path / "images/0.png").unlink()
    keys = {"missing": "skip", "ignore": "Burn", "where": {"region": "na"}}
    assert table_of(chips.write_pipeline(tmp_path, rows, **keys)).rows.cells["name"].tolist() == [
        "4",
        "6",
        "10",
    ]


def test_blanks_and_fill_in_features_become_zero_and_a_pattern_never_takes_the_label(tmp_path):
    rows = [{"label": n % 2, "loss_a": value} for n, value in enumerate([-3.4e38, None, 7])]
    found = table_of(chips.write_pipeline(tmp_path, rows, image=None, features="l*")).rows.features
    assert found.to_dict("list") == {"loss_a": [0, 0, 7]}


def test_a_glob_keeps_a_gap_for_a_missing_year_and_takes_cells_as_text(tmp_path):
    for year in 2013, 2015, 2016:
        chips.write_picture(tmp_path / f"a[1]/{year}_annual.png", np.zeros((2, 2), np.uint8))
    series = Template("{path|name}/*_annual.png").files({"path": "/elsewhere/a[1]/"}, tmp_path)
    assert [path and path[-15:-11] for path in series] == ["2013", None, "2015", "2016"]


def test_cmyk_jpegs_and_masked_geotiffs_decode_to_what_they_show(tmp_path):
    Image.new("RGB", (20, 20), (200, 100, 30)).convert("CMYK").save(tmp_path / "a.jpg", quality=100)
    chip, present = Decoder(Reader(None, None), ["blue", "red"], 3, 8, "uint8")(
        [None, str(tmp_path / "a.jpg")]
    )
    assert present.tolist() == [False, True, False]
    assert chip[1, :, 0, 0].tolist() == pytest.approx([30, 200], abs=2)
    values = np.full((2, 8, 8), 3000, np.uint16)
    values[:, :4] = 65535
    series = [str(scenes.write_raster(tmp_path / "b.tif", values, nodata=65535))]
    assert (Decoder(Reader(["a", "b"], None), ["b"], 1, 4, "uint16")(series)[0] == 3000).all()
    with pytest.raises(InputError, match="holds uint16, and the first image uint8"):
        Decoder(Reader(None, None), ["band1"], 1, 4, "uint8")(series)


@given(st.integers(0, 1000), st.sampled_from([0.3, 3, 30]), st.sampled_from([0, 179.9]))
def test_splits_keep_their_distance_on_the_ground(seed, degrees, east):
    rng = np.random.default_rng(seed)
    places = rng.uniform(-degrees, degrees, (300, 2)) + np.array([0, east])
    strata = np.eye(3, dtype=bool)[rng.integers(3, size=300)]
    deal = deal_rows(
        np.full(300, "", object), strata, places, np.arange(300), ChipHoldout(seed=seed)
    )
    lat, lon = places.T[:, :, None].repeat(300, axis=2)
    apart = Geod(ellps="WGS84").inv(lon, lat, lon.T, lat.T)[2] / 1000
    kept = deal.splits != Split.CUT
    assert (
        apart[kept][:, kept][deal.splits[kept, None] != deal.splits[kept]].min()
        >= deal.distance_km
        > 0.5
    )
    assert kept.mean() >= 0.8
    assert (deal.splits == Split.TEST).mean() == pytest.approx(0.2, abs=0.1)


def test_chips_of_one_small_site_still_fill_every_split():
    places, strata = np.indices((7, 7)).reshape(2, -1).T / 100, np.ones((49, 1), bool)
    deal = deal_rows(np.full(49, "", object), strata, places, np.arange(49), ChipHoldout())
    assert set(deal.splits) >= {Split.TRAIN, Split.VAL, Split.TEST}
    assert deal.distance_km > 0.5


def test_a_draw_is_stratified_and_keeps_copies_of_an_image_together():
    labels, nowhere = np.repeat([0, 1], [180, 20]), np.full((200, 2), np.nan)
    undeclared, strata = np.full(200, "", object), np.eye(2, dtype=bool)[labels]
    splits = deal_rows(undeclared, strata, nowhere, np.arange(200), ChipHoldout()).splits
    assert pd.crosstab(labels, splits).to_numpy().tolist() == [[117, 27, 36], [13, 3, 4]]
    splits = deal_rows(undeclared, strata, nowhere, np.arange(200) // 2, ChipHoldout()).splits
    np.testing.assert_array_equal(splits[::2], splits[1::2])


@pytest.fixture
def numbered(tmp_path):
    """Each chip holds its own number."""
    array = ChipArray(DiskFolder(tmp_path), "a", 100, (4,), "uint8")
    array.fill(entries, lambda shard: shard, Threads(), "", QUIET)
    return Samples(
        array,
        np.arange(100),
        np.eye(2, dtype=bool)[(np.arange(100) < 9) * 1],
        np.zeros((100, 1), "f4"),
    )


def entries(shard):
    return np.repeat(np.array(shard, np.uint8)[:, None], 4, axis=1), np.ones((len(shard), 1), bool)


def test_a_store_takes_up_just_its_unfinished_shards(numbered):
    array, asked = numbered.array, []
    (array.folder.path / "done/32.npy").unlink()
    (array.folder.path / "chips.zarr/c/1/0").write_bytes(b"half")
    array.fill(entries, lambda shard: asked.append(shard) or shard, Threads(), "", QUIET)
    assert asked == [range(32, 64)]
    assert array.read(np.array([0, 40, 41, 7, 99]))[:, 0].tolist() == [0, 40, 41, 7, 99]


def test_workers_share_the_same_batches_whether_they_stream_or_not(numbered):
    plan = ChipPlan(numbered[:90], numbered[90:], 1, batch=10, steps=9, seed=0, oversample=False)

    def seen(team, cache):
        with closing(
            ChipFeed(plan, range(2), team, choose_device(False), Threads(2), cache)
        ) as feed:
            return [
                [b.pixels[:, 0].tolist() for b in part]
                for n in (0, 1)
                for part in (feed.training(n), feed.validation())
            ]

    alone, shared = seen(Team(), 1e9), [seen(Team(rank, 3), 0) for rank in range(3)]
    assert sorted(np.ravel(alone[0])) == list(range(90))
    assert alone[0] != alone[2]
    for rank, own in enumerate(shared):
        assert own[2] == [batch[rank::3] for batch in alone[2]]
    assert sorted(chip for own in shared for batch in own[3] for chip in batch) == list(
        range(90, 100)
    )


def test_oversampling_draws_the_rare_class_as_often_as_the_common_one(numbered):
    assert (ChipPlan(numbered, numbered, 1, 100, 50, 0, True).order(0) < 9).mean() == pytest.approx(
        0.5, abs=0.03
    )


def test_scores_of_classes_are_scikit_learns():
    rng = np.random.default_rng(0)
    (true, given), hectares = rng.integers(3, size=(2, 200)), rng.uniform(0, 50, 200)
    regions, marks = np.array(["NA", "SEA"] * 100, object), np.eye(4, dtype=bool)
    found = Verdicts("abcd", False, marks[true], marks[given], hectares, regions).summarised(
        np.ones(200, bool)
    )
    north, weighted = found["regions"]["NA"], found["overall"]["by_area"]
    assert north["count"] == 100
    assert north["macro_f1"] == pytest.approx(
        metrics.f1_score(true[::2], given[::2], average="macro")
    )
    assert north["classes"]["d"]["f1"] is None
    assert north["classes"]["a"]["reference_ha"] == pytest.approx(
        hectares[::2][true[::2] == 0].sum()
    )
    assert weighted["kappa"] == pytest.approx(
        metrics.cohen_kappa_score(true, given, sample_weight=hectares)
    )


def test_scores_of_tags_are_scikit_learns():
    true, given = np.random.default_rng(0).random((2, 200, 5)) < 0.3
    verdicts = Verdicts("abcde", True, true, given, np.full(200, np.nan), np.full(200, "", object))
    found = verdicts.summarised(np.ones(200, bool))["overall"]
    assert found["f2"] == pytest.approx(
        metrics.fbeta_score(true, given, beta=2, average="samples", zero_division=1)
    )
    assert found["accuracy"] == pytest.approx(1 - metrics.hamming_loss(true, given))
    assert found["macro_f1"] == pytest.approx(metrics.f1_score(true, given, average="macro"))


def test_common_tags_get_thresholds_of_their_own():
    rng = np.random.default_rng(0)
    true = rng.random((1000, 2)) < 0.5
    shares = np.array([0.0, 0.4]) + 0.3 * true + 0.22 * rng.random((1000, 2))
    np.testing.assert_array_equal(shares > choose_thresholds(true, shares), true)
