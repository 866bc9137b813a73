"""Drives the site in Chromium. Screenshots go to DOSSEL_SCREENSHOTS, if that names a folder."""

import os
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

import dossel
from dossel.workflows.crowd.known import mark_known
from dossel.workflows.crowd.labels import read_labels
from dossel.workflows.demo.landscape import write_landscape
from dossel_crowd.campaign import open_campaign
from dossel_crowd.chips import update_chips
from tests.crowd import chips_of, stored_votes, vote_on_all
from tests.system.processes import DOSSEL, free_port, read_until, started

NAME = "Simulated <b>forest</b> & co"
SCREENS = {
    "desktop": {"viewport": {"width": 1280, "height": 800}},
    "phone": {
        "viewport": {"width": 375, "height": 667},
        "has_touch": True,
        "is_mobile": True,
        "device_scale_factor": 2,
        "color_scheme": "dark",
    },
}
OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
]


@pytest.fixture(scope="module")
def cube(tmp_path_factory):
    folder = tmp_path_factory.mktemp("landscape")
    write_landscape(folder)
    images = {"2023-07-20": "south/2023_B*.tif", "2024-07-22": "south/2024_B*.tif"}
    bands = ["blue", "green", "red", "nir", "swir1", "swir2"]
    data = {
        "bands": bands,
        "sites": [{"name": "south", "images": {d: folder / f for d, f in images.items()}}],
    }
    pipeline = {"name": "crowd", "task": "segmentation", "data": data}
    return dossel.build_cubes(pipeline, folder / "out", progress=False)[0]


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=OFFLINE)


@pytest.fixture
def page(browser, cube, tmp_path, screen):
    """On a campaign that one command started. Nothing may fail, or come from elsewhere."""
    site = f"http://127.0.0.1:{(port := free_port())}"
    options = "--from", cube, "--size-km", 1.8, "--name", NAME, "--port", port
    command = [*DOSSEL, "crowd", "serve", tmp_path, *options]
    with (
        started(command, tmp_path) as server,
        browser.new_context(base_url=site, **SCREENS[screen]) as context,
    ):
        read_until(server, "Volunteers: ")
        page, faults = context.new_page(), []
        page.on("pageerror", faults.append)
        page.on(
            "console", lambda note: "Content Security" in note.text and faults.append(note.text)
        )
        page.on(
            "request", lambda request: request.url.startswith(site) or faults.append(request.url)
        )
        yield page
        assert faults == []


def look(page, name, screen):
    """The page must fit its screen's width, and every control must have a name."""
    width = SCREENS[screen]["viewport"]["width"]
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    lines = map(str.strip, page.locator("body").aria_snapshot().splitlines())
    assert not {"- button", "- textbox", "- img", "- link:", "- combobox:"} & set(lines)
    if folder := os.environ.get("DOSSEL_SCREENSHOTS"):
        page.screenshot(path=Path(folder, f"{name}-{screen}.png"), full_page=name != "zoom")


def ready(page):
    expect(page.locator("#send")).to_be_enabled()


@pytest.mark.parametrize("screen", SCREENS)
def test_a_volunteer_marks_flips_zooms_and_sends(page, screen, tmp_path):
    ids = chips_of(tmp_path).index
    known = f"id;label;example\n{ids[0]};yes;A new <i>field</i>\n{ids[1]};no;Unchanged forest\n"
    (tmp_path / "known.csv").write_text(known)
    mark_known(tmp_path, tmp_path / "known.csv")
    with open_campaign(tmp_path) as campaign:  # so that the first sheets are whole
        table = chips_of(tmp_path)
        whole = table.groupby("block")["state"].transform(lambda s: (s == "open").sum() == 9)
        update_chips(campaign, {name: {"priority": 2} for name in table.index[whole == 1]})
        campaign.change(pool=9)
    with page.expect_response("**/api/sheet") as dealt:
        page.goto("/")
    chips = [cell["chip"] for cell in dealt.value.json()["sheet"]["cells"]]
    ready(page)
    expect(page.get_by_role("heading", level=1)).to_have_text(NAME)
    expect(page.get_by_text("A new <i>field</i>")).to_be_visible()
    expect(page.locator("#send")).to_be_in_viewport(ratio=1)
    after, zoom = page.locator("#grid .after").first, page.get_by_role("dialog")
    if screen == "phone":
        for square in 2, 5, 9, 9:
            page.get_by_role("button", name=f"Square {square}", exact=True).tap()
        page.get_by_role("button", name="Before 2023-07-20").tap()
        expect(after).to_be_hidden()
        page.get_by_role("button", name="After").tap()
        page.get_by_role("button", name="Enlarge square 6").tap()
    else:
        for key in "2", "9", "9", "ArrowUp", "ArrowLeft", "Space", "f":
            page.keyboard.press(key)
        expect(after).to_be_hidden()
        for key in "f", "ArrowRight", "z":
            page.keyboard.press(key)
    expect(after).to_be_visible()
    zoom.get_by_role("slider").fill("2")
    frame, image = (zoom.locator(part).bounding_box() for part in (".viewer", ".after"))
    assert image["width"] == pytest.approx(2 * frame["width"], abs=2)
    zoom.get_by_role("button", name="Mark").click()
    look(page, "zoom", screen)
    zoom.get_by_role("button", name="Close").click()
    expect(page.locator("#send")).to_have_text("Send 3")
    look(page, "sheet", screen)

    def lose_reply(route):
        route.fetch()
        route.abort()

    page.route("**/api/answer", lose_reply, times=1)
    page.locator("#send").click()
    expect(page.get_by_role("alert")).to_contain_text("no connection")
    expect(page.locator("#send")).to_have_text("Send 3")
    page.locator("#send").click()
    expect(page.get_by_role("status")).to_have_text("You have checked 9 squares, and marked 3.")
    with open_campaign(tmp_path) as campaign:
        cast = {vote.chip: vote.yes for vote in stored_votes(campaign)}
    assert [cast.pop(chip) for chip in chips] == [0, 1, 0, 0, 1, 1, 0, 0, 0]
    assert not cast

    page.route("**/pictures/*", lambda route: route.abort())
    page.reload()
    expect(page.get_by_role("alert")).to_contain_text("did not load")
    expect(page.locator("#send")).to_be_disabled()
    page.unroute("**/pictures/*")
    page.get_by_role("button", name="Try again").click()
    ready(page)
    while page.locator("#send").is_visible():
        before = page.get_by_role("status").text_content()
        page.locator("#send").tap() if screen == "phone" else page.locator(
            ".mark:enabled"
        ).first.press("Enter")
        expect(page.get_by_role("status")).not_to_have_text(before)
        expect(page.locator("#grid")).to_have_attribute("aria-busy", "false")
    expect(page.get_by_role("heading", name="Thank you")).to_be_visible()
    expect(page.get_by_role("status")).to_contain_text(f"checked {len(ids) - 2} squares")


@pytest.mark.parametrize("screen", SCREENS)
def test_an_expert_signs_in_and_works_through_the_queues(page, screen, tmp_path):
    table = chips_of(tmp_path)
    disputed, suspect = table.index[[5, 20]]
    with open_campaign(tmp_path) as campaign:
        campaign.change(rule="interval", most_votes=6, audit=2)
        token = campaign.expert_token()
        for turn in range(6):
            vote_on_all(
                tmp_path, lambda name, t=turn: t % 2 if name == disputed else "/3_" in name, 1
            )
        update_chips(campaign, {suspect: {"suspicion": 0.9, "similar": [1, 2, 3, 4]}})
    assert page.goto("/expert").status == 401
    page.get_by_label("token").fill("a guess")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("not this campaign's token")
    look(page, "sign-in", screen)
    page.get_by_label("token").fill(token)
    page.get_by_role("button", name="Sign in").click()
    expect(page.locator("#extent")).to_contain_text(f"{len(table)} chips, latitude")
    look(page, "overview", screen)

    page.get_by_role("link", name="1 Contested").click()
    expect(page.get_by_text("3 yes, 3 no")).to_be_visible()
    page.get_by_label("example").fill("A narrow clearing")
    look(page, "contested", screen)
    page.get_by_role("button", name="Yes").click()
    expect(page.get_by_text("Nothing is waiting")).to_be_visible()
    assert (label := read_labels(tmp_path)[disputed]).yes
    assert label.by == "expert"

    page.get_by_role("link", name="Audit").click()
    for left in 2, 1:
        expect(page.get_by_text(f"Audit: {left} left")).to_be_visible()
        expect(page.locator(".viewer .after")).to_be_visible()
        crowd = "/3_" in page.locator("#chip-id").text_content()
        page.keyboard.press("y" if crowd == (left == 2) else "n")
    expect(page.get_by_text("Nothing is waiting")).to_be_visible()
    page.goto(f"/expert/chips/{table['number'][suspect]}")
    expect(page.locator(".examples figure")).to_have_count(4)
    look(page, "suspect", screen)

    page.get_by_role("link", name="Overview").click()
    expect(page.locator("#agreement")).to_contain_text("50.0% of 2 chips")
    page.get_by_label("What the map shows").select_option(index=1)
    page.get_by_role("button", name="Zoom in").click()
    page.locator("#map").click()
    row, column = map(int, page.locator("#chip-id").text_content().rpartition("/")[2].split("_"))
    assert abs(row - table["row"].max() / 2) <= 0.5 >= abs(column - table["column"].max() / 2)
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_role("button", name="Sign in")).to_be_visible()
    page.goto("/")
    expect(page.get_by_text("A narrow clearing")).to_be_visible()
