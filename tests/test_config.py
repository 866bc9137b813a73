from datetime import date

import pytest

import dossel
from dossel import InputError

PIPELINE = """
name: test
task: segmentation
data:
  bands: [red, nir]
  classes: {forest: 2, cleared: [1, 3]}
  sites:
    - {name: 227_065, region: NO, split: Train, images: a.tif, labels: b.tif}
train:
  lr: 1e-3
"""


def load(tmp_path, text=PIPELINE, overrides=None, encoding="utf-8"):
    (tmp_path / "p.yaml").write_text(text, encoding)
    return dossel.load_pipeline(tmp_path / "p.yaml", overrides)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_values_mean_what_was_typed(tmp_path, encoding):
    pipeline = load(tmp_path, PIPELINE.replace("\n", "\r\n"), encoding=encoding)
    site = pipeline.data.sites[0]
    assert (site.name, site.region, site.split, site.images) == (
        "227_065",
        "NO",
        "train",
        [["a.tif"]],
    )
    assert pipeline.data.classes == {"forest": [2], "cleared": [1, 3]}
    assert pipeline.train.lr == 0.001
    assert pipeline.folder == tmp_path


@pytest.mark.parametrize("spelling", ["2017-07-18", "2017/7/18", "20170718", "'2017.07.18'"])
def test_dated_images_are_put_oldest_first(tmp_path, spelling):
    text = PIPELINE.replace("a.tif", f"{{2018-01-02: new.tif, {spelling}: old.tif}}")
    site = load(tmp_path, text).data.sites[0]
    assert [day.first for day in site.dates] == [date(2017, 7, 18), date(2018, 1, 2)]
    assert site.images == [["old.tif"], ["new.tif"]]


def test_numbers_are_read_as_yaml_spells_them_and_names_are_not_numbers(tmp_path):
    text = PIPELINE.replace("[1, 3]", "[1, .nan]").replace("227_065", "1e4").replace("NO", "NA")
    pipeline = load(tmp_path, text + "  windows_per_epoch: 1e4\n")
    assert str(pipeline.data.classes["cleared"]) == "[1, nan]"
    assert pipeline.train.windows_per_epoch == 10_000
    assert (pipeline.data.sites[0].name, pipeline.data.sites[0].region) == ("1e4", "NA")


def test_a_class_that_is_named_by_a_number_has_that_value(tmp_path):
    pipeline = load(tmp_path, overrides={"data.classes": [0, 2]})
    assert pipeline.data.classes == {"0": [0], "2": [2]}


def test_keys_in_capitals_do_not_hide_a_pipeline_of_chips():
    with pytest.raises(InputError, match=r"mending:\n  Task: .*\n  data\.Table: .*'table'\.$"):
        dossel.load_pipeline({"name": "a", "Task": "tagging", "data": {"Table": "a.csv"}})


def test_overrides_reach_lists_and_absent_sections(tmp_path):
    pipeline = load(tmp_path, overrides={"data.sites.0.split": "val", "model.name": "UNet"})
    assert (pipeline.data.sites[0].split, pipeline.model.name) == ("val", "unet")
    again = dossel.load_pipeline(pipeline, {"train.epochs": 3})
    assert (again.train.epochs, again.data, again.folder) == (3, pipeline.data, tmp_path)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("lr:", "epocs:", r"train\.epocs: unknown key\. Did you mean 'epochs'"),
        ("labels:", "lables:", r"data\.sites\.0\.lables: unknown key\. Did you mean 'labels'"),
        ("name: test", "Name: test", r"mending:\n  Name: keys are in lower case\. Write 'name'\.$"),
        ("name: test", "name: test\nepochs: 3", "epochs: unknown key here. It belongs under train"),
        ("a.tif", "{2020-06/08: a.tif}", "both ends in full"),
        ("train:", "events:", "only `dossel events`"),
        ("1e-3", "-1", r"train\.lr: got '-1'.*greater than 0"),
        ("Train", "testing", r"split: got 'testing'.*'train', 'val' or 'test'"),
        ("task: segmentation", "", "task: this key is required"),
        ("[1, 3]", "[1, 2]", "label value 2 is in two classes"),
        ("227_065", "../up", "'../up' becomes a file name"),
        ("red, nir", "red, RED", "'red' is listed twice"),
        ("a.tif", "{01/02/2020: a.tif}", "'01/02/2020' is not a date"),
        ("  lr: 1e-3", "  lr: 1\n  lr: 2", 'duplicate key "lr"'),
        ("a.tif", "*.tif", "not valid YAML"),
        ("train:\n  lr: 1e-3", "model: unet", "model: got 'unet'.*name, width, depth"),
        ("train:\n  lr: 1e-3", "train: &loop {lr: *loop}", "refers to itself"),
    ],
)
def test_faults_are_named(tmp_path, old, new, message):
    with pytest.raises(InputError, match=message) as caught:
        load(tmp_path, PIPELINE.replace(old, new))
    assert "p.yaml" in str(caught.value)


def test_an_override_past_the_end_of_a_list_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"data\.sites is a list; give a position from 0 to 0"):
        load(tmp_path, overrides={"data.sites.4.split": "val"})


def test_anchors_that_multiply_are_refused(tmp_path):
    lines = ["a0: &a0 [x, x]"] + [f"a{n}: &a{n} [{f'*a{n - 1}, ' * 10}]" for n in range(1, 12)]
    with pytest.raises(InputError, match="over 1,000,000 values"):
        load(tmp_path, "\n".join(lines))
