"""The report in Chromium. Pictures of each page are left in build/screenshots."""

import json
import multiprocessing
import re
import shlex
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from types import SimpleNamespace

import pytest
from typer.testing import CliRunner

from tests.ui.conftest import SCREENSHOTS
from tests.ui.report_figures import CHECKS, before, number, table_of
from tests.ui.report_stores import STORES
from usage_platform.cli import make_app

pytestmark = pytest.mark.browser

# A4 within Chromium's margins is 718 pixels wide.
VIEWS = {
    "phone": (340, {"color_scheme": "light"}),
    "desktop": (1140, {"color_scheme": "light"}),
    "phone-dark": (390, {"color_scheme": "dark"}),
    "desktop-dark": (940, {"color_scheme": "dark"}),
    "print": (718, {"color_scheme": "dark", "media": "print"}),
}
CARDS = """() => [...document.querySelectorAll("article")].map(card => {
    const all = (parent, selector) => [...parent.querySelectorAll(selector)];
    const read = cell => ({
        text: cell.firstChild?.textContent ?? "", hover: cell.title,
        remark: cell.querySelector("small")?.textContent ?? "",
    });
    return {
        section: card.parentElement.previousElementSibling.previousElementSibling.textContent,
        title: card.querySelector("h3").textContent,
        text: card.innerText,
        hovers: all(card, "svg title").map(each => each.textContent),
        commands: all(card, "code").map(each => each.textContent),
        tables: all(card, "table").map(table => ({
            head: all(table, "thead th").map(each => each.textContent),
            rows: [...table.tBodies[0].rows].map(row => ({
                label: row.cells[0].title, remark: read(row.cells[0]).remark,
                cells: all(row, "td").map(read),
            })),
        })),
    };
})"""
# Every piece of text that leaves its cell, its card or the page, lies on another, or is hard to read.
FAULTS = """() => {
    const faults = [], drawn = [];
    const channels = colour => colour.match(/[\\d.]+/g).map(Number);
    const luminance = ([r, g, b]) => [r, g, b].map(c => ((c / 255 + 0.055) / 1.055) ** 2.4)
        .reduce((sum, c, n) => sum + c * [0.2126, 0.7152, 0.0722][n], 0);
    const behind = element => {
        const [r, g, b, alpha = 1] = channels(getComputedStyle(element).backgroundColor);
        if (alpha == 1) return [r, g, b];
        return behind(element.parentElement).map((c, n) => c * (1 - alpha) + [r, g, b][n] * alpha);
    };
    const walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
    while (walker.nextNode()) {
        const node = walker.currentNode, element = node.parentElement, range = document.createRange();
        range.selectNode(node);
        const box = range.getBoundingClientRect(), style = getComputedStyle(element);
        if (!node.data.trim() || !box.width || element.getAttribute("opacity") == "0") continue;
        const say = fault => faults.push(`${fault}: ${node.data}`);
        for (const frame of ["td, th", ".card", "html"].map(selector => element.closest(selector))) {
            const edge = frame?.getBoundingClientRect();
            if (edge && (box.left < edge.left - 1 || box.right > edge.right + 1)) say("cut off");
        }
        const isDrawn = element.closest("svg");
        const ink = luminance(channels(isDrawn ? style.fill : style.color)) + 0.05;
        const paper = luminance(behind(element)) + 0.05;
        if (Math.max(ink / paper, paper / ink) < 4) say("faint");
        if (parseFloat(style.fontSize) * (isDrawn ? element.getScreenCTM().a : 1) < 8) say("tiny");
        const meets = other => Math.min(box.right, other.right) > Math.max(box.left, other.left)
            && Math.min(box.bottom, other.bottom) > Math.max(box.top, other.top) + 2;
        if (isDrawn && drawn.some(meets)) say("overlaps");
        if (isDrawn) drawn.push(box);
    }
    if (document.documentElement.scrollWidth > innerWidth) faults.push("the page scrolls sideways");
    return faults;
}"""


@pytest.fixture(scope="module")
def stores(tmp_path_factory):
    """Two years take a minute, so they are built beside the other stores' tests."""
    folders = {name: tmp_path_factory.mktemp(name) for name in STORES}
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        yield {name: (folder, pool.submit(STORES[name], folder)) for name, folder in folders.items()}


@pytest.fixture(scope="module", params=list(reversed(STORES)))
def report(request, stores, browser):
    folder, building = stores[request.param]
    building.result()

    def run(*words):
        done = CliRunner().invoke(make_app(), [*words, "--config", str(folder / "usage.yaml")])
        assert done.exit_code == 0, done.output
        return done.stdout

    @cache
    def ask(command):
        _, *words = shlex.split(command)
        return run(*words) if words == ["status"] else json.loads(run(*words, "--format", "json"))

    run("report", "--output", str(folder / "weekly.html"))
    page, requests = browser.new_page(), []
    page.on("request", lambda request: requests.append(request.url))
    page.goto((folder / "weekly.html").as_uri())
    assert requests == [page.url]
    assert page.locator("script").count() == 0
    first_day = re.search(r"From the hits of (\S+)", page.inner_text("main"))[1]
    cards = {
        f"{card['section']}: {card['title']}": card | {"first_day": first_day}
        for card in page.evaluate(CARDS)
    }
    tiles = {
        title.split(",")[0]: rest
        for title, *rest in (re.split("\n+", text) for text in page.locator(".tile").all_inner_texts())
    }
    yield SimpleNamespace(name=request.param, page=page, cards=cards, tiles=tiles, ask=ask)
    page.close()


def test_nothing_is_cut_off_or_hard_to_read(report):
    page = report.page
    for view, (width, media) in VIEWS.items():
        page.set_viewport_size({"width": width, "height": 900})
        page.emulate_media(**{"media": "screen"} | media)
        page.screenshot(path=SCREENSHOTS / f"report-{report.name}-{view}.png", full_page=True)
        is_dark = page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(16, 20, 27)"
        assert is_dark == view.endswith("dark")
        page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
        assert page.evaluate(FAULTS) == [], view
        page.evaluate("document.querySelectorAll('details').forEach(each => each.open = false)")
    page.pdf(path=SCREENSHOTS / f"report-{report.name}.pdf", format="A4")


def test_every_figure_is_its_commands(report):
    cards = dict(report.cards)
    segments = cards.pop("Usage: Segments", None)
    for title, card in cards.items():
        (check,) = [check for pattern, check in CHECKS.items() if re.fullmatch(pattern, title)]
        check(card, *map(report.ask, card["commands"]))

    days = {day["submission_date"]: day for day in report.ask(*cards["Usage: Active users"]["commands"])}
    last, revenue = max(days), cards.get("Revenue: By channel", {}).get("commands", [])
    revenue = [sum(row["revenue"] for row in report.ask(command)) for command in revenue] + [0]
    measures = {
        "DAU": lambda ago: f"{days[before(last, 7 * ago)]['dau']:,}",
        "WAU": lambda ago: f"{days[before(last, 7 * ago)]['wau']:,}",
        "MAU": lambda ago: f"{days[before(last, 28 * ago)]['mau']:,}",
        "DAU over MAU": lambda ago: f"{days[before(last, 28 * ago)]['stickiness']:.1%}",
        "New users": lambda ago: f"{sum(days[before(last, 7 * ago + n)]['new'] for n in range(7)):,}",
        "Revenue": lambda ago: f"{revenue[ago]:,.2f}{' USD' * (report.name == 'demo')}",
    }
    for title, (value, change, *_) in report.tiles.items():
        assert change.startswith("Needs") or value == measures[title](0)
        assert change.startswith(("Needs", "Too early")) or change.endswith(f"({measures[title](1)})")
    if segments:
        sql = "SELECT activity_segments_v1 AS name, COUNT(*) AS users FROM clients_last_seen "
        sql += f"WHERE submission_date = '{last}' GROUP BY 1"
        shown = {
            re.sub(":.*", "_user", label.lower()): number(cells[0])
            for label, cells in table_of(segments).items()
        }
        shown["other"] = shown.pop("no pageview")
        stored = {row["name"]: row["users"] for row in report.ask(f"usage-platform query {shlex.quote(sql)}")}
        assert {name: users for name, users in shown.items() if users} == stored


def test_each_store_shows_what_it_should(report):
    tiles, cards = report.tiles, report.cards
    sections = {title.partition(":")[0] for title in cards} - {"Usage", "Acquisition and pages", "Data"}
    match report.name:
        case "demo":
            assert sections == {"What moved", "Retention", "Revenue", "Funnels and experiments"}
            assert len(tiles) == 6
            assert "user agent matches “HeadlessChrome”" in report.page.inner_text("main")
        case "three_days":
            assert sections == set()
            assert [tiles[name][0] for name in ("DAU", "WAU", "MAU")] == ["40", "\N{EN DASH}", "\N{EN DASH}"]
        case "shrinking":
            assert tiles["WAU"] == ["245", "-16.7% on a week before (294)"]
            assert tiles["MAU"] == ["1,274", "Too early to compare"]
            assert sum("MAU" in hover for hover in cards["Usage: Active users"]["hovers"]) == 1
        case "hundreds_of_values":
            assert table_of(cards["Retention: New users by os"])["Weak"] == ["200", "4.5%"]
            *named, other = table_of(cards["Retention: New users by offer"])
            assert (len(named), other) == (11, "Other: 200 smaller values")
            assert cards["Retention: New users"]["tables"][0]["rows"][0]["remark"] == "only 3 days, warm-up"
        case "two_years":
            heads = [table["head"][2:] for table in cards["Retention: Existing users"]["tables"]]
            assert heads == [[f"W{n}" for n in range(start, start + 6)] for start in (1, 7)]
            assert cards["Revenue: By cohort"]["tables"][0]["head"][0] == "Month of"
