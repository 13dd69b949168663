import torch

import zoo

OPTIONS = {"num_frames": 4, "stride": 2, "sizes": [(16, 32), (32, 16)]}


def source(root, **options):
    return zoo.load("t2v", root, **OPTIONS | options)


def latent(video):
    return video[:, :, ::2, ::4, ::4].to(torch.bfloat16)


def text(caption):
    return [torch.tensor([[float(x), 1] for x in one.encode()]).reshape(-1, 2) for one in caption]


class Counted:
    """`latent` and `text`, which note what they were given."""

    def __init__(self):
        self.videos, self.captions = [], []
        self.functions = {"latent": self.latent, "text": self.text}

    def latent(self, video, path):
        self.videos += [x.rpartition("/")[2] for x in path]
        return latent(video)

    def text(self, caption):
        self.captions += caption
        return text(caption)


def plain(value):
    return (value.dtype, value.shape, value.tolist()) if torch.is_tensor(value) else value


def samples(dataset):
    return [{key: plain(value) for key, value in sample.items()} for sample in dataset]
