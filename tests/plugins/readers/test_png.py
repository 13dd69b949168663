"""The quick way to decode a PNG, against Pillow."""

import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, PngImagePlugin

import zoo
from tests.support import pattern, write
from zoo_kit import pictures


def filtered_rows(seed):
    """Any bytes are valid after the number of a filter. Small ones make ties for Paeth's."""
    rng = np.random.default_rng(seed)
    height, width = rng.integers(1, 40, size=2)
    rows = rng.integers(rng.choice([3, 256]), size=(height, 3 * width + 1), dtype=np.uint8)
    rows[:, 0] = rng.integers(5, size=height)
    return rows


def chunk(kind, content=b""):
    checksum = zlib.crc32(kind + content)
    return len(content).to_bytes(4) + kind + content + checksum.to_bytes(4)


def png(rows, compressed=None):
    compressed = compressed or zlib.compress(rows.tobytes())
    header = struct.pack(">IIBBxxx", rows.shape[1] // 3, len(rows), 8, 2)
    parts = [chunk(b"IDAT", compressed[at : at + 99]) for at in range(0, len(compressed), 99)]
    chunks = [chunk(b"IHDR", header), chunk(b"tEXt", b"Title\0tRNS"), *parts, chunk(b"IEND")]
    return b"\x89PNG\r\n\x1a\n" + b"".join(chunks)


def read(path):
    with zoo.open_video(path) as still:
        return still.read([0])[0]


def test_every_filter_in_any_row(tmp_path, monkeypatch):
    monkeypatch.delattr(pictures, "open_picture")
    for seed in range(100):
        data = png(filtered_rows(seed))
        expected = np.asarray(Image.open(io.BytesIO(data)))
        assert np.array_equal(read(write(tmp_path / "a.png", data)), expected), seed


ROWS = filtered_rows(0)
WHOLE = png(ROWS)
DAMAGED = {
    "an unknown filter": png(np.full_like(ROWS, 5)),
    "too few pixels": png(ROWS, zlib.compress(ROWS.tobytes()[:-9])),
    "no zlib stream": png(ROWS, bytes(200)),
    "a changed byte": WHOLE[:90] + bytes([WHOLE[90] ^ 1]) + WHOLE[91:],
    "a cut": WHOLE[:-40],
}


@pytest.mark.parametrize("damage", DAMAGED)
def test_damage_is_an_error(tmp_path, damage):
    with pytest.raises(zoo.DecodeError, match=r"a\.png"):
        read(write(tmp_path / "a.png", DAMAGED[damage]))


@pytest.mark.parametrize("damage", DAMAGED)
def test_damage_in_a_first_frame_spares_the_others(tmp_path, damage):
    write(tmp_path / "0.png", DAMAGED[damage])
    with zoo.open_video(write(tmp_path / "1.png", WHOLE).parent) as folder:
        assert np.array_equal(folder.read([1])[0], Image.open(tmp_path / "1.png"))


@pytest.mark.parametrize("keyword", ["exif", "Raw profile type exif", "XML:com.adobe.xmp"])
def test_an_orientation_in_a_text_chunk(tmp_path, keyword):
    exif, texts = Image.Exif(), PngImagePlugin.PngInfo()
    exif[0x0112] = 3
    values = {
        "exif": exif.tobytes(),
        "Raw profile type exif": f"\nexif\n0\n{exif.tobytes().hex()}",
        "XML:com.adobe.xmp": '<x tiff:Orientation="3"/>',
    }
    texts.add_text(keyword, values[keyword])
    (frame,) = pattern(1, 32, 48)
    Image.fromarray(frame).save(tmp_path / "a.png", pnginfo=texts)
    assert np.array_equal(read(tmp_path / "a.png"), frame[::-1, ::-1])
