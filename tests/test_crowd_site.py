import io
import re
import sqlite3
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from fastapi import HTTPException
from fastapi.testclient import TestClient
from statsmodels.stats.proportion import proportion_confint

from dossel import InputError
from dossel.workflows.crowd.aggregate import aggregate_votes
from dossel.workflows.crowd.known import mark_known
from dossel.workflows.crowd.labels import read_labels
from dossel_crowd import review, schema, sheets
from dossel_crowd.campaign import open_campaign, start_campaign
from dossel_crowd.chips import Chip, chip_table, insert_chips, update_chips
from dossel_crowd.settling import settle
from dossel_crowd.site import volunteers
from dossel_crowd.site.app import make_app
from dossel_crowd.site.limits import RateLimit
from tests.crowd import (
    Volunteer,
    chips_of,
    expert,
    grid_campaign,
    ids_by_number,
    stored_votes,
    visit,
    vote_on_all,
)


def even(number):
    return number % 2 == 0


def first_chips(campaign, count):
    """The first chip that each of some newcomers is shown."""
    ids, dealer = ids_by_number(campaign), sheets.Dealer(campaign)
    return [ids[dealer.enrol(str(key)).cells[0].chip] for key in range(count)]


def test_a_sheet_shows_neighbours_in_their_places_and_each_chip_once(tmp_path):
    with grid_campaign(tmp_path, 7, 8) as campaign:
        volunteer, ids, seen = visit(make_app(campaign)), ids_by_number(campaign), []
        while volunteer.asked:
            cells = volunteer.sheet["cells"]
            corners = {
                tuple(np.array(ids[cell["chip"]].split("_"), int) - divmod(place, 3))
                for place, cell in enumerate(cells)
                if cell
            }
            assert len(corners) == 1 or not volunteer.sheet["neighbours"]
            assert Volunteer(volunteer.client).sheet == volunteer.sheet
            seen += volunteer.asked
            assert volunteer.answer(even)
        assert sorted(seen) == sorted(ids)
        assert (volunteer.sheet["votes"], volunteer.sheet["marked"]) == (56, 28)
        assert {(chip, yes) for _, chip, yes in stored_votes(campaign)} == {
            (n, even(n)) for n in ids
        }


def test_an_answer_counts_once_however_it_is_sent_again(tmp_path):
    with grid_campaign(tmp_path, 3, 9) as campaign:
        volunteer = visit(make_app(campaign))
        answer, asked = volunteer.answer_for(even), volunteer.asked
        with ThreadPoolExecutor(6) as pool:
            replies = pool.map(
                lambda _: volunteer.client.post("/api/answer", json=answer), range(6)
            )
        assert sum(reply.json()["counted"] for reply in replies) == 1
        assert not volunteer.send(answer | {"marked": asked})
        assert volunteer.sheet["number"] == 1
        assert sorted(vote[1:] for vote in stored_votes(campaign)) == [(n, even(n)) for n in asked]


def test_votes_on_chips_that_were_not_shown_are_refused(tmp_path):
    with grid_campaign(tmp_path, 3, 9) as campaign:
        volunteer = visit(app := make_app(campaign))
        earlier = volunteer.asked[0]
        volunteer.answer(even)
        other = min(
            set(range(1, 28)) - {*volunteer.asked, *(v.chip for v in stored_votes(campaign))}
        )
        forged = TestClient(app, cookies={f"dossel-voter-{campaign.id}": "made-up"})
        for client, sheet, marked, status in [
            (volunteer.client, 1, [other], 403),
            (volunteer.client, 1, [earlier], 403),
            (volunteer.client, 2, [], 403),
            (TestClient(app), 0, [], 403),
            (forged, 0, [], 403),
            (volunteer.client, 2**70, [], 422),
            (volunteer.client, 1, [1] * 10, 422),
            (volunteer.client, 1, [1] * 10_000, 413),
        ]:
            reply = client.post("/api/answer", json={"sheet": sheet, "marked": marked})
            assert reply.status_code == status
        as_form = {
            "content": '{"sheet": 1, "marked": []}',
            "headers": {"Content-Type": "text/plain"},
        }
        assert volunteer.client.post("/api/answer", **as_form).status_code == 422
        assert len(stored_votes(campaign)) == 9


def test_browsers_and_addresses_are_limited_and_never_stored(tmp_path, monkeypatch):
    monkeypatch.setattr(volunteers, "NEW_BROWSERS_A_MINUTE", 2)
    monkeypatch.setattr(volunteers, "SHEETS_A_MINUTE_OF_AN_ADDRESS", 62)
    with grid_campaign(tmp_path, 3, 9) as campaign:
        app, told = make_app(campaign), {"User-Agent": "TellingBrowser"}
        hall = [TestClient(app, client=("192.0.2.7", 1), headers=told) for _ in range(3)]
        hasty, calm = map(Volunteer, hall[:2])
        assert hall[2].post("/api/sheet", json={}).status_code == 429
        answer = hasty.answer_for(even)
        replies = [hasty.client.post("/api/answer", json=answer) for _ in range(70)]
        assert Counter(reply.status_code for reply in replies) == {200: 60, 429: 10}
        assert 0 < int(replies[-1].headers["Retry-After"]) <= 60
        assert calm.answer(even)
        assert calm.answer(even)
        assert calm.client.post("/api/answer", json=calm.answer_for(even)).status_code == 429
        assert visit(app).answer(even)
        assert len(stored_votes(campaign)) == 4 * 9
    stored = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert b"Cleared?" in stored
    for detail in "192.0.2.7", "TellingBrowser", *hasty.client.cookies.values():
        assert detail.encode() not in stored


def test_a_limit_lifts_after_its_minute():
    times = iter([0, 59, 60])
    limit = RateLimit(1, lambda: next(times))
    limit.check("a")
    with pytest.raises(HTTPException, match="in 1 seconds"):
        limit.check("a")
    limit.check("a")


def test_every_expert_route_refuses_without_the_token(tmp_path):
    with grid_campaign(tmp_path) as campaign:
        app = make_app(campaign)
        routes = [
            (method, path.format(number=1, queue="audit"))
            for path, methods in app.openapi()["paths"].items()
            for method in methods
            if path.startswith("/expert") and "sign-in" not in path
        ]
        assert len(routes) == 7
        voter, wrong = visit(app).client, {"Authorization": "Bearer wrong"}
        for method, path in routes:
            assert voter.request(method, path, json={"label": 1}).status_code == 401
            assert voter.request(method, path, json={"label": 1}, headers=wrong).status_code == 401
        assert set(chip_table(campaign)["state"]) == {"open"}
        for method, path in routes:
            assert expert(app, campaign).request(method, path, json={"label": 1}).is_success
        guesses = [voter.post("/expert/sign-in", json={"token": "é"}).status_code for _ in range(4)]
        assert guesses == [401, 401, 401, 429]
        assert expert(app, campaign).get("/expert/").status_code == 429
        for path in "/pictures/..%2Fexpert-token", "/static/..%2Fapp.py", "/campaign.json":
            assert voter.get(path).status_code == 404
    for secret in "expert-token", "campaign.json":
        assert (tmp_path / secret).stat().st_mode & 0o077 == 0


def test_names_stay_text_in_pages_and_downloads(tmp_path):
    text = "=1+1 <script>x</script> '\" {{7*7}}"
    with start_campaign(tmp_path, name=text, guidance=text) as campaign:
        insert_chips(campaign, [Chip(text, text, dates=[text])])
        client = expert(make_app(campaign), campaign)
        client.post("/expert/chips/1", json={"label": 1, "caption": text}).raise_for_status()
        for path in "/", "/expert/", "/expert/chips/1":
            page = client.get(path)
            assert "&lt;script&gt;x&lt;/script&gt; &#39;&#34; {{7*7}}" in page.text
            assert "<script>x" not in page.text
            assert "default-src 'self'" in page.headers["content-security-policy"]
        row = pd.read_csv(io.StringIO(client.get("/expert/chips.csv").text)).iloc[0]
        assert row["id"] == row["campaign"] == f"'{text}"


def test_chips_are_drawn_evenly_from_the_pool_alone(tmp_path):
    with grid_campaign(tmp_path, 9, 9, pool=27) as campaign:
        drawn = Counter(first_chips(campaign, 150))
        assert len(drawn) == 3
        assert min(drawn.values()) > 25
        volunteer = visit(make_app(campaign))
        volunteer.answer_all(even)
        assert volunteer.sheet["votes"] == 81


def test_chips_of_high_priority_are_drawn_more(tmp_path):
    with grid_campaign(tmp_path, 9, 9) as campaign:
        update_chips(campaign, {f"{r}_{c}": {"priority": 2} for r in (3, 4, 5) for c in (6, 7, 8)})
        assert first_chips(campaign, 80).count("3_6") > 30  # 9 by chance


def test_the_site_follows_the_interval_rule_vote_by_vote(tmp_path):
    said = {1: "11111100000", 2: "11110111111", 3: "10101010101", 4: "00000100000"}
    with grid_campaign(tmp_path, rule="interval", most_votes=11) as campaign:
        app, settled_at = make_app(campaign), {}
        for turn in range(11):
            visit(app).answer(lambda chip, turn=turn: said.get(chip, "0" * 11)[turn] == "1")
            table = chip_table(campaign).set_index("number")
            for chip in table.index[table["state"] == "settled"]:
                settled_at.setdefault(chip, turn + 1)
        # Five of six: 0.833 - 1.96 * sqrt(0.833 * 0.167 / 6) = 0.535.
        assert settled_at == dict.fromkeys([1, 2, 4, 5, 6, 7, 8, 9], 6)
        assert table["label"].fillna(-1).tolist()[:4] == [1, 1, -1, 0]
        assert table["state"][3] == "contested"
        settle(campaign)
        assert chip_table(campaign).set_index("number").equals(table)
        assert not visit(app).asked


def test_the_site_and_a_file_of_its_votes_give_the_same_labels(tmp_path):
    rng = np.random.default_rng(0)
    with grid_campaign(tmp_path, 6, 9) as campaign:
        app = make_app(campaign)
        for skill in 0.9, 0.5, 0.9, 0.8, 0.9, 0.9:
            visit(app).answer_all(lambda chip, skill=skill: even(chip) == (rng.random() < skill))
        ids = ids_by_number(campaign)
        rows = [(ids[chip], voter, yes) for voter, chip, yes in stored_votes(campaign)]
    pd.DataFrame(rows, columns=["item", "voter", "vote"]).to_csv(tmp_path / "votes.csv")
    filed = aggregate_votes(tmp_path / "votes.csv", tmp_path / "labels.csv").set_index("item")
    labels = read_labels(tmp_path)
    assert len(labels) > 27
    for name, label in labels.items():
        assert label.yes == (filed["label"][name] == "1")
        assert label.confidence == pytest.approx(filed["confidence"][name], abs=0.006)


def test_seeds_come_first_and_reopen_what_idle_voters_settled(tmp_path):
    with grid_campaign(tmp_path, 6, 9) as campaign:
        ids, app = ids_by_number(campaign), make_app(campaign)
        seeds = [number for number, name in ids.items() if name < "3"]
        for _ in range(3):
            visit(app).answer_all(lambda chip: False)
        assert read_labels(tmp_path, ["3_0"])["3_0"].yes is False
        known = pd.DataFrame({"id": map(ids.get, seeds), "label": map(even, seeds)})
        known.to_csv(tmp_path / "known.csv")
        mark_known(tmp_path, tmp_path / "known.csv")
        assert chips_of(tmp_path)["state"]["3_0"] == "open"
        careful = [visit(app) for _ in range(4)]
        for volunteer in careful:
            assert set(volunteer.asked) <= set(seeds)
            volunteer.answer_all(even)
            settle(campaign)
    assert {name: label.yes for name, label in read_labels(tmp_path).items()} == {
        name: even(number) for number, name in ids.items()
    }


def test_the_audit_is_blind_and_counts_corrections_from_anywhere(tmp_path):
    with grid_campaign(tmp_path, 6, 6, audit=20) as campaign:
        vote_on_all(tmp_path, lambda name: name < "3")
        client, table = expert(make_app(campaign), campaign), chip_table(campaign)
        crowd = table.set_index("number")["label"].to_dict()
        inside, outside = table.sort_values("lot")["number"].iloc[[7, 30]].tolist()
        for number in inside, outside:
            client.post(f"/expert/chips/{number}", json={"label": 1 - crowd[number]})
        for turn in range(19):
            page = client.get("/expert/queues/audit").text
            assert f"{19 - turn} left" in page
            assert "Votes" not in page
            number = int(re.search(r'data-chip="(\d+)"', page)[1])
            label = {0: None, 1: 1 - crowd[number]}.get(turn, crowd[number])
            client.post(f"/expert/chips/{number}", json={"label": label}).raise_for_status()
        assert "Nothing is waiting" in client.get("/expert/queues/audit").text
        agreement = review.audit_agreement(campaign)
        assert agreement == review.Agreement(17, 19)
        wilson = proportion_confint(17, 19, method="wilson")
        assert agreement.interval == pytest.approx(wilson, abs=1e-4)
        assert "89.5% of 19 chips" in client.get("/expert/").text
        name = ids_by_number(campaign)[inside]
        (tmp_path / "known.csv").write_text(f"id,label\n{name},{crowd[inside]}")
        mark_known(tmp_path, tmp_path / "known.csv")
        label = read_labels(tmp_path)[name]
        assert (label.yes, label.by) == (not crowd[inside], "expert")


def test_the_migrations_give_the_schema_and_newer_formats_are_refused(tmp_path):
    with grid_campaign(tmp_path) as campaign, campaign.database.reading() as connection:
        assert compare_metadata(MigrationContext.configure(connection), schema.metadata) == []
    with closing(sqlite3.connect(tmp_path / "votes.sqlite", autocommit=True)) as connection:
        connection.execute("UPDATE alembic_version SET version_num = '99'")
    with pytest.raises(InputError, match=r"format 99.*Upgrade"), open_campaign(tmp_path):
        pass
    (tmp_path / "votes.sqlite").write_text("not a database " * 100)
    with pytest.raises(InputError, match="not a database"), open_campaign(tmp_path):
        pass
    (tmp_path / "votes.sqlite").unlink()
    with pytest.raises(InputError, match="is gone"), open_campaign(tmp_path):
        pass
