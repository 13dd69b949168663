"""Tokenises prompts that carry marks, which say where answers are and what must stay text."""

import re
import uuid
from typing import Any

import numpy as np

IGNORED = -100
"""The label that transformers' losses skip."""

# No text has these marks by chance. They pass unchanged through a template and a processor.
_PREFIX = f"\ufdd0{uuid.uuid4().hex}"
ANSWER = f"{_PREFIX}a\ufdd1"
"""It stands on both sides of text that gets labels."""
BREAK = f"{_PREFIX}b\ufdd1"
"""No token spans it, so it turns a special token into plain text."""
PROBE = f"{_PREFIX}p\ufdd1"
"""It stands in for an answer, to show where a template puts that."""


def special_tokens(processor: Any) -> re.Pattern[str]:
    """A pattern for the tokens that only the template and the processor may write."""
    added = processor.tokenizer.added_tokens_decoder.values()
    tokens = {token.content for token in added if token.special}
    tokens.update(processor.tokenizer.all_special_tokens)
    for kind in ("image", "video", "audio", "vision_start", "vision_end"):
        tokens.add(str(getattr(processor, f"{kind}_token", None) or ""))
    longest_first = sorted((token for token in tokens if len(token) > 1), key=len, reverse=True)
    return re.compile("|".join(map(re.escape, longest_first)) or "(?!)")


class MarkReader:
    """Stands in for a processor's tokenizer during one call, and keeps the labels of that batch.

    A processor expands each video to text of its own making, such as times, and tokenises that at
    once. So only its tokenizer sees where the answers have moved to.
    """

    def __init__(self, tokenizer: Any, padding_side: str) -> None:
        self._tokenizer = tokenizer
        self._padding_side = padding_side
        self.ids: list[int] = []
        """The tokens of all rows in turn, without padding."""
        self.labels: list[int] = []

    def __getattr__(self, name: str) -> Any:
        return getattr(self._tokenizer, name)

    def __call__(self, text: Any, **options: Any) -> Any:
        if isinstance(text, str):  # It is a piece of the processor's own, not the prompts.
            return self._tokenizer(text, **options)
        rows = []
        self.ids, self.labels = [], []
        for prompt in text:
            ids, labels = self._encode(prompt)
            rows.append(ids)
            self.ids += ids
            self.labels += labels
        return self._tokenizer.pad(
            {"input_ids": rows},
            padding_side=self._padding_side,
            return_attention_mask=True,
            return_tensors=options.get("return_tensors"),
        )

    def _encode(self, prompt: str) -> tuple[list[int], list[int]]:
        ids: list[int] = []
        labels: list[int] = []
        in_answer = False
        for piece in prompt.split(BREAK):
            # The runs are tokenised together, so that the marks change no token.
            runs = piece.split(ANSWER)
            encoded = self._tokenizer(
                "".join(runs), add_special_tokens=False, return_offsets_mapping=True
            )
            starts, ends = np.reshape(encoded["offset_mapping"], (-1, 2)).T
            is_labelled = np.zeros(len(starts), bool)
            position = 0
            for number, run in enumerate(runs):
                if number:
                    in_answer = not in_answer
                if in_answer and run:
                    is_labelled |= (ends > position) & (starts < position + len(run))
                position += len(run)
            ids += encoded["input_ids"]
            labels += np.where(is_labelled, encoded["input_ids"], IGNORED).tolist()
        return ids, labels
