"""Caption cleaners."""

import html
import re
import warnings
from collections.abc import Callable
from functools import partial
from urllib.parse import unquote_plus

from zoo_kit.errors import require

Rule = Callable[[str], str]

_CONTROL = re.compile(r"[\x00-\x08\x0e-\x1b\x7f-\x84\x86-\x9f]")  # Those that are not whitespace.


def basic(caption: str) -> str:
    """Unescape HTML entities, drop control characters, collapse whitespace and trim."""
    return " ".join(_CONTROL.sub("", html.unescape(caption)).split())


def deepfloyd(caption: object) -> str:
    """What DeepFloyd IF and Open-Sora-Plan 1.0 trained with. It destroys text, as they did."""
    text = str(caption)
    for rule in 2 * list(_DEEPFLOYD.values()):
        text = rule(text)
    return text


def _replace(pattern: str, replacement: str = "") -> Rule:
    return partial(re.compile(pattern).sub, replacement)


def _blank(pattern: str) -> Rule:
    return _replace(pattern, " ")


def _address(prefix: str) -> Rule:
    after_prefix = r"(?:/{1,3}|[a-zA-Z0-9%])"
    host = r"[a-zA-Z0-9.\-]{1,253}\.(?:com|co|ru|net|org|edu|gov|it)[\w/-]*\b/?(?!@)"
    return _replace(rf"\b(?:{prefix}:{after_prefix}|{host})")


def _text_of_html(text: str) -> str:
    bs4 = require("bs4", "cleaning='deepfloyd'", "text")
    with warnings.catch_warnings():  # It warns of captions that look like file names.
        warnings.simplefilter("ignore")
        try:
            return str(bs4.BeautifulSoup(text, "html.parser").text)
        except bs4.ParserRejectedMarkup:  # Such as `<![x`. It is not HTML, so it is all text.
            return text


def _repair(text: str) -> str:
    fixed: str = require("ftfy", "cleaning='deepfloyd'", "text").fix_text(text)
    return html.unescape(html.unescape(fixed)).strip()


def _without_many_joiners(text: str) -> str:
    return re.sub("[-_]", " ", text) if text.count("-") + text.count("_") >= 4 else text


_EXTENSION = "(?:png|jpg|jpeg|bmp|webp|eps|pdf|apk|mp4)"
_LETTERS = "[a-zA-Z]+"
_NUMBER = r"\d++\.?\d*"
_DASHES = r"\-\u058a\u05be\u1400\u1806\u2010-\u2015\u2e17\u2e1a\u2e3a\u2e3b\u2e40\u301c\u3030\u30a0"
_SMALL_DASHES = r"\ufe31\ufe32\ufe58\ufe63\uff0d"

# The lookbehinds and bounds keep the time linear in a caption that has no spaces.
_DEEPFLOYD: dict[str, Rule] = {
    "form data": unquote_plus,
    "lower case": lambda text: text.strip().lower(),
    "person": _replace("<person>", "person"),
    "http addresses": _address("https?"),
    "www addresses": _address("www"),
    "html": _text_of_html,
    "mentions": _replace(r"@\w+"),
    "ideographs": _replace(r"[\u31c0-\u9fff]+"),
    "dashes": _replace(f"[{_DASHES}{_SMALL_DASHES}]+", "-"),
    "double quotes": _replace("[`´«»“”¨]", '"'),
    "single quotes": _replace("[‘’]", "'"),
    "quote entity": _replace("&quot;?"),
    "ampersand entity": _replace("&amp"),
    "ip addresses": _blank(r"\d{1,3}(?:\.\d{1,3}){3}"),
    "time at the end": _replace(r"\d:\d\d\s+$"),
    "written line breaks": _blank(r"\\n"),
    "short numbered tags": _replace(r"#\d{1,3}\b"),
    "long numbered tags": _replace(r"#\d{5,}\b"),
    "long numbers": _replace(r"\b\d{6,}\b"),
    "file names": _replace(rf"(?<!\S)\S+\.{_EXTENSION}"),
    "runs of quotes": _replace("[\"']{2,}", '"'),
    "runs of dots": _blank(r"\.{2,}"),
    "symbols": _blank(r"[#&()*/@\[\\\]{|}~¡§©®·º½¾¿•™]+"),
    "lone dots": _blank(r"(?<!\s)\s+\.\s+"),
    "many joiners": _without_many_joiners,
    "repair": _repair,
    "codes like ab1234": _replace(r"\b[a-zA-Z]{1,3}\d{3,15}\b"),
    "codes like x2y": _replace(rf"\b{_LETTERS}\d+{_LETTERS}\b"),
    "codes like 3d2": _replace(rf"\b\d+{_LETTERS}\d+\b"),
    "shipping": _replace(r"(?:worldwide\s+)?(?:free\s+)?shipping"),
    "download": _replace(r"(?:free\s)?download(?:\sfree)?"),
    "click": _replace(r"\bclick\b\s(?:for|on)\s\w+"),
    "extensions": _replace(rf"\b{_EXTENSION}(?:\simages?)?"),
    "page numbers": _replace(r"\bpage\s+\d+\b"),
    "codes like a1b2c3": _blank(rf"\b\d*{_LETTERS}\d+{_LETTERS}\d[a-zA-Z\d]*\b"),
    "dimensions": _replace(rf"\b{_NUMBER}[xх×]{_NUMBER}\b"),
    "spaced colons": _replace(r"\b\s+:\s+", ": "),
    "space after punctuation": _replace(r"(\D[,./])\b", r"\1 "),
    "whitespace": _blank(r"\s+"),
    "enclosing quotes": _replace(r"(?s)^[\"'](.+)[\"']$", r"\1"),
    "leading punctuation": _replace(r"^['_,\-:;]"),
    "trailing punctuation": _replace(r"['_,\-:+]$"),
    "hidden file": _replace(r"^\.\S+$"),
    "trim": str.strip,
}

CLEANERS: dict[str, Rule] = {"basic": basic, "deepfloyd": deepfloyd, "none": str}
