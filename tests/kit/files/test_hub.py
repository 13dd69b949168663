"""Redirects, credentials and rate limits, against servers that behave as the Hugging Face Hub does."""

import base64
import time
from urllib.parse import unquote, urlsplit

import numpy as np
import pytest

import zoo
from tests.servers import Handler, Hub, WebServer
from tests.support import noisy_clip, plain_decode, write

URL = "hf://datasets/lab/clips/a.mp4"
QUERY = "name=UTF-8%27%27a.mp4&type=video%2Fmp4&Policy=a~b%3D&Signature="


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    return noisy_clip(tmp_path_factory.mktemp("hub") / "a.mp4")


@pytest.fixture
def cdn(video):
    """It serves only the URL that was signed last, and only without a token."""
    with WebServer(video.parent) as server:
        server.signature = 0

        def answer(handler):
            is_signed = handler.path == f"/a.mp4?{QUERY}{server.signature}"
            return None if is_signed and "Authorization" not in handler.headers else 403

        server.answer = answer
        yield server


@pytest.fixture
def hub(video, cdn):
    with WebServer(video.parent, Hub) as server:

        def answer(handler):
            if handler.headers["Authorization"] != "Bearer hf_test":
                return 401
            if "/api/" not in handler.path:
                return 302, {"Location": f"{cdn.url}/a.mp4?{QUERY}{cdn.signature}"}
            return None

        server.answer = answer
        yield server


@pytest.fixture
def slept(monkeypatch):
    """The pauses, which take no time."""
    pauses, clock = [], time.monotonic
    monkeypatch.setattr(time, "sleep", pauses.append)
    monkeypatch.setattr(time, "monotonic", lambda: clock() + sum(pauses))
    return pauses


def reads_right(video, url, **options):
    with zoo.open_video(url, storage_options=options or None) as opened:
        return np.array_equal(opened.read([5, 150]), plain_decode(video, [5, 150]))


def test_a_file_is_resolved_once_and_again_when_its_signature_expires(video, hub, cdn):
    def resolves():
        assert reads_right(video, URL, endpoint=hub.url, token="hf_test")
        return sum("/resolve/" in path for _, path in hub.requests)

    assert (resolves(), resolves()) == (1, 1)
    assert len(cdn.requests) > 4
    cdn.signature += 1
    assert resolves() == 2


@pytest.mark.parametrize("place", ["headers", "client_kwargs"])
def test_a_token_works_beside_netrc_and_stays_with_its_host(
    video, hub, tmp_path, monkeypatch, place
):
    netrc = write(tmp_path / "netrc", "machine 127.0.0.1 login user password dummy\n")
    monkeypatch.setenv("NETRC", str(netrc))
    headers = {"Authorization": "Bearer hf_test"}
    options = {"headers": headers} if place == "headers" else {place: {"headers": headers}}
    assert reads_right(video, f"{hub.url}/a.mp4", **options)


@pytest.mark.parametrize("source", ["netrc", "url"])
def test_a_login_outlasts_a_redirect_with_a_space(tmp_path, web, place, monkeypatch, source):
    place(tmp_path, "é b.mp4")
    url = web.url.replace("//", "//user:dummy@") if source == "url" else web.url
    if source == "netrc":
        netrc = write(tmp_path / "netrc", "machine 127.0.0.1 login user password dummy\n")
        monkeypatch.setenv("NETRC", str(netrc))

    def answer(handler):
        if handler.headers["Authorization"] != f"Basic {base64.b64encode(b'user:dummy').decode()}":
            return 401
        location = f"{web.url}/é b.mp4".encode().decode("latin-1")
        return None if "é" in unquote(handler.path) else (307, {"Location": location})

    web.answer = answer
    zoo.open_video(f"{url}/a.mp4").close()


def test_a_token_does_not_turn_the_proxy_off(video, web, monkeypatch):
    class Proxy(Handler):
        def serve(self, url):
            return super().serve(urlsplit(url.path))

    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    with WebServer(video.parent, Proxy) as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        assert reads_right(video, f"{web.url}/a.mp4", headers={"Authorization": "Bearer dummy"})
    assert web.requests == []


def test_redirects_in_a_circle(web):
    web.answer = lambda handler: (302, {"Location": "/a.mp4"})
    with pytest.raises(zoo.DecodeError, match="redirects it more than") as caught:
        zoo.open_video(f"{web.url}/a.mp4")
    assert caught.value.kind == "unreachable"


def test_the_window_of_a_rate_limit_is_waited_out(video, hub, slept):
    usual, limit = hub.answer, (429, {"RateLimit": '"resolvers";r=0;t=299'})
    hub.answer = lambda x: limit if "/resolve/" in x.path and sum(slept) < 500 else usual(x)
    options = {"endpoint": hub.url, "token": "hf_test"}
    with pytest.raises(zoo.DecodeError, match="asks to wait 299 s"):
        reads_right(video, URL, retry_seconds=60, **options)
    assert reads_right(video, URL, **options)
    assert sum(slept) == pytest.approx(598, abs=10)


def test_a_rate_limit_that_never_ends(web, slept):
    web.answer = lambda handler: (429, {"Retry-After": "300"})
    with pytest.raises(zoo.DecodeError, match="429, in each of 4 attempts"):
        zoo.open_video(f"{web.url}/a.mp4")


def test_a_private_repository_is_not_a_missing_file(hub):
    hub.answer = lambda handler: (404, {"X-Error-Code": "RepoNotFound"})
    with pytest.raises(zoo.DecodeError, match="absent or private") as caught:
        zoo.open_video(URL, storage_options={"endpoint": hub.url, "token": "hf_other"})
    assert caught.value.kind == "unreachable"
