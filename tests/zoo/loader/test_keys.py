"""The loader's `pad` and `bucket_by`."""

from fractions import Fraction

import pytest
import torch
from torch.nn.utils.rnn import pad_sequence

import zoo
from tests.rows import ids, rows
from tests.support import encode, pattern, write


def cached(folder, wrap=dict, count=8, **options):
    """A folder of `.pth` files, with two shapes of latents and text of every length."""
    folder.mkdir(exist_ok=True)
    for n in range(count):
        latent, text = torch.full((4, 1 + n % 2, 2, 3), n), torch.full((n + 1, 5), n + 1.0)
        torch.save(wrap({"n": n, "latent": latent, "text": text}), folder / f"{n}.pth")
    return zoo.load("unified", folder, **options)


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    """Each row has a video of one of two lengths, and a control video of one of two sizes."""
    root = tmp_path_factory.mktemp("videos")
    for name, shape in {"a": (5, 16, 16), "b": (9, 16, 16), "c": (5, 16, 32)}.items():
        encode(root / f"{name}.mp4", pattern(*shape))
    lines = [f"{video}.mp4,{control}.mp4,x" for video in "ab" for control in "ac"]
    write(root / "metadata.csv", "\n".join(["video,control_video,prompt", *lines]))
    return root


@pytest.mark.parametrize("lengths", [(3, 1, 0, 2), (2, 2), (4,)])
@pytest.mark.parametrize("options", [{}, {"device": "cpu"}])
def test_padding_is_that_of_torch(lengths, options):
    values = [torch.rand(length, 3).bfloat16() + 1 for length in lengths]
    samples = [{"text": value, "other": value} for value in values]
    (batch,) = zoo.loader(samples, 4, pad="text", **options)
    expected = pad_sequence(values, batch_first=True)
    torch.testing.assert_close(batch["text"], expected, rtol=0, atol=0)
    torch.testing.assert_close(batch["text_mask"], expected[..., 0] != 0)
    assert isinstance(batch["other"], list) == (len(set(lengths)) > 1)
    assert all(set(sample) == {"text", "other"} for sample in samples)


@pytest.mark.parametrize(
    ("samples", "options", "message"),
    [
        ([{"txt": torch.ones(1)}], {}, "no sample has that key; the keys are: txt"),
        ([{"text": "words"}], {}, "is a str"),
        ([{"text": torch.tensor(1)}], {}, "no axis"),
        ([{"text": torch.ones(1, 2)}, {"text": torch.ones(1, 3)}], {}, "other axes differ"),
        ([{"text": torch.ones(1), "text_mask": 1}], {}, "have that key already"),
        ([torch.ones(1)], {}, "dicts"),
        ([{}], {"collate_fn": list}, "collate_fn"),
        ([{}], {"batch_size": None}, "batch_size=None"),
        ([{}], {"pad": [1]}, "pad"),
    ],
)
def test_bad_padding_is_refused(samples, options, message):
    with pytest.raises(zoo.OptionError, match=message):
        list(zoo.loader(samples, **({"batch_size": 2, "pad": ["text"]} | options)))


def test_samples_of_a_mix_that_lack_the_key_have_no_entries(tmp_path):
    mixed = zoo.mix({"without": rows(3), "with": cached(tmp_path, count=1)})
    lacking, some = zoo.loader(mixed, 2, shuffle=False, pad="text")
    assert (lacking["text"].shape, lacking["text_mask"].shape) == ((2, 0, 5), (2, 0))
    assert some["text"].tolist() == [[[0] * 5], [[1] * 5]]
    assert some["text_mask"].tolist() == [[False], [True]]


@pytest.mark.parametrize(
    "options", [{"buckets": True}, {"bucket_by": "latent"}, {"buckets": True, "num_workers": 1}]
)
def test_padded_text_does_not_split_buckets(tmp_path, options):
    batches = list(zoo.loader(cached(tmp_path), 4, shuffle=False, pad=["text"], **options))
    assert [batch["n"].tolist() for batch in batches] == [[0, 2, 4, 6], [1, 3, 5, 7]]
    for batch in batches:
        assert batch["text_mask"].sum(1).tolist() == (batch["n"] + 1).tolist()


def test_ragged_keys_of_pth_files_are_lists_only_with_the_options(tmp_path):
    dataset = cached(tmp_path)
    first, _ = zoo.loader(dataset, 4, shuffle=False, bucket_by="latent")
    assert first["latent"].shape == (4, 4, 1, 2, 3)
    assert [len(text) for text in first["text"]] == [1, 3, 5, 7]
    assert len(zoo.loader(dataset, 4, buckets=True)) == 8
    with pytest.raises(zoo.OptionError, match="cannot stack"):
        list(zoo.loader(dataset, 4))


def as_diffsynth(sample):
    shared = {"n": sample["n"], "latent": sample["latent"], "object": Fraction(1, 2)}
    return shared, {"text": sample["text"]}, {"text": sample["text"][:1]}


def test_tuples_of_dicts_that_need_pickle(tmp_path):
    dataset = cached(tmp_path, as_diffsynth, allow_pickle=True)
    loader = zoo.loader(dataset, 4, shuffle=False, bucket_by="latent", pad="text")
    _, (shared, positive, negative) = loader
    assert shared["latent"].shape == (4, 4, 2, 2, 3)
    assert positive["text_mask"].sum(1).tolist() == [2, 4, 6, 8]
    assert negative["text"].shape == (4, 1, 5)
    with pytest.raises(zoo.DecodeError, match="allow_pickle"):
        len(zoo.loader(zoo.load("unified", tmp_path), bucket_by="latent"))


@pytest.mark.parametrize(
    ("key", "shapes"), [("latent", {(1, 2, 3), (2, 2, 3)}), ("text", {(1, 5), (2, 5)})]
)
def test_what_a_function_as_batch_size_gets(tmp_path, key, shapes):
    seen = set()
    mixed = zoo.mix({x: cached(tmp_path / x, count=2) for x in "ab"})
    batches = list(zoo.loader(mixed, lambda shape: seen.add(shape) or 2, bucket_by=key))
    assert seen == shapes
    assert [sorted(batch["source"]) for batch in batches] == [["a", "b"]] * 2


@pytest.mark.parametrize("options", [{}, {"device": "cpu", "num_workers": 1}])
def test_buckets_by_one_of_two_clips(videos, options):
    dataset = zoo.load("unified", videos, follow=[])
    for key, other, expected in [
        ("video", "control_video", [0, 1, 2, 3]),
        ("control_video", "video", [0, 2, 1, 3]),
    ]:
        batches = list(zoo.loader(dataset, 4, shuffle=False, bucket_by=key, **options))
        assert (len(batches), ids(batches, "index")) == (2, expected)
        for batch in batches:
            samples = [dataset[index] for index in batch["index"]]
            torch.testing.assert_close(batch[key], torch.stack([x[key] for x in samples]))
            torch.testing.assert_close(batch[other], [x[other] for x in samples])


def test_clips_with_time_first_are_padded_in_time(videos):
    dataset = zoo.load("unified", videos, data_file_keys=["video"], layout="T C H W")
    (batch,) = zoo.loader(dataset, 4, shuffle=False, buckets=True, pad="video", device="cpu")
    expected = pad_sequence([sample["video"] for sample in dataset], batch_first=True)
    torch.testing.assert_close(batch["video"], expected)


def test_audio_is_padded_or_is_the_bucket(videos):
    dataset = zoo.load("unified", videos, data_file_keys=["video"], audio=8000)
    assert len(zoo.loader(dataset, 4, bucket_by="audio")) == 2
    (batch,) = zoo.loader(dataset, 4, shuffle=False, bucket_by="audio", pad="audio")
    assert batch["audio_mask"].sum(1).tolist() == [len(sample["audio"]) for sample in dataset]


def test_an_unknown_key_lists_those_there_are(tmp_path, videos):
    with pytest.raises(zoo.OptionError, match=r"are: latent, text$"):
        zoo.loader(cached(tmp_path), bucket_by="latents")
    with pytest.raises(zoo.OptionError, match=r"are: video, control_video$"):
        zoo.loader(zoo.load("unified", videos), bucket_by="prompt")


def test_a_state_is_refused_under_another_key(tmp_path):
    dataset = cached(tmp_path, count=2)
    state = zoo.loader(dataset, bucket_by="latent").state_dict()
    zoo.loader(dataset, bucket_by="latent").load_state_dict(state)
    for options in ({"bucket_by": "text"}, {"buckets": True}):
        with pytest.raises(zoo.OptionError, match="another bucket_by"):
            zoo.loader(dataset, **options).load_state_dict(state)
