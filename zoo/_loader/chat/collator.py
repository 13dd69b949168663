"""`zoo.ChatCollator`."""

from collections.abc import Mapping, Sequence
from copy import copy
from typing import Any

import numpy as np
import torch

from zoo._clip.media import SOUND_RATE
from zoo._loader.chat.template import Template
from zoo._loader.chat.tokens import IGNORED, MarkReader
from zoo._sample.processors import PROCESSED_BY, component_for, multiple_for
from zoo_core import OptionError


class ChatCollator:
    """A `collate_fn` that turns samples of `chat`, or of a benchmark, into a model's inputs.

    Args:
        processor: The model's processor, from transformers. It is not changed.
        train: If true, the batch has `labels`, which are -100 outside the assistant's turns. If
            false, it is for `generate`: it lacks the last answer, ends with the generation prompt,
            and is padded on the left.
    """

    def __init__(self, processor: Any, train: bool = True) -> None:
        if not getattr(getattr(processor, "tokenizer", None), "is_fast", False):
            raise OptionError(
                "ChatCollator needs a transformers processor with a fast tokenizer, as "
                f"AutoProcessor.from_pretrained gives, not {type(processor).__name__}"
            )
        if not isinstance(train, bool):
            raise OptionError(f"train must be True or False, not {train!r}")
        self.processor = processor
        self.train = train
        self._template = Template(processor)

    def __call__(self, samples: Sequence[Mapping[str, Any]]) -> Any:
        """Return the processor's `BatchFeature`, which has only what the model takes."""
        if not len(samples):
            raise OptionError("ChatCollator needs at least one sample")
        prompts, media = [], []
        for place, sample in enumerate(samples):
            try:
                prompt, its_media = self._prepare(sample)
            except OptionError as error:
                raise OptionError(f"{_name(sample, place)}: {error}") from error.__cause__
            prompts.append(prompt)
            media.append(its_media)

        tokenizer = self.processor.tokenizer
        reader = MarkReader(tokenizer, tokenizer.padding_side if self.train else "left")
        processor = copy(self.processor)
        processor.tokenizer = reader
        arguments = _media_arguments(processor, media)
        try:
            batch = processor(text=prompts, return_tensors="pt", **arguments)
        except ValueError as error:
            names = ", ".join(_name(sample, place) for place, sample in enumerate(samples))
            raise OptionError(f"the processor refuses the batch of {names}: {error}") from error
        batch.pop("video_metadata", None)

        if self.train:
            is_real = batch["attention_mask"].bool()
            if batch["input_ids"][is_real].tolist() != reader.ids:
                raise OptionError(
                    f"cannot tell which tokens are the assistant's, as {type(processor).__name__} "
                    "changes them after its tokenizer"
                )
            batch["labels"] = torch.full_like(batch["input_ids"], IGNORED)
            batch["labels"][is_real] = torch.tensor(reader.labels)
        return batch

    def _prepare(self, sample: Mapping[str, Any]) -> tuple[str, dict[str, list[Any]]]:
        """Return a sample's prompt, and the media that it shows."""
        if not sample.get("messages"):
            raise OptionError(
                "it has no 'messages', as the samples of the dataset 'chat' do. If this is the "
                "data_collator of transformers' Trainer, set remove_unused_columns=False"
            )
        messages = self._template.escaped(sample["messages"])
        for kind in PROCESSED_BY:
            marks, given = _count(messages, kind), len(sample.get(f"{kind}s") or ())
            if marks != given:
                raise OptionError(f"its messages have {marks} {kind} parts, for {given} {kind}s")

        if self.train:
            if not any(message["role"] == "assistant" for message in messages):
                raise OptionError("it has no answer to learn. To generate one, pass train=False")
            prompt = self._template.with_answers_marked(messages)
        else:
            if messages[-1]["role"] == "assistant":
                messages.pop()
            prompt = self._template.render(messages, generation_prompt=True)

        media = {}
        for kind in PROCESSED_BY:
            media[kind] = list(sample.get(f"{kind}s") or ())[: _count(messages, kind)]
            if media[kind]:
                self._check_media(kind, media[kind])
                if not self._template.shows(messages, kind):
                    raise OptionError(f"the processor's chat template leaves out its {kind}s")
        media["metadata"] = list(sample.get("video_metadata") or ())[: len(media["video"])]
        if len(media["metadata"]) != len(media["video"]):
            raise OptionError("it lacks 'video_metadata', without which the frames' times are lost")
        return prompt, media

    def _check_media(self, kind: str, values: list[Any]) -> None:
        owner = type(self.processor).__name__
        component = component_for(self.processor, kind)
        if component is None:
            raise OptionError(
                f"it has {kind}s, which {owner} does not take. Use a model that does, or drop "
                "such rows with where="
            )
        if kind == "audio":
            rate = getattr(component, "sampling_rate", SOUND_RATE)
            if rate != SOUND_RATE:
                raise OptionError(f"its audio is at {SOUND_RATE} Hz, but {owner} needs {rate} Hz")
            return
        multiple = multiple_for(component) or 1
        for value in values:
            if getattr(value, "dtype", None) != torch.uint8:
                raise OptionError(f"its {kind}s must be uint8 tensors, which the processor scales")
            height, width = value.shape[-2:]
            if height % multiple or width % multiple:
                raise OptionError(
                    f"its {kind} is {height} high and {width} wide, but {owner} needs multiples of "
                    f"{multiple}. Pass processor= to zoo.load"
                )


def _count(messages: list[dict[str, Any]], kind: str) -> int:
    return sum(part["type"] == kind for message in messages for part in message["content"])


def _name(sample: Mapping[str, Any], place: int) -> str:
    name = f"row {sample['index']}" if "index" in sample else f"sample {place}"
    return f"{name} ({sample['path']})" if sample.get("path") else name


def _media_arguments(processor: Any, rows: list[dict[str, list[Any]]]) -> dict[str, Any]:
    """The processor's arguments for the media of a batch. It resizes only if its model needs that."""
    arguments: dict[str, Any] = {}
    if any(row["image"] for row in rows):
        arguments["images"] = [row["image"] for row in rows]
        if multiple_for(component_for(processor, "image")):
            arguments["images_kwargs"] = {"do_resize": False}
    if any(row["video"] for row in rows):
        arguments["videos"] = [video for row in rows for video in row["video"]]
        # Qwen3-VL appends to the list of indices, so it gets a copy.
        metadata = [
            {**entry, "frames_indices": np.asarray(entry["frames_indices"]).tolist()}
            for row in rows
            for entry in row["metadata"]
        ]
        arguments["videos_kwargs"] = {"do_sample_frames": False, "video_metadata": metadata}
        if multiple_for(component_for(processor, "video")):
            arguments["videos_kwargs"]["do_resize"] = False
    if any(row["audio"] for row in rows):
        arguments["audio"] = [np.asarray(audio) for row in rows for audio in row["audio"]]
        arguments["audio_kwargs"] = {"sampling_rate": SOUND_RATE}
    return arguments
