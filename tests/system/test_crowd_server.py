from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx2
import psutil
import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext

from dossel.cli import main
from dossel.workflows.crowd.known import mark_known
from dossel.workflows.crowd.labels import read_labels
from dossel_crowd import review, schema
from dossel_crowd.chips import Chip, chip_table, insert_chips
from tests.crowd import Volunteer, grid_campaign, stored_votes
from tests.system import postgres
from tests.system.processes import DOSSEL, free_port, marked, read_until, started, wait_for


@pytest.fixture
def database(request):
    if request.param == "sqlite":
        yield None
    elif not postgres.programs():
        pytest.skip("needs PostgreSQL")
    else:
        with postgres.postgres() as server:
            yield server


on_both = pytest.mark.parametrize("database", ["sqlite", "postgresql"], indirect=True)


@contextmanager
def serving(folder, port):
    with started([*DOSSEL, "crowd", "serve", folder, "--port", port], folder) as server:
        read_until(server, "Volunteers: ")
        yield server


def volunteer_at(port):
    return Volunteer(
        httpx2.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=30)
    )


def says_yes(chip):
    return chip % 3 == 0


@on_both
def test_no_acknowledged_vote_is_lost_to_a_kill_and_a_resent_one_counts_once(tmp_path, database):
    port, acknowledged, last, pending = free_port(), set(), {}, {}

    def keep_voting(voter):
        volunteer = crowd[voter]
        with suppress(httpx2.TransportError):
            while True:
                pending[voter] = answer, asked = volunteer.answer_for(says_yes), volunteer.asked
                assert volunteer.send(answer)
                acknowledged.update((voter, chip, says_yes(chip)) for chip in asked)
                last[voter] = answer

    with grid_campaign(tmp_path, 90, 90, database=database and database.url) as campaign:
        with serving(tmp_path, port):
            crowd = {voter: volunteer_at(port) for voter in range(1, 17)}
        for _ in range(3):
            with ThreadPoolExecutor(len(crowd)) as pool, serving(tmp_path, port) as server:
                for voter, (answer, asked) in pending.items():
                    crowd[voter].send(answer)
                    assert not crowd[voter].send(answer)
                    assert not crowd[voter].send(last.get(voter, answer))
                    acknowledged.update((voter, chip, says_yes(chip)) for chip in asked)
                assert sorted(stored_votes(campaign)) == sorted(acknowledged)
                voting, wanted = pool.map(keep_voting, crowd), len(acknowledged) + 900
                wait_for(lambda wanted=wanted: len(acknowledged) > wanted, every=0.01)
                server.kill()
                if database:
                    database.kill()
            list(voting)
            if database:
                database.start()
                campaign.database.engine.dispose()
            assert acknowledged <= set(stored := stored_votes(campaign))
            assert chip_table(campaign)["votes"].sum() == len(stored)


@on_both
def test_a_served_campaign_takes_new_chips_and_tells_no_secret(tmp_path, database, capsys):
    port, url = free_port(), database and database.url
    with (
        grid_campaign(tmp_path, database=url, audit=3) as campaign,
        serving(tmp_path, port) as server,
    ):
        first = volunteer_at(port)
        first.answer(says_yes)
        process = psutil.Process(server.pid)
        listening = {c.laddr.ip for c in process.net_connections() if c.status == "LISTEN"}
        assert listening == {"127.0.0.1"}
        libraries = Path(f"/proc/{server.pid}/maps").read_text()
        assert "/numpy/" in libraries
        assert "/torch/" not in libraries
        assert "/ray/" not in libraries

        insert_chips(campaign, [Chip(f"alert {n}", "Cleared?") for n in range(12)])
        (tmp_path / "known.csv").write_text("id,label,example\nalert 0,no,\nalert 1,no,River\n")
        mark_known(tmp_path, tmp_path / "known.csv")
        for _ in range(4):
            volunteer_at(port).answer_all(says_yes)
        labels = {name: label.yes for name, label in read_labels(tmp_path).items()}
        assert labels == {row.id: says_yes(row.number) for row in chip_table(campaign).itertuples()}

        token = campaign.expert_token()
        first.client.post("/expert/sign-in", json={"token": token}).raise_for_status()
        number = review.waiting(campaign, "audit")[1]
        first.client.post(f"/expert/chips/{number}", json={"label": int(says_yes(number))})
        assert "100.0% of 1 chips" in first.client.get("/expert/").text
        for path in "map.json", "chips.csv", *(f"queues/{queue}" for queue in review.QUEUES):
            first.client.get(f"/expert/{path}").raise_for_status()
        with campaign.database.reading() as connection:
            assert compare_metadata(MigrationContext.configure(connection), schema.metadata) == []
        assert main(["crowd", "serve", str(tmp_path), "--port", str(port)]) == 2
        assert "--port" in capsys.readouterr().err

        if database:
            database.kill()
            assert first.client.post("/api/sheet", json={}).status_code == 503
            assert main(["crowd", "status", str(tmp_path)]) == 2
            database.start()
            wait_for(lambda: first.client.post("/api/sheet", json={}).is_success)
        server.terminate()
        output = server.stdout.read() + capsys.readouterr().err
        assert server.wait() == 0
    assert "Settled" in output
    for secret in token, database.password if database else "127.0.0.1", "Traceback":
        assert secret not in output


@pytest.mark.parametrize("database", ["postgresql"], indirect=True)
def test_a_database_holds_one_campaign(tmp_path, database):
    with grid_campaign(tmp_path / "one", database=database.url):
        pass
    for url, words in (database.url, "another campaign"), (database.url + "2", "does not exist"):
        with (
            pytest.raises(ValueError, match=words) as error,
            grid_campaign(tmp_path / "two", database=url),
        ):
            pass
        assert database.password not in str(error.value)


def test_the_server_weighs_voters_by_itself_and_a_kill_leaves_no_process(tmp_path):
    port = free_port()
    with grid_campaign(tmp_path, 9, 9) as campaign, serving(tmp_path, port) as server:
        for _ in range(2):
            volunteer_at(port).answer_all(says_yes)
        # Two voters without a record leave a chip at 0.9.
        wait_for(lambda: chip_table(campaign)["confidence"].fillna(0).min() > 0.95, 20)
        assert len(marked(tmp_path)) == 2
        server.kill()
        server.wait()
        wait_for(lambda: not marked(tmp_path), 20)
