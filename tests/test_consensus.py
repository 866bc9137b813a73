import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from statsmodels.stats.proportion import proportion_confint

from benchmarks import crowd_votes
from dossel.cli import main
from dossel_crowd.consensus import UNKNOWN, Rule, Votes


def simulated(skills, items=300, classes=2, seed=0):
    """Every voter answers every item, rightly with the probability of their skill."""
    rng = np.random.default_rng(seed)
    truth = rng.integers(classes, size=items)
    item, voter = np.divmod(np.arange(items * len(skills)), len(skills))
    slips = (rng.random(len(item)) > np.array(skills)[voter]) * rng.integers(1, classes, len(item))
    values = (truth[item] + slips) % classes
    return Votes(item, voter, values, np.full(items, UNKNOWN), len(skills), classes), truth


def aggregate(folder, text, *options):
    (folder / "votes.csv").write_bytes(text.encode())
    command = ["crowd", "aggregate", folder / "votes.csv", "--out", folder / "labels.csv", *options]
    return main(list(map(str, command)))


def labels_in(folder):
    return pd.read_csv(folder / "labels.csv", dtype={"item": str, "label": str}, na_filter=False)


@given(
    st.lists(st.tuples(st.integers(0, 2), st.sampled_from([0, 1, 1, 1])), min_size=20, max_size=90)
)
def test_the_interval_rule_stops_where_the_wald_interval_first_leaves_one_half(cast):
    items, values = np.array(cast).T
    votes = Votes(items, np.arange(len(cast)), values, np.full(3, UNKNOWN), len(cast))
    judged = Rule("interval").judge(votes)
    for item in np.unique(items):
        own, stop, settled = values[items == item], 0, False
        while stop < len(own) and not settled:
            stop += 1
            low, high = proportion_confint(own[:stop].sum(), stop, method="normal")
            settled = stop >= 6 and not low <= 0.5 <= high
        assert judged.counted[item] == stop
        assert judged.shares[1, item] == pytest.approx(own[:stop].mean())
        assert Rule("interval").is_sure(judged.shares[1], judged.counted)[item] == settled


@pytest.mark.parametrize("classes", [2, 4])
def test_careful_voters_outweigh_a_careless_majority(classes):
    skills = [0.95] * 3 + [1 / classes] * 8
    votes, truth = simulated(skills, classes=classes)
    judged = Rule().judge(votes)
    assert (votes.tally().argmax(axis=0) == truth).mean() < 0.88
    assert (judged.shares.argmax(axis=0) == truth).mean() > 0.97
    estimated = np.einsum("cvc->v", judged.records) / classes
    assert estimated == pytest.approx(skills, abs=0.08)


def test_confidence_is_the_chance_of_being_right():
    votes, truth = simulated([0.85, 0.8, 0.7, 0.6, 0.55], items=5000)
    shares = Rule().judge(votes).shares
    confidence, right = shares.max(axis=0), shares.argmax(axis=0) == truth
    for band in confidence < 0.8, (confidence >= 0.8) & (confidence < 0.95), confidence >= 0.95:
        assert right[band].mean() == pytest.approx(confidence[band].mean(), abs=0.04)


@pytest.mark.parametrize("items", [1, 9, 54, 2000])
def test_three_voters_settle_a_forest_without_any_clearing(items):
    item, voter = np.divmod(np.arange(3 * items), 3)
    judged = Rule().judge(Votes(item, voter, 0 * item, np.full(items, UNKNOWN), 3))
    assert judged.shares[1].max() < 0.05
    assert Rule().is_sure(judged.shares[1], judged.counted, judged.prior[1]).all()


def test_a_clearing_is_not_ruled_out_for_being_rare():
    shares, counted = np.array([0.02, 0.002, 0.7, 0.95]), np.full(4, 3)
    assert Rule().is_sure(shares, counted, 0.03).tolist() == [False, True, False, True]


def test_known_answers_expose_a_majority_that_answers_the_wrong_way_round():
    votes, truth = simulated([0.9, 0.9, 0.3, 0.3, 0.3, 0.3, 0.3], items=100)
    assert (Rule().judge(votes).shares.argmax(axis=0) == truth).mean() < 0.3
    votes.known[:30] = truth[:30]
    assert (Rule().judge(votes).shares.argmax(axis=0) == truth)[30:].mean() > 0.85


@pytest.mark.parametrize(("name", "least"), [("rte", 0.925), ("duck", 0.87)])
def test_all_real_votes_give_the_true_labels(real_data, tmp_path, name, least):
    table, truth = crowd_votes.read_set(name)
    assert aggregate(tmp_path, table.to_csv(index=False)) == 0
    labels = pd.read_csv(tmp_path / "labels.csv", index_col="item")["label"]
    assert (labels[truth.index] == truth).mean() >= least


@pytest.mark.parametrize(("name", "orders"), [("rte", 4), ("duck", 20)])
def test_the_default_rule_matches_the_interval_rule_with_half_the_votes(real_data, name, orders):
    votes, truth = crowd_votes.numbered(*crowd_votes.read_set(name))
    study, ours = (
        crowd_votes.replays(votes, truth, rule, range(orders)).mean(axis=0)
        for rule in (Rule("interval"), Rule())
    )
    assert ours[0] >= study[0]
    assert ours[1] <= study[1] / 2


CLEAN = "item,voter,vote\n" + "".join(
    f"{item},{voter},{vote}\n"
    for item, said in {"007": "yyy", "b": "nny", "c": "nnn", "=d": "yny"}.items()
    for voter, vote in enumerate({"y": "yes", "n": "no"}[letter] for letter in said)
)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffVotes of May\r\n\r\n" + CLEAN.replace(",", ";").replace("\n", "\r\n;;\r\n"),
        CLEAN.replace("item,voter,vote", "Item, Voter, VOTE").replace("c,2,no", " c ,2,NO"),
        CLEAN.replace("007,1", "\uff10\uff10\uff17,1"),
        CLEAN + "c,2,no\nc,7,\nc,8,NA\n",
        CLEAN.replace("\nc,0,no", "\nc,0,yes\nc,0,no"),
    ],
)
def test_files_of_votes_are_read_as_people_save_them(tmp_path, text):
    assert aggregate(tmp_path, CLEAN) == 0
    clean = labels_in(tmp_path)
    assert list(clean.columns) == ["item", "label", "confidence"]
    assert clean["item"].tolist() == ["007", "b", "c", "'=d"]
    assert clean["label"].tolist() == ["yes", "no", "no", "yes"]
    assert clean["confidence"][0] > clean["confidence"][3] > 0.5
    assert aggregate(tmp_path, text) == 0
    assert labels_in(tmp_path).equals(clean)


def test_other_columns_ignored_votes_and_known_answers(tmp_path):
    (tmp_path / "known.csv").write_text("item,label\nb,YES\nelsewhere,no\n")
    text = CLEAN.replace("item,voter,vote", "task,worker,answer") + "e,1,maybe\n"
    options = "--columns", "task", "worker", "answer", "--ignore", "Maybe"
    assert aggregate(tmp_path, text, *options, "--known", tmp_path / "known.csv") == 0
    assert labels_in(tmp_path).values.tolist()[1] == ["b", "yes", 1]
    assert len(labels_in(tmp_path)) == 4


def test_the_interval_rule_leaves_unsettled_items_without_a_label(tmp_path):
    said = {"sure": "1111110000000", "few": "11111", "split": "10101010"}
    rows = [f"{item},{n},{vote}\n" for item in said for n, vote in enumerate(said[item])]
    assert aggregate(tmp_path, "item,voter,vote\n" + "".join(rows), "--rule", "interval") == 0
    assert labels_in(tmp_path)["label"].tolist() == ["1", "", ""]


@pytest.mark.parametrize(
    ("text", "options", "words"),
    [
        ("1\t1\t2\n", [], "--columns"),
        ("item,voter,vote\n", [], "holds no votes"),
        (CLEAN + "e,1,yes.\n", [], "both 'yes' and 'yes.'"),
        (CLEAN + "e,,yes\n", [], "line 14: voter"),
        (CLEAN + "e,1,maybe\n", ["--rule", "interval"], "--ignore"),
        (CLEAN + "".join(f"e,{n},{n}\n" for n in range(30)), [], "32 values"),
        (CLEAN, ["--out", "votes.csv"], "is an input"),
        (CLEAN, ["--out", "votes.csv/labels.csv"], "Cannot write"),
    ],
)
def test_bad_votes_are_refused(tmp_path, capsys, monkeypatch, text, options, words):
    monkeypatch.chdir(tmp_path)
    assert aggregate(tmp_path, text, *options) == 2
    assert words in capsys.readouterr().err
    assert (tmp_path / "votes.csv").read_text() == text
    assert not (tmp_path / "labels.csv").exists()
