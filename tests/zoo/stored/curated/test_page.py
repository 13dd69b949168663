"""The page that `curate` writes."""

import base64
import io
import json
import re
import shutil
from html import unescape

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import zoo
from tests.support import encode
from zoo._stored.curated import page

HOSTILE = '"><script>alert(1)</script>'


def shots_in(folder, count, **columns):
    """A table whose shots all have one thumbnail of noise, which is the worst case for the size."""
    rng = np.random.default_rng(0)
    noise = rng.integers(0, 256, (144, 256, 3), np.uint8)
    Image.fromarray(noise).save(folder / "a.mjpeg", "JPEG", quality=70)
    place = dict(zip(page.THUMBNAIL, ("a.mjpeg", 0, (folder / "a.mjpeg").stat().st_size)))
    usual = {"path": [f"{n // 10}.mp4" for n in range(count)], "frame_range": [[3, 9]] * count}
    usual |= {"duration": 36.0, "fps": 25.0, "height": 48, "width": 64}
    return pd.DataFrame(usual | {"crop": [[0, 64, 0, 48]] * count} | columns | place)


def section(html, name):
    return next(x for x in html.split("<section") if f"<h2>{name}" in x)


def test_each_threshold_keeps_what_the_page_says(tmp_path):
    rng = np.random.default_rng(1)
    motion = np.append(rng.lognormal(-4, 2, 497), [np.nan, np.inf, 0])
    shots = shots_in(tmp_path, 500, motion=motion, **{"my score": rng.normal(0, 3000, 500)})
    html = page.html("clips", shots, str(tmp_path), 7)
    assert re.findall("<dd>(.*?)</dd>", html)[:4] == ["500", "50", "5", "7"]
    claims = re.findall(r"where=(.*?)</code><small>keeps (\d+) of 500", html)
    assert len(claims) == 30
    for query, kept in claims:
        assert len(shots.query(json.loads(unescape(query)))) == int(kept) > 0
    counts = re.findall(r": (\d+)</title>", section(html, "motion"))
    assert sum(map(int, counts)) == 498
    assert "2 of 500 shots (0.4%) have no finite value" in html


def test_bars_and_the_largest_groups(tmp_path):
    groups = [0, 0, 1, 1, 1, 2]
    flags = [False, True, True, False, True, False]
    crops = [[0, 64, 6, 42]] + [[0, 64, 0, 48]] * 5
    columns = {"duplicate_group": groups, "duplicate": flags, "path": list("abcdef"), "crop": crops}
    columns["_bars"] = [0.25] + [0] * 5
    html = page.html("clips", shots_in(tmp_path, 6, **columns), str(tmp_path), 0)
    tiles = re.findall(r'<b>(\w+)</b>.*?title="(\w)"', section(html, "groups"))
    assert [name for _, name in tiles] == list("dceab")
    assert [name for mark, name in tiles if mark == "kept"] == ["d", "a"]
    assert "keeps 3 of 6" in section(html, "groups")
    assert re.findall('title="(.)"', section(html, "black bars")) == ["a"]


def test_no_shots_constant_and_missing_values_and_a_lost_thumbnail(tmp_path):
    columns = {"empty": np.nan, "some": pd.array([1, None, 2], "Int64"), "words": "a"}
    shots = shots_in(tmp_path, 3, **columns)
    assert "There are no shots" in page.html("clips", shots[:0], str(tmp_path), 0)
    html = page.html("clips", shots, str(tmp_path / "elsewhere"), 0)
    assert "No shot has a value" in section(html, "empty")
    assert "It is 25 in 3 of 3" in section(html, "fps")
    assert section(html, "some").count("<figure") == 2


def test_text_stays_text(tmp_path):
    shots = shots_in(tmp_path, 2, path=[HOSTILE, "b"], **{HOSTILE: [1, 2]})
    html = page.html(HOSTILE, shots, str(tmp_path), 0)
    assert "<script" not in html
    assert f'title="{HOSTILE}"' in unescape(html)


@pytest.mark.slow
def test_it_stays_small_for_a_million_shots(tmp_path):
    count, rng = 1_000_000, np.random.default_rng(0)
    columns = {f"measure{n}": rng.random(count) for n in range(12)}
    columns |= {"duplicate_group": np.arange(count) // 50, "duplicate": np.arange(count) % 50 > 0}
    html = page.html("clips", shots_in(tmp_path, count, **columns), str(tmp_path), 0)
    assert "1,000,000" in html
    assert len(html.encode()) < 2_000_000


@pytest.fixture
def curated(tmp_path):
    for level in (40, 200):
        encode(tmp_path / f"data/{level}.mp4", np.full((20, 48, 64, 3), level, np.uint8))
    zoo.curate("video-folder", tmp_path / "data", tmp_path / "out", workers=1)
    return tmp_path / "out/shots.html"


def test_a_thumbnail_is_that_of_its_shot(curated):
    html = section(curated.read_text("utf-8"), "brightness")
    tiles = re.findall(r'base64,(.*?)".*?title="(\d+).mp4"', html)
    levels = [np.mean(Image.open(io.BytesIO(base64.b64decode(jpeg)))) for jpeg, _ in tiles]
    assert [name for _, name in tiles] == ["40", "200"]
    assert levels == pytest.approx([40, 200], abs=4)


@pytest.mark.slow
def test_the_page_in_chromium(curated):
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on the PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        tab, requests = browser.new_page(viewport={"width": 360, "height": 700}), []
        tab.on("request", lambda request: requests.append(request.url))
        tab.goto(curated.as_uri())
        assert set(tab.evaluate("[...document.images].map(x => x.naturalWidth)")) == {64}
        assert tab.evaluate("document.documentElement.scrollWidth") <= 360
    assert [url for url in requests if not url.startswith("data:")] == [curated.as_uri()]
