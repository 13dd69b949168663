"""The conformance tests for each part, and what only this plugin knows about them."""

import json

import h5py
import numpy as np
import pandas as pd
import pytest
import torch
import zoo
import zoo.testing


def write_toml(path, table):
    lines = []
    for row in table.to_dict("records"):
        lines.append("[[clips]]")
        lines += [f"{key} = {json.dumps(cell, ensure_ascii=False)}" for key, cell in row.items()]
    path.write_text("\n".join(lines), encoding="utf-8")


class TestNpy(zoo.testing.ReaderTests):
    name = "npy"
    extension = ".npy"
    fps = 30

    def write(self, path, frames):
        np.save(path, frames)

    def test_other_arrays_are_refused(self, tmp_path):
        np.save(tmp_path / "features.npy", np.zeros((4, 512)))
        with pytest.raises(zoo.DecodeError, match="features.npy.*not uint8"):
            zoo.open_video(tmp_path / "features.npy")


class TestSegments(zoo.testing.SamplerTests):
    name = "lab-segments"
    options = {"num_frames": 4}
    random = True
    shape = (4,)

    def test_one_frame_of_each_segment(self):
        indices = zoo.sampler("lab-segments", num_frames=4)(zoo.VideoInfo(100, 30, 8, 8))
        assert (indices // 25).tolist() == [0, 1, 2, 3]


class TestZoom(zoo.testing.TransformTests):
    name = "zoom"
    options = {"size": 64}
    random = True
    shape = (6, 3, 64, 64)

    def test_without_zoom_it_shows_the_centre_square(self):
        frames = torch.arange(12, dtype=torch.uint8).expand(1, 3, 8, 12)
        assert zoo.transform("zoom", size=8, most=1)(frames).equal(frames[..., 2:10])


class TestToml(zoo.testing.LabelLoaderTests):
    name = "toml"
    extension = ".toml"

    def write(self, path, table):
        write_toml(path, table)


class TestHdf5(zoo.testing.ArchiveTests):
    name = "hdf5"
    extension = ".h5"

    def write(self, path, members):
        with h5py.File(path, "w") as root:
            for number, (name, content) in enumerate(members.items()):
                compression = "gzip" if number % 2 else None
                data = np.frombuffer(content, np.uint8)
                root.create_dataset(name, data=data, compression=compression)


class TestLabClips(zoo.testing.DatasetTests):
    name = "lab-clips"
    options = {"size": 32}
    extra_keys = ("label",)

    def write(self, root):
        np.save(root / "a.npy", zoo.testing.numbered_frames(20))
        zoo.testing.write_video(root / "b.mp4", zoo.testing.numbered_frames(30))
        write_toml(root / "clips.toml", pd.DataFrame({"path": ["a.npy", "b.mp4"], "label": [0, 1]}))
