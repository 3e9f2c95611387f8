"""Each job of the page, in headless Chromium. A console error, or a request to anywhere else, fails the test."""

import re

import numpy as np
import pandas as pd
import pytest
from pictures import save, stripes
from playwright.sync_api import expect

from medkin import Index
from medkin.spreadsheet import unescape
from medkin.web.uploads import MOST_BYTES

HITS = "#results .card"
GREY = "(canvas, [x, y]) => canvas.getContext('2d').getImageData(x, y, 1, 1).data[0]"
DROP = """([name, bytes]) => {
    const dataTransfer = new DataTransfer();
    dataTransfer.items.add(new File([new Uint8Array(bytes)], name));
    document.body.dispatchEvent(new DragEvent("drop", {dataTransfer, bubbles: true}));
}"""
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def tab(browser):
    return browser.new_page(viewport={"width": 1200, "height": 700}, reduced_motion="reduce")


@pytest.fixture
def visit(tab, serve):
    """Opens an archive's link. `refusals` is how many requests the test means the server to refuse."""
    errors, requests, allowed = [], [], {}
    listeners = {
        "console": lambda message: message.type in ("error", "warning") and errors.append(message.text),
        "pageerror": lambda error: errors.append(str(error)),
        "request": lambda request: requests.append(request.url.removeprefix("blob:")),
    }
    for event, listener in listeners.items():
        tab.on(event, listener)

    def open_link(root, fragment="", refusals=0):
        allowed.update(origin=serve(root).origin, refusals=refusals)
        tab.goto(f"{serve(root).link}#{fragment}")
        return settled(tab)

    yield open_link
    tab.goto("about:blank")
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    errors = [error for error in errors if "willReadFrequently" not in error]  # The tests' own reading of canvases.
    assert ["status of 40" in error for error in errors] == [True] * allowed["refusals"], errors
    assert [url for url in requests if not url.startswith(allowed["origin"] + "/")] == []


def settled(page):
    expect(page.locator("main")).to_have_attribute("aria-busy", "false")
    return page


def ids(page, cards=HITS):
    return settled(page).locator(cards).evaluate_all("cards => cards.map(card => card.dataset.id)")


def press(page, name):
    page.get_by_role("button", name=name).first.click()


def add_filter(page, column, operator, value):
    page.select_option("#column", column)
    page.select_option("#operator", operator)
    page.fill("#value", value)
    page.press("#value", "Enter")


def drag(page, target, start, end):
    """Between two places in shares of the target."""
    area = page.locator(target).bounding_box()
    for (x, y), then in ((start, page.mouse.down), (end, page.mouse.up)):
        page.mouse.move(area["x"] + x * area["width"], area["y"] + y * area["height"])
        then()


def test_browse_then_click_from_hit_to_hit_and_back(visit, pictures):
    page = visit(pictures)
    expect(page.get_by_text("Research software, not for diagnosis")).to_be_visible()
    assert len(ids(page, "#browse .card")) == 60
    press(page, "Next")
    assert ids(page, "#browse .card")[0] == "slant16.png"
    page.get_by_label("Search from slant16.png").click()
    first, card = ids(page), page.locator(HITS).first
    expect(card).to_contain_text(re.compile(r"slant\s*similarity\d+.*patientp2\d\d.*sex[FM].*age\d\d"))
    picture = card.locator("img").bounding_box()
    assert picture["width"] > 200 and picture["width"] / picture["height"] == pytest.approx(48 / 40, abs=0.01)
    card.locator("a").click()
    expect(page.locator("#query-name")).to_have_text(first[0])
    second = ids(page)
    page.reload()
    assert ids(page) == second != first
    page.go_back()
    expect(page.locator("#query-name")).to_have_text("slant16.png")
    assert ids(page) == first
    page.go_forward()
    expect(page.locator("#query-name")).to_have_text(first[0])
    press(page, "Show more")
    assert len(ids(page)) == 48
    page.set_viewport_size({"width": 380, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    page.set_viewport_size({"width": 1200, "height": 700})


def test_marks_change_the_list_and_can_be_undone(visit, pictures, site):
    page = visit(pictures, "view=search&id=down03.png")
    before = ids(page)
    page.locator(HITS).nth(5).get_by_text("Right").click()
    settled(page).locator(HITS).first.get_by_text("Wrong").click()
    marks = page.locator("#marks li button")
    expect(marks).to_have_count(2)
    like, unlike = marks.evaluate_all("marks => marks.map(mark => mark.title)")
    refined = site.search(id="down03.png", like=[like], unlike=[unlike])
    assert (
        like == before[5] and ids(page) == [hit["id"] for hit in refined["hits"]] and not {like, unlike} & {*ids(page)}
    )
    page.reload()
    marks.first.click()
    expect(marks).to_have_count(1)
    press(page, "Clear the marks")
    assert ids(page) == before


def test_filters_and_the_own_patient(visit, pictures):
    page = visit(pictures, "view=search&id=down02.png&k=70")
    expect(page.locator(f"{HITS}[data-id='down03.png']")).to_contain_text("same patient")
    page.get_by_label("Hide this patient").check()
    assert "down03.png" not in ids(page) and len(ids(page)) == 64
    add_filter(page, "sex", "=", "F")
    add_filter(page, "age", ">=", "60")
    assert sorted(ids(page)) == [f"slant{n}.png" for n in (16, 17, 20, 21)]
    page.get_by_label("One hit per patient").check()
    assert len(ids(page)) == 2
    add_filter(page, "label", "in", "across, down")
    expect(page.get_by_text("No other item meets every filter")).to_be_visible()
    expect(page.get_by_role("button", name="Clear the filters")).to_be_visible()
    page.click("#to-browse")
    expect(page.get_by_text("Nothing matches")).to_be_visible()
    press(page, "Remove the filter label")
    assert len(ids(page, "#browse .card")) == 4


def test_text_stays_text_on_the_page_and_in_the_download(visit, pictures, hostile):
    page = visit(pictures, "view=search&id=down02.png")
    add_filter(page, "remark", "=", hostile)
    expect(settled(page).locator("#query-facts")).to_contain_text(hostile)
    expect(page.locator("img[src=x]")).to_have_count(0)
    with page.expect_download() as download:
        press(page, "Download CSV")
    table = pd.read_csv(download.value.path())
    assert list(table["id"]) == ids(page) and len(table) == 24
    assert table["remark"][0] == "'" + hostile and unescape(table["remark"][0]) == hostile


def test_a_dropped_picture_is_refined_without_the_server_and_lost_on_reload(visit, pictures, tmp_path):
    page = visit(pictures)
    page.evaluate(DROP, ["<b>new.png", list(save(stripes(1, 99), tmp_path / "new.png").read_bytes())])
    expect(page.locator("#query-name")).to_have_text("<b>new.png")
    first = ids(page)
    assert first == list(Index.open(pictures / "index").search(tmp_path / "new.png", k=24)["id"])
    expect(page.locator("#query canvas")).to_be_visible()
    expect(page.get_by_text("unlike anything")).to_be_hidden()
    page.locator(HITS).first.get_by_text("Wrong").click()
    assert first[0] not in ids(page)
    page.set_input_files(
        "#files", save(np.random.default_rng(0).integers(256, size=(40, 40, 3), dtype="u1"), tmp_path / "c.png")
    )
    expect(page.get_by_text("unlike anything in the archive")).to_be_visible()
    page.go_back()
    expect(page.locator("#query-name")).to_have_text("<b>new.png")
    page.reload()
    expect(page.get_by_text("Your image is no longer here")).to_be_visible()


def test_scroll_window_and_compare_a_volume(visit, volumes):
    page = visit(volumes, "view=search&id=third.nii.gz/2")
    viewer, canvas = page.locator("#query"), page.locator("#query canvas")
    canvas.hover(position={"x": 60, "y": 60})
    expect(viewer).to_contain_text("200 HU")
    assert canvas.evaluate(GREY, [8, 8]) == pytest.approx(255 * 360 / 400, abs=1)
    page.mouse.wheel(0, 100)
    expect(viewer).to_contain_text("slice 3")
    viewer.get_by_label("Window preset").select_option("bone")
    assert canvas.evaluate(GREY, [8, 8]) == pytest.approx(255 * 800 / 1800, abs=1)
    # One 8-bit grey would span several units, and could not tell 300 from 301.
    for name, value in (("Width", "4"), ("Level", "301")):
        viewer.get_by_label(name).fill(value)
        viewer.get_by_label(name).press("Enter")
    assert canvas.evaluate(GREY, [8, 8]) == 64
    drag(page, "#query canvas", (0.1, 0.5), (0.9, 0.5))
    expect(viewer.get_by_label("Width")).not_to_have_value("4")
    viewer.get_by_label("Window preset").select_option("lung")
    press(page, "Search from this slice")
    expect(page.locator("#query-name")).to_have_text("third.nii.gz/3")

    hits = ids(page)
    press(page, "Compare")
    page.reload()
    left, right = page.locator(".pair section").all()
    expect(right).to_contain_text(f"Hit 1 · {hits[0]}")
    expect(right.get_by_label("Level")).to_have_value("-600")
    left.get_by_label("Window preset").select_option("brain")
    expect(right.get_by_label("Width")).to_have_value("80")
    assert left.locator("canvas").bounding_box()["x"] + 400 < right.locator("canvas").bounding_box()["x"]
    press(page, "Next")
    expect(right).to_contain_text(f"Hit 2 · {hits[1]}")
    page.keyboard.press("Escape")
    expect(page.locator("#compare")).to_be_hidden()


def test_upload_a_dicom_file_a_series_and_a_volume(visit, volumes, write_ct, tmp_path):
    page, series = visit(volumes), write_ct(tmp_path, 1)
    for files, found in (
        (series[4], "1.2.1/4"),
        (series, "1.2.1/2"),
        (volumes / "scans/third.nii.gz", "third.nii.gz/2"),
    ):
        page.set_input_files("#files", files)
        expect(page.locator(HITS).first).to_have_attribute("data-id", re.compile(f"{found}$"))
        expect(page.locator(HITS).first).to_contain_text("same picture")
        expect(page.locator("#query").get_by_label("Window preset")).to_be_visible()
    page.locator("#query .stage").press("ArrowUp")
    press(page, "Search from this slice")
    assert ids(page)[0] == "third.nii.gz/1"
    devtools, folder = (
        page.context.new_cdp_session(page),
        {"items": [], "files": [str(tmp_path)], "dragOperationsMask": 1},
    )
    for kind in ("dragEnter", "dragOver", "drop"):
        devtools.send("Input.dispatchDragEvent", {"type": kind, "x": 600, "y": 400, "data": folder})
    expect(page.locator("#query-name")).to_have_text("5 files")
    assert ids(page)[0].endswith("1.2.1/2")


def test_draw_a_box_on_an_item_and_on_an_upload(visit, lesions):
    page = visit(lesions, "view=search&id=0.png")
    expect(page.locator(f"{HITS} .box").first).to_be_visible()
    stored, sheet = (page.locator(f"#query .{part}").bounding_box() for part in ("box", "sheet"))
    assert ((stored["x"] - sheet["x"]) / sheet["width"], stored["width"] / sheet["width"]) == pytest.approx(
        (1 / 16, 1 / 4), abs=0.01
    )
    assert ids(page)[0] == "2.png"
    press(page, "Draw a box")
    drag(page, "#query canvas", (37 / 64, 37 / 64), (53 / 64, 53 / 64))
    expect(page).to_have_url(re.compile("box="))
    assert ids(page)[0] == "3.png"
    page.reload()
    assert ids(page)[0] == "3.png"
    press(page, "Clear the box")
    assert ids(page)[0] == "2.png"

    page.set_input_files("#files", lesions / "scans/1.png")
    expect(page.get_by_text("Draw a box round the finding")).to_be_visible()
    expect(page.locator("#query canvas")).to_be_visible()
    for key in (*["ArrowLeft", "ArrowUp"] * 16, "Shift+ArrowRight", "Shift+ArrowDown", "Enter"):
        page.locator("#query .stage").press(key)
    assert ids(page)[0] in ("0.png", "2.png", "4.png")


def test_the_map_is_coloured_by_any_column_and_a_point_searches(visit, pictures):
    page = visit(pictures, "view=map")
    canvas = page.locator("#map canvas")
    expect(page.locator("#legend")).to_have_text("across22down22slant22")
    by_label = canvas.evaluate("canvas => canvas.toDataURL()")
    page.select_option("#colour", "age")
    expect(page.locator("#legend")).to_have_text("3062")
    assert canvas.evaluate("canvas => canvas.toDataURL()") != by_label
    painted = canvas.evaluate("""canvas => {
        const at = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data.findIndex(v => v) >> 2;
        return {x: at % canvas.width, y: Math.floor(at / canvas.width) + 4};
    }""")
    canvas.hover(position=painted)
    id = page.locator("#preview .card").get_attribute("data-id")
    canvas.click(position=painted)
    expect(page.locator("#query-name")).to_have_text(id)
    page.go_back()
    expect(page.locator("#colour")).to_have_value("age")


def test_the_keyboard_alone_does_it_all(visit, pictures):
    page = visit(pictures)

    def keys(*names):
        for name in names:
            settled(page).keyboard.press(name)

    keys("ArrowRight", "ArrowRight", "Enter")
    expect(page.locator("#query-name")).to_have_text("across01.png")
    second = ids(page)[1]
    keys("ArrowRight", "ArrowRight", "w", "r")
    expect(page.locator("#marks li")).to_have_count(2)
    assert f"unlike={second}" in page.url
    keys("c")
    expect(page.locator("#compare")).to_contain_text("Hit 2")
    keys("ArrowRight")
    expect(page.locator("#compare")).to_contain_text("Hit 3")
    keys("Escape", "?")
    expect(page.locator("#help")).to_be_visible()
    keys("Escape", "/", "Tab", "Tab", "d", "o", "w", "n", "Enter", "Escape")
    assert {id[:4] for id in ids(page)} == {"down"}
    keys("m")
    expect(page.locator("#map-count")).to_contain_text("22 match")
    page.locator("#map canvas").focus()
    keys("ArrowRight", "ArrowLeft", "ArrowUp", "Enter")
    expect(page.locator("#query-name")).to_contain_text("down")


def test_loading_empty_and_error_states(visit, own):
    (own / "scans/1.png").unlink()
    page = visit(own, "view=search", refusals=5)
    expect(page.get_by_text("Nothing to search from yet")).to_be_visible()
    held = []
    page.route("**/api/browse*", lambda route: held.append(route), times=1)
    press(page, "Browse the archive")
    expect(page.get_by_role("status")).to_have_text("Loading…")
    while not held:
        page.wait_for_timeout(10)
    held[0].continue_()
    expect(page.locator(".card[data-id='1.png']")).to_contain_text("the file has moved or changed")

    page.evaluate("location.hash = 'where=height+>+1'")
    expect(page.get_by_role("alert")).to_contain_text("no column 'height'")
    press(page, "Remove the last filter")
    assert len(ids(page, "#browse .card")) == 6
    page.evaluate("location.hash = 'view=search&id=gone.png'")
    expect(page.get_by_role("alert")).to_contain_text("gone.png is not in the index")
    expect(page.locator("#query")).to_contain_text("No picture")
    page.evaluate(DROP, ["notes.txt", [104, 105]])
    expect(page.get_by_role("alert")).to_contain_text("notes.txt is not an image")
    expect(page.locator("#query")).to_contain_text("No picture")
    with (own / "large.png").open("wb") as file:
        file.truncate(MOST_BYTES + 1)
    page.set_input_files("#files", own / "large.png")
    expect(page.locator("#refusal")).to_contain_text("up to 512 MB")
