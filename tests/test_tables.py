"""Tables, dates and paths as people and spreadsheets write them."""

import unicodedata

import numpy as np
import pandas as pd
import pytest
import shapely

from dossel import InputError
from dossel.chips.labels import read_targets
from dossel.chips.rows import read_rows
from dossel.chips.tags import tags_by_cell
from dossel.chips.templates import Template
from dossel.config.chips import ChipData
from dossel.config.places import Regions
from dossel.config.values import parse_period
from dossel.cube.files import band_files, matches
from dossel.cube.grid import Grid
from dossel.cube.labels.timing import column_dates
from dossel.cube.regions import RegionPolygons
from dossel.tables import read_table
from tests.scenes import UTM, pixel_box, utm, write_features


def loose(text):
    return unicodedata.normalize("NFD", text)


def numbers(tmp_path, text, *bounds):
    (tmp_path / "t.csv").write_text(text)
    return read_table(tmp_path / "t.csv", ["loss_area"], whole=True).numbers("Loss area", *bounds)


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        (',b\n"1,234.5"\n"12,500"\n0.75', [1234.5, 12500, 0.75]),
        (',b\n"1,250,000"\n"12,500"', [1250000, 12500]),
        (";b\n1.234,5\n12.500\n0,75", [1234.5, 12500, 0.75]),
        (";b\n1\N{NARROW NO-BREAK SPACE}234,5\n1,125", [1234.5, 1.125]),
        (";b\n1,125\n2", [1.125, 2]),
        (";b\n1.125;0.5\n2;1", [1.125, 2]),
        ("\tb\n1,125\t0,5", [1.125]),
        (",b\n1.125\n\N{MINUS SIGN}2e-1\n#N/A", [1.125, -0.2, np.nan]),
        ("|b\n---|---\n3|4\n```", [3]),
    ],
)
def test_numbers_are_read_in_the_tables_own_manner(tmp_path, rows, expected):
    np.testing.assert_array_equal(numbers(tmp_path, f"Loss area{rows}\n"), expected)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (";b\n830;0,5\n12.500;1", "line 3: Loss area is '12.500'.*decimals or thousands"),
        (',b\n"12,500"\n830', "line 2: Loss area is '12,500'.*decimals or thousands"),
        (";b\n1,5\n2,5\n1.234", "line 4.*one decimal mark"),
        (",b\n1.234.5", "line 2.*Give a number"),
        (",b\n1\ninf", "line 3.*Give a number"),
        (",LOSS AREA\n1,2", "two columns named loss_area"),
    ],
)
def test_numbers_in_doubt_are_refused(tmp_path, rows, message):
    with pytest.raises(InputError, match=message):
        numbers(tmp_path, f"Loss area{rows}\n")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv", "a,b\nPará,1".encode("cp1252"), "another encoding than UTF-8. Save"),
        ("t.xlsx", b"PK", "is a workbook. Save"),
        ("t.csv", b"1,2\n3,4", "no column a.*add a first line"),
        ("t.csv", b'a,b\n"1,2', "close each quote"),
        ("other.csv", None, "No such file or directory. Check the path"),
    ],
)
def test_a_table_that_cannot_be_read_names_the_cause(tmp_path, name, content, message):
    if content:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_table(tmp_path / name, ["a"])


@pytest.mark.parametrize(
    "cell", ["haze olho_d'água", "haze|olho_d'água", str(["haze", "olho_d'água"])]
)
def test_tags_are_found_however_they_are_joined(cell):
    assert tags_by_cell([cell]) == {cell: ["haze", "olho_d'água"]}


def tags_of(tmp_path, cells, trained=None, **keys):
    pd.DataFrame({"label": cells, "n": 1}).to_csv(tmp_path / "t.csv", index=False)
    data = ChipData(table={"all": "t.csv"}, label="label", **keys)
    targets = read_targets(
        read_rows(data, tmp_path, tagging=True), data, tagging=True, trained=trained
    )
    return ["+".join(np.array(targets.classes)[marks]) for marks in targets.marks]


@pytest.mark.parametrize(
    ("cells", "keys", "expected"),
    [
        (["Bare ground; water", "bare  ground", ""], {}, ["Bare ground+water", "Bare ground", ""]),
        (["['bare ground', 'water']", "[]"], {}, ["bare ground+water", ""]),
        (["['haze' 'water']", "['haze']"], {}, ["haze+water", "haze"]),
        (["[1 2]", "[2 3]"], {}, ["1+2", "2+3"]),
        (["haze, water", "water haze"], {}, ["haze+water", "haze+water"]),
        (["bare ground", "water"], {"classes": ["bare ground", "water"]}, ["bare ground", "water"]),
        (["bare ground"], {"trained": ["water", "bare ground"]}, ["bare ground"]),
        (["a b", "b"], {"classes": {"bare ground": "a", "mud": "b"}}, ["bare ground+mud", "mud"]),
    ],
)
def test_a_tag_holds_spaces_where_its_column_shows_so(tmp_path, cells, keys, expected):
    assert tags_of(tmp_path, cells, **keys) == expected


@pytest.mark.parametrize("first", ["clear primary, water", "clear, water"])
def test_a_cell_that_may_be_one_tag_or_two_is_refused(tmp_path, first):
    with pytest.raises(InputError, match="line 3: 'haze primary' may be one tag or several"):
        tags_of(tmp_path, [first, "haze primary"])


def test_degrees_are_never_thousands(tmp_path):
    assert numbers(tmp_path, 'Loss area,b\n"-6,125",1\n', -90, 90).tolist() == [-6.125]


def chip_rows(tmp_path, tables, **keys):
    for split, text in tables.items():
        (tmp_path / f"{split}.csv").write_text(text)
    data = ChipData(table={split: f"{split}.csv" for split in tables}, label="label", **keys)
    rows = read_rows(data, tmp_path, tagging=False)
    return rows, read_targets(rows, data, tagging=False)


def test_labels_and_regions_that_read_the_same_are_the_same(tmp_path):
    text = f"label,region\nárea  nua,Pará\n{loose('Área nua,PARÁ')}\n-1.0,NA\n-1,na\n-1,NA\n"
    rows, targets = chip_rows(tmp_path, {"all": text}, region="region")
    assert targets.classes == ["-1", "área  nua"]
    assert rows.regions.tolist() == ["Pará", "Pará", "NA", "NA", "NA"]


def test_a_slip_of_the_pen_makes_no_class_or_region_unless_it_is_listed(tmp_path):
    tables = {"all": "label,region\nfire,Pará\nfire.,Para\nmine,Pará\n"}
    with pytest.raises(InputError, match="both 'Para' and 'Pará'"):
        chip_rows(tmp_path, tables, region="region")
    with pytest.raises(InputError, match=r"both 'fire' and 'fire\.'"):
        chip_rows(tmp_path, tables)
    _, targets = chip_rows(tmp_path, tables, classes={"fire": ["fire", "fire."], "mine": "mine"})
    assert targets.marks.argmax(axis=1).tolist() == [0, 0, 1]


def test_tables_of_the_splits_may_spell_their_headers_differently(tmp_path):
    tables = {"train": "image_name,label,tree_cover\na,x,1\n"}
    tables["test"] = "Tree cover;LABEL;Image Name\n2,5;y;b\n"
    rows, _ = chip_rows(tmp_path, tables, image="{split}/{image_name}.png", features="tree_cover")
    assert rows.picks.values.tolist() == [["a", "train"], ["b", "test"]]
    assert rows.features.to_dict("list") == {"tree_cover": [1, 2.5]}


def test_polygons_of_one_region_are_united_however_it_is_spelt(tmp_path):
    names = ["Nan", "NA", "Pará ", loose("pará")]
    write_features(tmp_path / "r.gpkg", [pixel_box(0, n, 1, 1) for n in range(4)], name=names)
    polygons = RegionPolygons(Regions(file="r.gpkg", attribute="name"), tmp_path, None)
    found = polygons.over(Grid(UTM, utm(), 1, 4))
    assert {name: shapely.area(found[name]) / 900 for name in found} == {
        "Nan": 1,
        "NA": 1,
        "Pará": 2,
    }


@pytest.mark.parametrize(
    "text", ["18/07/2017", "7/18/2017 10:30", "18 Jul 2017", "18-JUL-2017", "July 18, 2017"]
)
def test_a_date_that_has_one_reading_is_read(text):
    assert str(parse_period(text)) == "2017-07-18"


def test_a_column_settles_the_order_of_its_days_and_months():
    def days(*texts):
        return [str(period) for period in column_dates(texts, "The column").values()]

    assert days("01/02/2019", "25/02/2019") == ["2019-02-01", "2019-02-25"]
    assert days("01/02/2019", "02/25/2019") == ["2019-01-02", "2019-02-25"]
    assert days("01.01.2019", "Feb 2020") == ["2019-01-01", "2020-02-01/2020-02-29"]
    with pytest.raises(InputError, match="others with the month first"):
        days("25/02/2019", "02/25/2019")


@pytest.mark.parametrize(
    "pattern",
    ["Pará [2020]/*B[1-2].tif", "Pará [2020]/a [1] B*.tif", "Pará [2020]\\*.tif", "*/*.tif"],
)
@pytest.mark.parametrize("on_disk", [str, loose])
def test_paths_may_hold_brackets_accents_and_backslashes(tmp_path, pattern, on_disk):
    (folder := tmp_path / on_disk("Pará [2020]")).mkdir()
    files = [folder / f"a [1] B{band}.tif" for band in (1, 2)]
    for file in files:
        file.touch()
    assert matches(pattern, tmp_path, "Site a") == files
    assert Template("Pará [2020]/{n}.tif").files({"n": "a [1] B1"}, tmp_path) == (str(files[0]),)


def test_bands_that_sort_by_their_hyphens_are_not_passed_over(tmp_path):
    for name in "x_B1.tif", "x-B2.tif":
        (tmp_path / name).touch()
    with pytest.raises(InputError, match=r"x-B2\.tif sorts before x_B1\.tif"):
        band_files("*.tif", tmp_path, "Site a", ["red", "nir"])
