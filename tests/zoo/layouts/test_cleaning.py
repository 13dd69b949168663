import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import golden
from zoo.layouts._captioned import basic, deepfloyd


@pytest.mark.parametrize("case", golden("captions"))
def test_deepfloyd_equals_the_golden_captions(case):
    assert deepfloyd(case["caption"]) == case["deepfloyd"]


STEPS = {
    "string": (None, "none"),
    "form data": ("a+b%20caf%C3%A9", "a b café"),
    "lower case": ("  A CAT ", "a cat"),
    "person": ("<PERSON> runs", "person runs"),
    "http": ("a http://cats.org/x/y b", "a b"),
    "http without slashes": ("a http:xyz", "a yz"),
    "a host's ending need not finish the word": ("a cats.items b", "a b"),
    "www": ("a www:xyz", "a yz"),
    "html": ("a<br>b <i>c</i> &lt; d", "ab c < d"),
    "mentions": ("by @some_one today", "by today"),
    "ideographs": ("a 猫 ねこ 고양이", "a ねこ 고양이"),
    "dashes": ("a\u2014\u2013b c\uff0dd", "a-b c-d"),
    "quotes": ("a «b» it’s `c", 'a "b" it\'s "c'),
    "ip addresses": ("at 10.0.12.255 now", "at now"),
    "a time at the end": ("at 3:45 猫", "at"),
    "a time needs the whitespace": ("at 3:45", "at 3:45"),
    "written line breaks": ("a\\nb", "a b"),
    "numbered tags": ("a #12 b #1234 c #12345 d", "a b 1234 c d"),
    "long numbers": ("a 12345 123456 b", "a 12345 b"),
    "file names": ("see a_b.jpeg now", "see now"),
    "runs of quotes": ("a '\"' b", 'a " b'),
    "runs of dots": ("a...b", "a b"),
    "symbols": ("a" + "#&()*/@[\\]{|}~¡§©®·½¾¿•™º" + " b", "a b"),
    "lone dots": ("a . b", "a b"),
    "three joiners": ("a-b_c-d", "a-b_c-d"),
    "four joiners": ("a-b_c-d_e", "a b c d e"),
    "repair": ("ﬁne ｃat", "fine cat"),
    "codes": ("a jc6640 ab12cd 12ab34 abcd123 b", "a abcd123 b"),
    "shipping": ("a worldwide free  shipping b reshipping", "a b re"),
    "download": ("a free download b download free c", "a b c"),
    "click": ("a click for more b click here", "a b click here"),
    "extensions": ("a png images b epsilon", "a b ilon"),
    "pages": ("a page 12 b pages 3", "a b pages 3"),
    "long codes": ("a j2d1a2a b", "a b"),
    "dimensions": ("a 1.5×20 b 3\u04454 c", "a b c"),
    "colons": ("a : b", "a: b"),
    "punctuation": ("a,b c.d 1,5", "a, b c. d 1,5"),
    "enclosing quotes": ("'a cat\"", "a cat"),
    "one leading character a pass": (";;;a", ";a"),
    "one trailing character a pass": ("a:::", "a:"),
    "a space shields its end for one pass": ("download ;;a", ";a"),
    "a dot and one word": (".?!", ""),
}


@pytest.mark.parametrize(("caption", "cleaned"), STEPS.values(), ids=STEPS)
def test_each_step_of_deepfloyd(caption, cleaned):
    assert deepfloyd(caption) == cleaned


@pytest.mark.parametrize("caption", ["a <![b c", "a <![b] c", "a <!x", "a </", "a &#x110000; <?"])
def test_deepfloyd_takes_broken_markup(caption):
    assert deepfloyd(caption).startswith("a")


@pytest.mark.parametrize(
    ("caption", "cleaned"),
    [
        ("Tom &amp; Jerry&#39;s", "Tom & Jerry's"),
        ("  a\t\r\n b&nbsp;c\x85d ", "a b c d"),
        ("a\x00b\x1b\x7f\x9fc", "abc"),
        ("Epsilon 猫 Ёж <b> 1+1%20 👩\u200d🚀", "Epsilon 猫 Ёж <b> 1+1%20 👩\u200d🚀"),
        ("", ""),
    ],
)
def test_basic(caption, cleaned):
    assert basic(caption) == cleaned


@given(st.text())
def test_cleaned_text_is_trimmed_and_on_one_line(caption):
    for cleaned in (basic(caption), deepfloyd(caption)):
        assert cleaned == " ".join(cleaned.split())
