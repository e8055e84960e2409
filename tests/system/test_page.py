"""The page that `report --html` writes, as Chromium reads it."""

import shutil
from html.parser import HTMLParser

import pytest
from conftest import TRUEGEMM, execute
from test_profile import HOSTILE, LABELLED

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="there is no Chromium")


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(source)

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += data

    def count(self, tag, kind):
        return sum(name == tag and kind in own.get("class", "") for name, own in self.tags)

    def all(self, kind):
        return [own for _, own in self.tags if own.get("class") == kind]


def page_of(work):
    path = work.folder / "page.html"
    assert execute(TRUEGEMM, "report", work.out, "--html", path).returncode == 0
    offline = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
    browser = ["chromium", "--headless", "--no-sandbox", f"--user-data-dir={work.folder}/browser"]
    page = Page(execute(*browser, *offline, "--dump-dom", path.as_uri()).stdout)
    assert [tag for tag, own in page.tags if tag == "script" or {"src", "href"} & set(own)] == []
    return page


def test_a_wrong_result(work):
    work.run([*work.script(LABELLED), HOSTILE], env={"FAULT": "block", "FAULT_CALL": 2})
    page = page_of(work)
    assert "call 2 gave a wrong result" in page.text
    assert HOSTILE in page.text
    assert "64 bad elements" in page.text
    marks = page.all("wrong")
    assert ({mark["x"] for mark in marks}, marks[0]["y"], len(marks)) == ({"0"}, "100", 8)
    assert [page.count(*each) for each in [("svg", "map"), ("circle", "point")]] == [1, 1]
    assert {own["id"] for _, own in page.tags if "id" in own} == {"profile", "roofline", "ranks"}


def test_growth_is_plotted_and_source_stays_text(work):
    source = f"""
        import numpy as np
        x, still = np.ones((8, 8), "f"), np.eye(8, dtype="f")
        for step in range(200):
            x = x @ (still if step < 50 else 10 * still)  # </pre>{HOSTILE}
    """
    work.run(work.script(source))
    page = page_of(work)
    assert (page.count("div", "incident"), f"</pre>{HOSTILE}" in page.text) == (1, True)
    assert "growing since call 50" in page.text
    (line,) = page.all("magnitudes")
    heights = [float(point.split(",")[1]) for point in line["points"].split()]
    assert (len(heights), len(set(heights[:50]))) == (88, 1)
    assert heights[50:] == sorted(set(heights[50:]), reverse=True)


@pytest.mark.parametrize("captures", [0, 3])
def test_a_map_has_its_matrixs_proportions_and_shows_how_much_is_bad(work, captures):
    source = """
        import numpy as np
        np.full((400, 8), 1e300) @ np.full((8, 100), 1e300)
        a = np.ones((50, 8))
        a[:25] = np.nan
        np.ones((400, 8)) @ np.ones((8, 100)), a @ np.ones((8, 200))
    """
    work.run(work.script(source), env={"TRUEGEMM_CAPTURES": captures})
    page = page_of(work)
    sizes = [(own["width"], own["height"]) for own in page.all("map")]
    assert sizes == [("50", "200"), ("200", "50")]
    whole, *marks = page.all("wrong")
    assert (whole["width"], whole["height"]) == sizes[0]
    assert "5000 bad elements" in page.text
    assert len(marks) == (25 if captures else 1)
    assert len(page.all("somewhere")) == 1
