"""The hook `register_archives`: the built-in formats, and formats from other packages."""

import io
import shutil
import tarfile
import zipfile

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import zoo
from tests.archives import members_of, pack
from tests.support import REPO, assert_same, encode, greys, write
from zoo import testing
from zoo_kit import files

SMALL = {"num_frames": 2, "size": 24, "seed": 0}
HDF5 = (REPO / "docs/examples/plugin/zoo_lab/hdf5.py").read_text("utf-8")
REGISTER = """
import zoo

@zoo.hookimpl
def register_archives(register):
    register("mine", {}, extensions=[".h5"])
"""


class TestTar(testing.ArchiveTests):
    name, extension = "tar", ".tar"

    def write(self, path, members):
        pack(members, path)


class TestZip(TestTar):
    name, extension = "zip", ".zip"


class TestCompressedZip(TestZip):
    def write(self, path, members):
        pack(members, path, compression=zipfile.ZIP_DEFLATED)


class TestParquet(testing.ArchiveTests):
    name, extension = "parquet", ".parquet"
    options = ()

    def write(self, path, members):
        cells = [{"bytes": content, "path": "a.mp4"} for content in members.values()]
        pq.write_table(pa.table({"video": cells}), path, row_group_size=3, **dict(self.options))


class TestUncompressedParquet(TestParquet):
    options = (("compression", "none"), ("use_dictionary", False))


def write_hdf5(path, members):
    """Every second member is compressed, so that it has no offset."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as root:
        for number, (name, content) in enumerate(members.items()):
            data = np.frombuffer(content, np.uint8)
            root.create_dataset(name, data=data, compression="gzip" if number % 2 else None)
    return path


class Mine(testing.ArchiveTests):
    name, extension = "mine", ".h5"

    def write(self, path, members):
        write_hdf5(path, members)


@pytest.fixture
def hdf5(plugin):
    plugin("with-hdf5", HDF5 + REGISTER.format("Hdf5"))


@pytest.mark.usefixtures("hdf5")
class TestHdf5(Mine):
    pass


BROKEN = {
    "an offset is wrong": (
        """
    def scan(self, file):
        return [x._replace(offset=x.offset and x.offset - 1) for x in super().scan(file)]
""",
        "members_keep_their_names_and_bytes",
        "does not have its own bytes",
    ),
    "damage is swallowed": (
        """
    def scan(self, file):
        try:
            return super().scan(file)
        except OSError:
            return []
""",
        "a_cut_archive_is_reported_and_gives_no_wrong_bytes",
        "members are lost, but scan gave no error",
    ),
    "it opens the path": (
        """
    def read(self, file, member):
        return super().read(open(self.path, "rb"), member)
""",
        "reading_needs_no_scan_and_no_local_file",
        "No such file",
    ),
    "it caches by path": (
        """
    found = {}
    def scan(self, file):
        return self.found.setdefault(self.path, super().scan(file))
""",
        "a_rewritten_archive_gives_its_new_bytes",
        "own bytes|does not unpack",
    ),
}


@pytest.mark.parametrize("fault", BROKEN)
def test_a_broken_format_fails_its_contract(plugin, tmp_path, fault):
    body, test, message = BROKEN[fault]
    plugin("broken-format", f"{HDF5}\nclass Broken(Hdf5):{body}{REGISTER.format('Broken')}")
    with pytest.raises((AssertionError, OSError), match=message):
        getattr(Mine(), f"test_{test}")(tmp_path)


@pytest.fixture
def folder(tmp_path):
    for number, name in enumerate(["run/a.mp4", "run/b.mp4", "yoga/c.mp4"]):
        encode(tmp_path / "plain" / name, greys([40 * number] * 9))
    write(tmp_path / "plain/rows.csv", "path,label\nrun/a.mp4,0\nrun/b.mp4,0\nyoga/c.mp4,1\n")
    return tmp_path / "plain"


@pytest.mark.usefixtures("hdf5")
def test_a_plugins_format_works_wherever_a_zip_does(tmp_path, folder, web):
    members, plain = members_of(folder), zoo.load("clips", folder, **SMALL)
    write_hdf5(tmp_path / "all.h5", members)
    write(tmp_path / "beside/rows.csv", members.pop("rows.csv"))
    write_hdf5(tmp_path / "beside/videos.h5", members)
    for root in (tmp_path / "all.h5", f"{web.url}/all.h5", tmp_path / "beside"):
        assert_same(zoo.load("clips", root, **SMALL), plain)

    for number, content in enumerate(members.values()):
        write_hdf5(tmp_path / f"shards/{number}.h5", {"a.mp4": content, "a.cls": b"%d" % number})
    for root, labels in (("shards", [0, 1, 2]), ("shards/{1..2}.h5", [1, 2])):
        assert [x["label"] for x in zoo.load("clips", tmp_path / root, **SMALL)] == labels


@pytest.mark.usefixtures("hdf5")
def test_check_and_prepare_from_a_plugins_format(tmp_path, folder):
    members = members_of(folder)
    path = write_hdf5(tmp_path / "bad.h5", members | {"run/b.mp4": b"no video"})
    report = zoo.check("clips", path, workers=1, **SMALL)
    assert [(x.path, x.kind) for x in report.problems] == [(f"{path}/run/b.mp4", "damaged")]

    path = write_hdf5(tmp_path / "in/all.h5", members)
    copy = zoo.prepare("clips", path, tmp_path / "copy", workers=1, **SMALL)
    shutil.rmtree(path.parent)
    samples = zoo.load("clips", copy, output="uint8", **SMALL)
    found = [(round(x["video"].float().mean().item() / 40), x["label"]) for x in samples]
    assert found == [(0, 0), (1, 0), (2, 1)]


def test_the_format_in_the_manual(plugin, tmp_path, clip):
    section = (REPO / "docs/plugins.md").read_text("utf-8").partition("### Archive formats")[2]
    source = section.partition("```python")[2].partition("```")[0]
    plugin("with-records", source + REGISTER.format("Records"))
    content = clip.read_bytes()
    data = b"".join(b"%s.mp4 %d\n%s" % (name, len(content), content) for name in (b"a", b"b"))
    assert zoo.read_views(write(tmp_path / "a.h5", data) / "b.mp4").equal(zoo.read_views(clip))
    with pytest.raises(zoo.MetadataError, match="cut.h5: it is cut off inside 'b.mp4'"):
        zoo.load("video-folder", write(tmp_path / "cut.h5", data[:-9]))


ARROW = """
import pyarrow.feather
import zoo
from zoo_kit.archives import Archive, Member

class Arrow(Archive):
    def scan(self, file):
        table = pyarrow.feather.read_table(file)
        for column in ("video", "poster"):
            yield from (Member(f"{column}/{row}.mp4", None) for row in range(len(table)))

    def read(self, file, member):
        column, name = member.name.split("/")
        return pyarrow.feather.read_table(file)[column][int(name[:-4])].as_py()

def load(path, in_place=False):
    rows = pyarrow.feather.read_feather(path)
    for column in ("video", "poster") if in_place else ():
        rows[column] = [f"{path}/{column}/{row}.mp4" for row in range(len(rows))]
    return rows

@zoo.hookimpl
def register_archives(register):
    register("arrow", Arrow, extensions=[".arrow"], content="table")

@zoo.hookimpl
def register_label_loaders(register):
    register("arrow", load, extensions=[".arrow"])
"""


def test_a_plugins_table_holds_files_as_parquet_does(plugin, tmp_path, folder):
    plugin("with-arrow", ARROW)
    videos = [content for name, content in members_of(folder).items() if name.endswith(".mp4")]
    table = pa.table({"video": videos, "poster": [b"a", b"b", b"c"], "label": [0, 0, 1]})
    path = write(tmp_path / "table/rows.arrow", b"")
    with pa.ipc.new_file(str(path), table.schema) as writer:
        writer.write_table(table)
    copy = zoo.prepare("clips", path, tmp_path / "copy", workers=1, **SMALL)
    for root in (path, path.parent, copy):
        samples = zoo.load("clips", root, output="uint8", **SMALL)
        found = [(round(x["video"].float().mean().item() / 40), x["poster"]) for x in samples]
        assert found == [(0, b"a"), (1, b"b"), (2, b"c")]


def pack_with_names_in(encoding, members, path):
    """As a system with that code page writes an archive, which does not record the encoding."""
    if path.suffix == ".tar":
        with tarfile.open(path, "w", format=tarfile.GNU_FORMAT, encoding=encoding) as archive:
            for name, content in members.items():
                info = tarfile.TarInfo(name)
                info.size = len(content)
                archive.addfile(info, io.BytesIO(content))
        return path
    raw = [name.encode(encoding) for name in members]
    stand_ins = [str(number).ljust(len(name), "@") for number, name in enumerate(raw)]
    data = pack(dict(zip(stand_ins, members.values())), path).read_bytes()
    for stand_in, name in zip(stand_ins, raw):
        data = data.replace(stand_in.encode(), name)
    return write(path, data)


@pytest.mark.parametrize(
    ("archive", "written_in", "encoding", "classes"),
    [
        ("a.zip", "gbk", "gbk", ["女", "走路"]),  # The first is also valid UTF-8.
        ("a.tar", "gbk", "gbk", ["女", "走路"]),
        ("a.zip", "cp932", "cp932", ["ソ", "表"]),  # The second byte of each is a backslash.
        ("a.zip", "utf-8", "gbk", ["走路", "跑步"]),
        ("a.zip", "cp437", "cp1252", ["Bär", "Öl"]),
        ("a.zip", "cp437", None, ["Bär", "Öl"]),
    ],
)
def test_the_encoding_of_names(tmp_path, clip, archive, written_in, encoding, classes):
    members = {f"{name}/a.mp4": clip.read_bytes() for name in classes}
    path = pack_with_names_in(written_in, members, tmp_path / archive)
    zoo.load("video-folder", path)  # The index that this caches must not serve another encoding.
    dataset = zoo.load("video-folder", path, encoding=encoding, **SMALL)
    assert list(dataset.classes) == classes
    assert [sample["path"] for sample in dataset] == [f"{path}/{name}" for name in members]


@pytest.mark.parametrize("name", ["a.txt", "a.json", "a.npy"])
def test_two_differing_members_of_one_name_are_refused(tmp_path, clip, name):
    def joined(archive, *later):
        first = {"a.mp4": clip.read_bytes(), "a.txt": "{}", name: "{}", "README.md": "one"}
        parts = [pack(x, tmp_path / "part.tar").read_bytes() for x in (first, *later)]
        return write(tmp_path / archive, b"".join(parts))

    assert len(zoo.load("t2v", joined("same.tar", {name: "{}", "README.md": "two"}))) == 1
    with pytest.raises(zoo.MetadataError, match=f"other.tar: .*hidden by a later member.*{name}"):
        zoo.load("t2v", joined("other.tar", {name: "[]"}))


def test_a_link_that_hides_a_member_is_refused(tmp_path, clip):
    path = pack({"a.mp4": clip.read_bytes(), "a.txt": "one", "other": "two"}, tmp_path / "a.tar")
    with tarfile.open(path, "a") as archive:
        info = tarfile.TarInfo("a.txt")
        info.type, info.linkname = tarfile.SYMTYPE, "other"
        archive.addfile(info)
    with pytest.raises(zoo.MetadataError, match="hidden by a later member.*a.txt"):
        zoo.load("t2v", path)


def test_a_sparse_member_is_unsupported(tmp_path):
    with tarfile.open(tmp_path / "a.tar", "w", format=tarfile.PAX_FORMAT) as archive:
        info = tarfile.TarInfo("a.mp4")
        info.size, info.pax_headers = 4, {"GNU.sparse.map": "0,4", "GNU.sparse.size": "9999"}
        archive.addfile(info, io.BytesIO(b"data"))
    assert files.walk(f"{tmp_path}/a.tar") == ["a.mp4"]
    with pytest.raises(zoo.DecodeError, match="a.tar/a.mp4: .*sparse") as caught:
        zoo.open_video(tmp_path / "a.tar/a.mp4")
    assert caught.value.kind == "unsupported"
