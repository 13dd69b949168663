import json

import webdataset

import zoo.testing


class TestFolder(zoo.testing.WriterTests):
    name = "folder"

    def read(self, out):
        for line in (out / "metadata.jsonl").read_text().splitlines():
            clip = out / json.loads(line)["file_name"]
            yield clip.read_bytes(), clip.with_suffix(".txt").read_text("utf-8")


class TestWebDataset(zoo.testing.WriterTests):
    name = "webdataset"

    def read(self, out):
        shards = sorted(map(str, out.glob("*.tar")))
        for sample in webdataset.WebDataset(shards, shardshuffle=False):
            yield sample["mp4"], sample["txt"].decode()
