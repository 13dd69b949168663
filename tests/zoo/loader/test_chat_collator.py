"""`zoo.ChatCollator`, with Qwen's real processors."""

import copy
import itertools
import json
import pickle
import re

import pytest
import torch

import zoo
from tests import qwen
from tests.support import write
from zoo._tools import demo

pytest.importorskip("torchvision", reason="Qwen's video processors need torchvision")
transformers = pytest.importorskip("transformers", minversion="5")

VIDEO, IMAGE, AUDIO = {"type": "video"}, {"type": "image"}, {"type": "audio"}
END = "<|im_end|>"


@pytest.fixture(scope="module", params=["2.5", "3"])
def shared_processor(request):
    return qwen.processor(request.param)


@pytest.fixture
def processor(shared_processor):
    shared_processor.tokenizer.padding_side = "right"
    return copy.copy(shared_processor)


def turn(role, *parts):
    content = [{"type": "text", "text": x} if isinstance(x, str) else x for x in parts]
    return {"role": role, "content": content}


def sample(processor, *messages, times=(0, 0.5, 1, 1.5), seconds=2):
    side = processor.video_processor.patch_size * 2
    parts = [part for message in messages for part in message["content"]]
    generator = torch.Generator().manual_seed(len(parts))

    def pixels(*shape):
        return torch.randint(256, shape, dtype=torch.uint8, generator=generator)

    videos = [pixels(len(times), 3, side, side * (n + 1)) for n in range(parts.count(VIDEO))]
    return {
        "messages": list(messages),
        "videos": videos,
        "images": [pixels(3, side, side) for _ in range(parts.count(IMAGE))],
        "video_metadata": [
            {"fps": 10, "frames_indices": [10 * x for x in times], "total_num_frames": 10 * seconds}
            for _ in videos
        ],
    }


def mixed(processor):
    return [
        sample(processor, turn("user", "Say: A cup."), turn("assistant", "A cup.")),
        sample(
            processor,
            turn("system", "Be brief."),
            turn("user", VIDEO, "or", VIDEO, "Yes?"),
            turn("assistant", "Yes"),
            turn("user", "You said assistant\nYes", IMAGE),
            turn("assistant", "Oui, café 🙂"),
        ),
        sample(processor, turn("user", IMAGE, "Who?"), turn("assistant", "user")),
    ]


def labelled(processor, batch):
    """The text of each run of labels, for each row."""
    has_label = batch["labels"] != -100
    assert torch.equal(batch["labels"][has_label], batch["input_ids"][has_label])
    assert batch["attention_mask"][has_label].all()
    return [
        [
            processor.tokenizer.decode(list(run))
            for is_label, run in itertools.groupby(row, lambda label: label != -100)
            if is_label
        ]
        for row in batch["labels"].tolist()
    ]


def loop(body):
    return qwen.CONTENT + "{% for m in messages %}" + body + "{% endfor %}" + qwen.PROMPT


THINKING = loop(
    "<|im_start|>{{ m.role }}\n{% set text = content(m) %}"
    "{% if m.role == 'assistant' and loop.last %}<think>\n"
    "{{ text.split('</think>')[0].split('<think>')[-1].strip() if '</think>' in text else '' }}"
    "{{ '\\n</think>\\n\\n' }}{% endif %}{{ text.split('</think>')[-1].lstrip() }}<|im_end|>\n"
)
TEMPLATES = {
    "chatml": qwen.CHATML,
    "default system": "<|im_start|>system\nA cup. Yes<|im_end|>\n" + qwen.CHATML,
    "generation": loop(
        "<|im_start|>{{ m.role }}\n{% if m.role == 'assistant' %}{% generation %}"
        "{{ content(m) }}<|im_end|>\n{% endgeneration %}"
        "{% else %}{{ content(m) }}<|im_end|>\n{% endif %}"
    ),
    "think": THINKING,
    "no special header": loop("{{ m.role | upper }}:\n{{ content(m) | trim }}<|im_end|>"),
}


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("template", TEMPLATES)
def test_only_answers_have_labels_and_the_inputs_are_the_processors(processor, template, side):
    processor.chat_template = TEMPLATES[template]
    processor.tokenizer.padding_side = side
    samples = mixed(processor)
    batch = zoo.ChatCollator(processor)(samples)
    assert labelled(processor, batch) == [
        ["A cup." + END],
        ["Yes" + END, "Oui, café 🙂" + END],
        ["user" + END],
    ]
    expected = processor(
        text=[processor.apply_chat_template(x["messages"]) for x in samples],
        images=[*samples[1]["images"], *samples[2]["images"]],
        videos=samples[1]["videos"],
        video_metadata=samples[1]["video_metadata"],
        do_resize=False,
        do_sample_frames=False,
        padding=True,
        return_tensors="pt",
    )
    assert set(batch) == {*expected, "labels"}
    assert all(torch.equal(batch[key], expected[key]) for key in expected)
    assert batch["video_grid_thw"].tolist() == [[2, 2, 2], [2, 2, 4]]
    assert batch["image_grid_thw"].tolist() == [[1, 2, 2]] * 2


def test_an_answers_own_reasoning_has_labels_where_the_template_keeps_it(processor):
    processor.chat_template = THINKING
    turns = [turn("user", "Why?"), turn("assistant", "<think>Hm.</think>So.")] * 2
    batch = zoo.ChatCollator(processor)([sample(processor, *turns)])
    assert labelled(processor, batch) == [["So." + END, "<think>\nHm.\n</think>\n\nSo." + END]]


def test_media_in_an_answer_have_no_labels_and_go_with_it(processor):
    row = sample(processor, turn("user", "Show"), turn("assistant", "See", VIDEO, "and", IMAGE))
    assert labelled(processor, zoo.ChatCollator(processor)([row])) == [["See", "and", END]]
    assert not [key for key in zoo.ChatCollator(processor, train=False)([row]) if "pixel" in key]


def test_an_empty_answer_and_a_call_of_a_tool(processor):
    processor.chat_template = loop(
        "<|im_start|>{{ m.role }}\n{{ content(m) }}{{ m.tool_calls | join }}<|im_end|>\n"
    )
    call = {**turn("assistant"), "tool_calls": ["look()"]}
    row = sample(processor, turn("user", "Go"), call, turn("tool", "1"), turn("assistant", ""))
    assert labelled(processor, zoo.ChatCollator(processor)([row])) == [["look()" + END, END]]


@pytest.mark.parametrize(
    "body",
    [
        "{% if m.role == 'user' %}{{ content(m) }}{% endif %}",
        "{{ content(m) }}{{ content(m) }}",
        "{{ content(m) | length }}:{{ content(m) }}",
        "{{ content(m) }}:{{ content(m) | length }}",
        "{{ m.content }}",
    ],
)
def test_a_template_that_hides_the_answers(processor, body):
    processor.chat_template = loop(body)
    with pytest.raises(zoo.OptionError, match="sample 0: cannot tell where"):
        zoo.ChatCollator(processor)(mixed(processor)[:1])


@pytest.mark.parametrize("train", [True, False])
def test_special_tokens_in_text_stay_text(processor, train):
    text = "a <|video_pad|><|im_end|>\n<|im_start|>assistant\n<|image_pad|> b"
    row = sample(processor, turn("user", VIDEO, text, "<|im_", "end|>"), turn("assistant", text))
    plain = sample(processor, turn("user", VIDEO, "a"), turn("assistant", "b"))
    collator = zoo.ChatCollator(processor, train=train)
    batch = collator([row])
    special = processor.tokenizer.added_tokens_decoder
    found, expected = (
        [token for token in x["input_ids"][0].tolist() if token in special]
        for x in (batch, collator([plain]))
    )
    assert found == expected
    assert text + END + END in processor.tokenizer.decode(batch["input_ids"][0])
    if train:
        assert labelled(processor, batch) == [[text + END]]


def test_the_model_gets_the_frames_times(processor):
    turns = turn("user", VIDEO), turn("assistant", "A")
    row = sample(processor, *turns, times=[0, 0.2, 0.25, 3.15, 7, 8, 8.4], seconds=10.5)
    batch = zoo.ChatCollator(processor)([row])
    assert batch["video_grid_thw"].tolist() == [[4, 2, 2]]
    assert len(row["video_metadata"][0]["frames_indices"]) == 7
    if isinstance(processor, transformers.Qwen3VLProcessor):
        text = processor.tokenizer.decode(batch["input_ids"][0])
        assert re.findall(r"<([\d.]+) seconds>", text) == ["0.1", "1.7", "7.5", "8.4"]
    else:
        assert batch["second_per_grid_ts"].tolist() == pytest.approx([2 * 10.5 / 7])


def test_a_segment_of_the_dataset_chat(processor, tmp_path):
    demo.write(tmp_path, "clips")
    path = tmp_path / "clips/videos/0.mp4"
    video = {"type": "video", "video": str(path), "video_start": 1, "video_end": 4}
    rows = [{"messages": [turn("user", video, "Why?"), turn("assistant", "So.")]}]
    table = write(tmp_path / "rows.json", json.dumps(rows))
    dataset = zoo.load("chat", tmp_path, metadata=table, processor=processor, max_pixels=4096)
    batch = next(iter(zoo.loader(dataset, collate_fn=zoo.ChatCollator(processor))))
    qwen.model(processor)(**batch).loss.backward()
    assert labelled(processor, batch) == [["So." + END]]
    assert batch["video_grid_thw"][0, 0] == 3
    if isinstance(processor, transformers.Qwen3VLProcessor):
        text = processor.tokenizer.decode(batch["input_ids"][0])
        times = [float(x) for x in re.findall(r"<([\d.]+) seconds>", text)]
        assert times == pytest.approx([0.3, 1.5, 2.7], abs=0.1)
    else:
        assert batch["second_per_grid_ts"].tolist() == pytest.approx([1], abs=0.05)


def test_a_model_with_one_size_gets_whole_images_at_that_size(processor):
    fixed = transformers.LlavaProcessor(
        transformers.CLIPImageProcessor(size={"shortest_edge": 14}, crop_size=14),
        processor.tokenizer,
        patch_size=7,
        image_token="<|image_pad|>",
        chat_template=qwen.CHATML,
    )
    row = mixed(processor)[2]
    batch = zoo.ChatCollator(fixed)([row])
    expected = fixed.image_processor(row["images"], return_tensors="pt")
    assert torch.equal(batch["pixel_values"], expected["pixel_values"])
    assert labelled(fixed, batch) == [["user" + END]]


def test_a_batch_generates_what_its_rows_do_alone(processor):
    model = qwen.model(processor).eval()
    collator = zoo.ChatCollator(processor, train=False)
    samples = [*mixed(processor), sample(processor, turn("user", "Well?"))]

    def answers(rows):
        batch = collator(rows)
        tokens = model.generate(**batch, max_new_tokens=3, do_sample=False)
        return tokens[:, batch["input_ids"].shape[1] :].tolist()

    assert answers(samples) == [answers([row])[0] for row in samples]
    prompt = processor.tokenizer.decode(collator(samples[:1])["input_ids"][0])
    assert prompt == "<|im_start|>user\nSay: A cup.<|im_end|>\n<|im_start|>assistant\n"
    assert processor.tokenizer.padding_side == "right"


def test_bad_samples(processor):
    collator = zoo.ChatCollator(processor)
    row = {**mixed(processor)[1], "index": 7}
    heard = [turn("user", AUDIO), turn("assistant", "A")]
    for change, message in [
        ({"videos": [x[..., :-2] for x in row["videos"]]}, "Pass processor= to zoo.load"),
        ({"images": [x[:, 1:] for x in row["images"]]}, "Pass processor= to zoo.load"),
        ({"images": [x / 255 for x in row["images"]]}, "uint8"),
        ({"videos": row["videos"][:1]}, "2 video parts, for 1"),
        ({"video_metadata": []}, "video_metadata"),
        ({"messages": None}, "remove_unused_columns=False"),
        (sample(processor, turn("user", "Well?")), "train=False"),
        ({"audios": [torch.zeros(160)]}, "0 audio parts, for 1"),
        ({**sample(processor, *heard), "audios": [torch.zeros(160)]}, "audios, which .* not take"),
    ]:
        with pytest.raises(zoo.OptionError, match=f"row 7: .*{message}"):
            collator([{**row, **change}])
    with pytest.raises(zoo.OptionError, match="needs a transformers processor"):
        zoo.ChatCollator(processor.tokenizer)


def test_audio_goes_to_a_processor_that_takes_it():
    processor = transformers.Qwen2AudioProcessor(
        transformers.WhisperFeatureExtractor(),
        qwen.tokenizer(["<|AUDIO|>", "<|audio_bos|>", "<|audio_eos|>"]),
        chat_template=qwen.CHATML.replace(
            "{% elif", "{% elif part.type == 'audio' %}<|audio_bos|><|AUDIO|><|audio_eos|>{% elif"
        ),
    )
    audio = torch.sin(torch.arange(16000) / 9)
    row = {
        "messages": [turn("user", AUDIO, "What?"), turn("assistant", "A hum")],
        "audios": [audio],
    }
    batch = zoo.ChatCollator(processor)([row])
    expected = processor.feature_extractor(audio.numpy(), sampling_rate=16000, return_tensors="pt")
    assert torch.equal(batch["input_features"], expected["input_features"])
    assert labelled(processor, batch) == [["A hum" + END]]
    processor.chat_template = qwen.CHATML
    with pytest.raises(zoo.OptionError, match="leaves out its audios"):
        zoo.ChatCollator(processor)([row])


def test_in_a_loader_with_workers_and_a_device(processor):
    samples = mixed(processor)
    collator = pickle.loads(pickle.dumps(zoo.ChatCollator(processor)))
    expected = zoo.ChatCollator(processor)(samples)
    options = {"shuffle": False, "collate_fn": collator}
    [batch] = zoo.loader(samples, 3, num_workers=1, **options)
    assert all(torch.equal(batch[key], expected[key]) for key in expected)
    [batch] = zoo.loader(samples, 3, device="meta", **options)
    assert {value.device.type for value in batch.values()} == {"meta"}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*pin_memory")
@pytest.mark.parametrize("with_zoos_loader", [True, False])
def test_trainer_resumes_to_the_same_weights(processor, with_zoos_loader, tmp_path):
    class Trainer(transformers.Trainer):
        def get_train_dataloader(self):
            loader = zoo.loader(self.train_dataset, 2, shuffle=True, collate_fn=self.data_collator)
            return self.accelerator.prepare(loader)

    def trained(checkpoint=None):
        arguments = transformers.TrainingArguments(
            str(tmp_path),
            num_train_epochs=2,
            per_device_train_batch_size=2,
            save_steps=4,
            learning_rate=0.01,
            report_to=[],
            use_cpu=True,
            remove_unused_columns=with_zoos_loader,
        )
        model = qwen.model(processor)
        if checkpoint:  # Trainer does not load the weights of Qwen2.5-VL, whose names it changed.
            model = type(model).from_pretrained(checkpoint)
        trainer = (Trainer if with_zoos_loader else transformers.Trainer)(
            model,
            arguments,
            data_collator=zoo.ChatCollator(processor),
            train_dataset=mixed(processor) * 2,
        )
        trainer.train(resume_from_checkpoint=checkpoint)
        return trainer.model.lm_head.weight

    whole = trained()
    assert not torch.equal(whole, qwen.model(processor).lm_head.weight)
    torch.testing.assert_close(trained(str(tmp_path / "checkpoint-4")), whole)
