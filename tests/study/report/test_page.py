"""Browser tests of the pages, copied out of their report directory."""

import io
import re
import shutil
from types import SimpleNamespace

import pytest
from browser import open_page, start_browser, wait_for_download
from PIL import Image

from gdperf.study.cost_model.advice import rank_solvers
from gdperf.study.cost_model.calibration import CostModel
from gdperf.study.cost_model.operation_counts import CostQuery
from gdperf.study.experiment_registry import Scenario
from gdperf.study.report.build import write_report
from gdperf.study.solver_specs.registry import get_solver_spec
from reports import load_reference_run, select_scenarios

keys = pytest.importorskip("selenium.webdriver", reason="needs the `dev` extra").Keys

PAGE_NAMES = ["index.html", "library.html"]


@pytest.fixture(scope="module")
def download_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("downloads")


@pytest.fixture(scope="module")
def browser(download_directory):
    with start_browser(download_directory) as driver:
        yield driver


@pytest.fixture(scope="module")
def report(browser, tmp_path_factory):
    directory, copy_directory = tmp_path_factory.mktemp("reports"), tmp_path_factory.mktemp("alone")
    write_report(load_reference_run(), directory)
    for name in PAGE_NAMES:
        shutil.copy(directory / name, copy_directory)
    return SimpleNamespace(directory=directory, page=copy_directory / "index.html")


def find_element(browser, selector):
    return browser.find_element("css selector", selector)


def evaluate_for_each(browser, selector, expression):
    """Evaluate the JavaScript `expression` for every element `it` that matches `selector`."""
    script = f"return [...document.querySelectorAll(arguments[0])].map(it => {expression})"
    return browser.execute_script(script, selector)


def query_picker(browser, **fields):
    for name, value in fields.items():
        field = find_element(browser, f"#picker [name={name}]")
        field.clear()
        field.send_keys(str(value))
    return find_element(browser, "#picker .advice").text


def test_first_screen_shows_question_chart_and_answer(browser, report):
    open_page(browser, report.page, 1366, 900)
    assert find_element(browser, "h1").text.endswith("?")
    assert find_element(browser, "header figure").get_attribute("data-name") == "scaling"
    bottoms = evaluate_for_each(
        browser, "header img.wide, .verdict", "it.getBoundingClientRect().bottom"
    )
    assert max(bottoms) <= 900


@pytest.mark.parametrize("name", PAGE_NAMES)
def test_page_loads_offline_and_links_resolve(browser, report, name):
    page = report.page.with_name(name)
    open_page(browser, page)
    assert browser.get_log("browser") == []
    assert browser.execute_script("return performance.getEntriesByType('resource')") == []
    assert all(
        evaluate_for_each(browser, "figure img", "it.naturalWidth > 0 && it.alt.length > 40")
    )
    ids = evaluate_for_each(browser, "[id]", "it.id")
    assert len(ids) == len(set(ids))
    assert all(evaluate_for_each(browser, "h1, h2, h3, h4", "it.id"))
    links = evaluate_for_each(
        browser, "a:not([download])", "decodeURIComponent(it.getAttribute('href'))"
    )
    assert set(links) - {f"#{anchor}" for anchor in ids} == set(PAGE_NAMES) - {name}
    assert page.stat().st_size < 3e6  # small enough to send by email


@pytest.mark.parametrize("width", [390, 768, 1366])
@pytest.mark.parametrize("name", PAGE_NAMES)
def test_content_does_not_overflow_viewport(browser, report, name, width):
    open_page(browser, report.page.with_name(name), width, 844)
    evaluate_for_each(browser, "details", "it.open = true")
    assert browser.execute_script("return document.documentElement.scrollWidth") <= width
    overflowing = "it.scrollWidth > it.clientWidth + 1 && it.innerText"
    assert list(filter(None, evaluate_for_each(browser, "main .scroller", overflowing))) == []
    scales = evaluate_for_each(browser, "figure img", "it.clientWidth / it.naturalWidth")
    visible_scales = [scale for scale in scales if scale]
    assert len(visible_scales) == len(scales) / 2  # either the wide image or the narrow one
    assert min(visible_scales) > 0.65  # so that 11-point labels are 9 pixels or more


def test_dark_mode_applies_to_charts(browser, report):
    open_page(browser, report.page, scheme="dark")
    screen = Image.open(io.BytesIO(browser.get_screenshot_as_png())).convert("L")
    assert sum(screen.histogram()[:60]) > 0.85 * screen.width * screen.height


def test_printing_expands_tables(browser, report):
    open_page(browser, report.page)
    before = evaluate_for_each(browser, "details", "it.open")
    browser.execute_script(
        "addEventListener('beforeprint', () => "
        "window.collapsedCount = document.querySelectorAll('details:not([open])').length)"
    )
    browser.print_page()
    assert not all(before)
    assert browser.execute_script("return window.collapsedCount") == 0
    assert evaluate_for_each(browser, "details", "it.open") == before


@pytest.mark.parametrize("width", [390, 1366])
def test_keyboard_opens_and_closes_chart_dialog(browser, report, width):
    open_page(browser, report.page, width, 900)
    inline_width = max(evaluate_for_each(browser, "header figure img", "it.clientWidth"))
    for _ in range(5):
        browser.switch_to.active_element.send_keys(keys.TAB)
        if browser.switch_to.active_element.text == "Enlarge":
            break
    browser.switch_to.active_element.send_keys(keys.ENTER)
    assert find_element(browser, "dialog img").size["width"] > 1.2 * inline_width
    browser.switch_to.active_element.send_keys(keys.ESCAPE)
    assert not find_element(browser, "dialog").is_displayed()
    assert browser.switch_to.active_element.text == "Enlarge"


def test_standalone_page_downloads_charts_and_measurements(browser, report, download_directory):
    open_page(browser, report.page, 390, 844, "dark")
    find_element(browser, "header [data-action=svg]").click()
    assert (
        wait_for_download(download_directory / "scaling.svg")
        == (report.directory / "scaling.svg").read_bytes()
    )

    find_element(browser, "header [data-action=png]").click()
    image = Image.open(io.BytesIO(wait_for_download(download_directory / "scaling.png"))).convert(
        "L"
    )
    assert image.width >= 1920
    assert (image.getpixel((5, 5)), image.getextrema()[0]) == (255, 0)  # black on white

    find_element(browser, "main a[href='#measurements']").click()
    expected = (report.directory / "measurements.csv").read_bytes()
    assert wait_for_download(download_directory / "measurements.csv") == expected


@pytest.mark.parametrize(
    "query",
    [
        CostQuery(1_000, 30, 10),
        CostQuery(100_000, 1_000, 1),
        CostQuery(100_000, 3_000, 30, goal="predictions"),
        CostQuery(10**7, 10, 10**6),
    ],
)
def test_picker_matches_advise(browser, report, query):
    open_page(browser, report.page)
    model = CostModel.from_run(load_reference_run())
    best = rank_solvers(model, query)[0]
    find_element(browser, f"#picker [value={query.goal}]").send_keys(keys.SPACE)
    text = query_picker(browser, rows=f"{query.m:,}", features=query.n, condition=query.condition)
    assert f"Use {get_solver_spec(best.solver).display_name}:" in text
    assert best.python in text
    assert parse_seconds(text) == pytest.approx(best.seconds, rel=0.06)  # it shows two digits
    assert ("extrapolated" in text) == bool(model.find_extrapolated_sizes(query))


def test_picker_interpolates_and_validates_input(browser, report):
    open_page(browser, report.page)
    best = rank_solvers(CostModel.from_run(load_reference_run()), CostQuery(54_321, 170, 50))[0]
    text = query_picker(browser, rows=54_321, features=170, condition=50)
    assert parse_seconds(text) == pytest.approx(best.seconds, rel=0.3)
    assert "gdperf advise --rows 1000000000000 --features 170" in query_picker(browser, rows="1e12")
    for invalid_value in ("many", "2,5", "-3", "0.5"):
        assert query_picker(browser, rows=invalid_value).startswith("Enter the number of rows")


def parse_seconds(text):
    number, unit = re.search(r"about ([\d.,]+) (\w+)\.", text).groups()
    units = {"µs": 1e-6, "ms": 1e-3, "s": 1, "min": 60, "h": 3600}
    return float(number.replace(",", "")) * units[unit]


def test_names_are_escaped_in_html(browser, tmp_path):
    name = "mine:</script><b id=made>'$\\x$' [a](b) *κ* &amp;"
    run = select_scenarios(
        Scenario.HOUSE_PRICES, machine=load_reference_run().machine | {"cpu": name}
    )
    for measurement in run.select_measurements(Scenario.HOUSE_PRICES, "lstsq"):
        measurement.solver, measurement.rounds = (
            name,
            [1e-6],
        )  # the winner, so that sentences name it
    write_report(run, tmp_path)
    open_page(browser, tmp_path / "index.html")
    assert browser.get_log("browser") == []
    assert evaluate_for_each(browser, "#made, main em", "it.outerHTML") == []
    assert all(evaluate_for_each(browser, "figure img", "it.naturalWidth > 0"))
    for selector in ("td", "dt", ".answer", "footer"):
        assert any(
            name in text for text in evaluate_for_each(browser, selector, "it.textContent")
        ), selector
