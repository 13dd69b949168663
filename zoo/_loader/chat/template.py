"""Renders a conversation with a processor's chat template, and finds the answers in the result."""

from collections.abc import Mapping, Sequence
from typing import Any

from zoo._loader.chat.tokens import ANSWER, BREAK, PROBE, special_tokens
from zoo_core import OptionError

Message = dict[str, Any]
_QUESTION = {"role": "user", "content": [{"type": "text", "text": "?"}]}
_PROBE_PART = {"type": "text", "text": PROBE}


class Template:
    """A chat template, of which nothing is assumed.

    An answer is found by rendering the conversation again with a probe in its place. A search for
    its text would find quotes too, and few templates have `{% generation %}`.
    """

    def __init__(self, processor: Any) -> None:
        self._processor = processor
        self._special = special_tokens(processor)
        tokenizer = processor.tokenizer
        adds_bos = tokenizer("")["input_ids"][:1] == [tokenizer.bos_token_id]
        self._bos: str = tokenizer.bos_token if adds_bos else ""

    def escaped(self, messages: Sequence[Mapping[str, Any]]) -> list[Message]:
        """Copy messages, with content as parts, and with the special tokens in them broken up."""
        result = []
        for message in messages:
            content = message.get("content") or []
            if isinstance(content, str):
                content = [{"type": "text", "text": content}]
            parts: list[dict[str, Any]] = []
            following = ""  # Parts of text may join into a special token.
            for part in reversed(content):
                if part["type"] == "text":
                    parts.insert(0, {"type": "text", "text": self._broken(part["text"], following)})
                    following = part["text"] + following
                else:
                    parts.insert(0, {"type": part["type"]})
                    following = ""
            result.append({**self._all_broken({**message, "content": None}), "content": parts})
        return result

    def _broken(self, text: str, following: str = "") -> str:
        pieces, position = [], 0
        joined = text + following
        while (match := self._special.search(joined, position)) and match.start() < len(text):
            pieces.append(text[position : match.start() + 1])
            position = match.start() + 1
        return BREAK.join([*pieces, text[position:]])

    def _all_broken(self, value: Any) -> Any:
        if isinstance(value, Mapping):
            return {self._all_broken(key): self._all_broken(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self._all_broken(item) for item in value]
        return self._broken(value) if isinstance(value, str) else value

    def render(self, messages: Sequence[Message], *, generation_prompt: bool = False) -> str:
        try:
            text: str = self._processor.apply_chat_template(
                list(messages), tokenize=False, add_generation_prompt=generation_prompt
            )
        except Exception as error:  # A template is a program, and may raise anything.
            raise OptionError(f"the processor's chat template fails: {error}") from error
        return self._bos + text.removeprefix(self._bos)

    def shows(self, messages: list[Message], kind: str) -> bool:
        """Whether parts of this kind leave a trace in the prompt."""
        without = [
            {**message, "content": [part for part in message["content"] if part["type"] != kind]}
            for message in messages
        ]
        return self.render(without) != self.render(messages)

    def with_answers_marked(self, messages: list[Message]) -> str:
        """Render a conversation, with `ANSWER` around the assistant's text and its ends of turn."""
        text = self.render(messages)
        ending = self._end_of_turn()
        edges: list[int] = []
        for turn, message in enumerate(messages):
            if message["role"] != "assistant":
                continue
            parts = message["content"]
            start, end = self._span(text, messages, turn, [_PROBE_PART])
            if any(part["type"] != "text" for part in parts):
                for number, part in enumerate(parts):
                    if part["type"] == "text":
                        probed = [*parts[:number], _PROBE_PART, *parts[number + 1 :]]
                        edges += self._span(text, messages, turn, probed)
                start = end
            if message.get("tool_calls"):  # They stand between the content and the end of the turn.
                end = max(end, text.find(ending, end))
            if text.startswith(ending, end):
                end += len(ending)
            edges += [start, end]
        if edges != sorted(edges):
            raise _unknown("it reorders them")
        return ANSWER.join(text[a:b] for a, b in zip([0, *edges], [*edges, len(text)]))

    def _end_of_turn(self) -> str:
        """What the template writes after an answer, up to its first special token."""
        text = self.render([_QUESTION, {"role": "assistant", "content": [_PROBE_PART]}])
        closing = text.partition(PROBE)[2]
        token = self._special.search(closing)
        return closing[: token.end()] if token else closing.rstrip()

    def _span(
        self, text: str, messages: list[Message], turn: int, probed: list[dict[str, Any]]
    ) -> tuple[int, int]:
        """The start and the end in `text` of what the probe replaces in that turn's content."""
        changed = [*messages[:turn], {**messages[turn], "content": probed}, *messages[turn + 1 :]]
        around = self.render(changed).split(PROBE)
        if len(around) != 2:
            raise _unknown(f"it writes the text of turn {turn} {len(around) - 1} times")
        before, after = around
        start = _shared_length(before, text)
        end = len(text) - len(after)
        if start < len(before):
            # The template has rebuilt the answer, as Qwen3's does with a think block. The model
            # writes all that follows the generation prompt.
            header = self._generation_prompt()
            found = before.rfind(header)
            if not header or not 0 <= found < start:
                raise _unknown(f"what it writes before turn {turn} depends on that turn's text")
            start = min(start, found + len(header))
        if not text.endswith(after) or end < start:
            raise _unknown(f"what it writes after turn {turn} depends on that turn's text")
        return start, end

    def _generation_prompt(self) -> str:
        prompt = self.render([_QUESTION], generation_prompt=True)
        return prompt[_shared_length(prompt, self.render([_QUESTION])) :]


def _shared_length(first: str, second: str) -> int:
    """The length of the start that two texts have in common."""
    differences = (n for n, (a, b) in enumerate(zip(first, second)) if a != b)
    return next(differences, min(len(first), len(second)))


def _unknown(cause: str) -> OptionError:
    return OptionError(
        f"cannot tell where the chat template puts the assistant's answers, as {cause}. Set "
        "processor.chat_template to one that writes each turn's parts once, in order"
    )
