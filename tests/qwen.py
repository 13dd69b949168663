"""Qwen's real processors and tiny models with random weights, on a small tokenizer."""

VISION_TOKENS = ["<|vision_start|>", "<|vision_end|>", "<|image_pad|>", "<|video_pad|>"]
CONTENT = (
    "{% macro content(message) %}{% for part in message.content %}"
    "{% if part.type == 'text' %}{{ part.text }}"
    "{% elif part.type != 'audio' %}<|vision_start|><|{{ part.type }}_pad|><|vision_end|>"
    "{% endif %}{% endfor %}{% endmacro %}"
)
PROMPT = "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
CHATML = (
    CONTENT + "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ content(m) }}<|im_end|>\n"
    "{% endfor %}" + PROMPT
)


def tokenizer(more=VISION_TOKENS):
    import transformers

    result = transformers.AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    result.add_tokens(more, special_tokens=True)
    return result


def processor(version):
    import transformers as t

    if version == "2.5":
        kind, video, patch = t.Qwen2_5_VLProcessor, t.Qwen2VLVideoProcessor(), 14
    else:
        kind, video, patch = t.Qwen3VLProcessor, t.Qwen3VLVideoProcessor(), 16
    return kind(
        image_processor=t.Qwen2VLImageProcessor(patch_size=patch),
        tokenizer=tokenizer(),
        video_processor=video,
        chat_template=CHATML,
    )


def model(processor):
    import torch
    import transformers as t

    tokens = processor.tokenizer
    names = ["vision_start_token_id", "vision_end_token_id", "image_token_id", "video_token_id"]
    ids = dict(zip(names, tokens.convert_tokens_to_ids(VISION_TOKENS)))
    text = {
        "vocab_size": len(tokens),
        "hidden_size": 16,
        "intermediate_size": 16,
        "num_hidden_layers": 1,
        "num_attention_heads": 1,
        "num_key_value_heads": 1,
        "initializer_range": 0.5,
        "rope_parameters": {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [4, 2, 2]},
        "bos_token_id": tokens.bos_token_id,
        "eos_token_id": tokens.eos_token_id,
        "pad_token_id": tokens.pad_token_id,
    }
    vision = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 1}
    vision["out_hidden_size"] = 16
    torch.manual_seed(0)
    if isinstance(processor, t.Qwen2_5_VLProcessor):
        vision["fullatt_block_indexes"] = [0]
        config = t.Qwen2_5_VLConfig(text_config=text, vision_config=vision, **ids)
        return t.Qwen2_5_VLForConditionalGeneration(config)
    text["head_dim"] = 16
    vision["deepstack_visual_indexes"] = [0]
    config = t.Qwen3VLConfig(text_config=text, vision_config=vision, **ids)
    return t.Qwen3VLForConditionalGeneration(config)
