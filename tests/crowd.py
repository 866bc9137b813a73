"""Small campaigns, and simulated volunteers who use the site's own routes."""

from contextlib import contextmanager

import sqlalchemy as sa
from fastapi.testclient import TestClient
from PIL import Image

from dossel.workflows.crowd.pictures import as_jpeg
from dossel_crowd import schema
from dossel_crowd.campaign import open_campaign, start_campaign
from dossel_crowd.chips import Chip, chip_table, insert_chips
from dossel_crowd.site.app import make_app


@contextmanager
def grid_campaign(folder, rows=3, columns=3, **settings):
    with start_campaign(folder, **settings) as campaign:
        picture = campaign.keep_picture(as_jpeg(Image.new("RGB", (8, 8), "green")))
        chips = [
            Chip(f"{row}_{column}", "Cleared?", [picture], scene="a", row=row, column=column)
            for row in range(rows)
            for column in range(columns)
        ]
        insert_chips(campaign, chips)
        yield campaign


def ids_by_number(campaign):
    return chip_table(campaign).set_index("number")["id"].to_dict()


def stored_votes(campaign):
    with campaign.database.reading() as connection:
        return connection.execute(sa.select(*schema.votes.c["voter", "chip", "yes"])).all()


class Volunteer:
    def __init__(self, client):
        self.client = client
        self.reply = client.post("/api/sheet", json={}).raise_for_status().json()

    @property
    def sheet(self):
        return self.reply["sheet"]

    @property
    def asked(self):
        return [cell["chip"] for cell in self.sheet["cells"] if cell and cell["asked"]]

    def answer_for(self, says_yes):
        return {"sheet": self.sheet["number"], "marked": list(filter(says_yes, self.asked))}

    def send(self, answer):
        self.reply = self.client.post("/api/answer", json=answer).raise_for_status().json()
        return self.reply["counted"]

    def answer(self, says_yes):
        return self.send(self.answer_for(says_yes))

    def answer_all(self, says_yes):
        while self.asked:
            self.answer(says_yes)


def visit(app):
    return Volunteer(TestClient(app))


def expert(app, campaign):
    return TestClient(app, headers={"Authorization": f"Bearer {campaign.expert_token()}"})


def vote_on_all(folder, says_yes, volunteers=3):
    """`says_yes` takes a chip's id."""
    with open_campaign(folder) as campaign:
        app, ids = make_app(campaign), ids_by_number(campaign)
        for _ in range(volunteers):
            visit(app).answer_all(lambda number: says_yes(ids[number]))


def chips_of(folder):
    with open_campaign(folder) as campaign:
        return chip_table(campaign).set_index("id")
