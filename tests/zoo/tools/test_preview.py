import json
import os
import shutil

import numpy as np
import pytest
from PIL import Image

import zoo
from tests.support import cli, encode, write
from zoo._tools import demo

HOSTILE = (
    '<script>document.title="run"</script><img src=x onerror="document.title=1"> \x1b[2J[b] & 猫'
)
COLOURS = [(200, 40, 40), (40, 40, 200)]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """Eight red frames, then eight blue ones."""
    root = tmp_path_factory.mktemp("preview")
    frames = np.array(COLOURS, np.uint8).repeat(8, 0)[:, None, None].repeat(48, 1).repeat(64, 2)
    encode(root / "<i>.mp4", frames)
    write(root / "rows.json", json.dumps([{"path": "<i>.mp4", "cap": HOSTILE}]))
    return root


def shares(image):
    pixels = np.asarray(image.convert("RGB")).astype(int)
    return [(np.abs(pixels - colour).max(-1) < 10).mean() for colour in COLOURS]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"layout": "W H T C"},
        {"output": "uint8"},
        {"output": "pil"},
        {"transform": zoo.transform("normalize", mean=(0.1, 0.2, 0.9), std=0.1)},
    ],
)
def test_a_sheet_undoes_the_normalisation(root, tmp_path, options):
    zoo.preview("t2v", root, tmp_path / "a.png", **options)
    assert min(shares(Image.open(tmp_path / "a.png"))) > 0.2


def test_a_gif_plays_the_frames(root, tmp_path):
    zoo.preview(zoo.load("t2v", root), out=tmp_path / "a.gif")
    with Image.open(tmp_path / "a.gif") as image:
        first = shares(image)
        image.seek(15)
        assert first[0] > 0.5 > first[1]
        assert shares(image)[1] > 0.5


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("kinetics400", "abseiling (0)"),
        ("mario-actions", ": right"),
        ("unified", "A ball at rest."),
    ],
)
@pytest.mark.slow
def test_a_notebook_shows_what_is_beside_the_frames(tmp_path, name, words):
    shown = zoo.preview(name, demo.write(tmp_path, name), count=3)._repr_html_()
    assert words in shown
    assert shown.count("<video") == 3


@pytest.mark.slow
def test_the_command(root, tmp_path):
    result = cli("preview", "t2v", root, "--out", tmp_path / "a.html", "cleaning=none")
    assert "\\x1b[2J[b]" in result.stdout
    page = (tmp_path / "a.html").read_text("utf-8")
    assert not any(mark in page for mark in ("<script", "<img", "<i>", "http://", "https://"))
    result = cli("preview", "t2v", root, "--out", tmp_path / "a.bmp")
    assert (result.returncode, ".png, .gif or .html" in result.stderr) == (2, True)


@pytest.mark.slow
def test_the_page_in_chromium(root, tmp_path):
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on the PATH")
    from playwright.sync_api import sync_playwright

    zoo.preview("t2v", root, tmp_path / "a.html", cleaning="none")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        page.goto((tmp_path / "a.html").as_uri())

        def shows(colour, moment):
            # Not `wait_for_function`: in older Playwrights, the page's policy forbids that.
            pause = f"v => v.currentTime > 0 && v.currentTime {moment} && !v.pause()"
            assert any(page.locator("video").evaluate(pause) for _ in range(5000))
            page.locator("video").screenshot(path=tmp_path / "shot.png")
            page.evaluate("document.querySelector('video').play()")
            return shares(Image.open(tmp_path / "shot.png"))[colour] > 0.9

        # On a busy machine, the frame on screen may lag behind the player's clock.
        assert any(shows(0, "< 0.4") for _ in range(5))
        assert any(shows(1, "> 1.05") for _ in range(5))
        assert page.title() == "t2v: 1 of 1 samples"
        assert HOSTILE in page.locator("figcaption").text_content()
        assert "<i>.mp4" in page.locator("figcaption").text_content()
    assert [os.path.basename(url) for url in requests if not url.startswith("data:")] == ["a.html"]
