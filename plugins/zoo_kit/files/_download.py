"""One version of a remote file, from which any range can be fetched."""

from functools import partial

from zoo_kit._heartbeat import beat
from zoo_kit.files import _stores as stores
from zoo_kit.files._errors import Unreachable, changed
from zoo_kit.files._paths import is_http
from zoo_kit.files._requests import request
from zoo_kit.files._stand_ins import refuse_page
from zoo_kit.files._web import Details, Piece, stamps_of


class Download:
    def __init__(self, url: str, details: Details) -> None:
        self._url, self._whole = url, None
        self._fetch = request(url, lambda: stores.fetcher(url, details))
        self._stamps = stamps_of(details)
        self.size: int = details.get("size") or 0
        if not self.size:
            self._whole = self._piece(0, None).data
            self.size = len(self._whole)

    def __call__(self, start: int, stop: int) -> bytes:
        parts, position = [], start
        while self._whole is None and position < stop:  # A server may cap the length of a range.
            piece = self._piece(position, stop)
            if len(piece.data) == self.size:  # The file is small, or the server ignores ranges.
                self._whole = piece.data
            elif not 0 <= (skipped := position - piece.start) < len(piece.data):
                raise Unreachable.of(self._url, "the server sent other bytes than were asked for")
            else:
                parts.append(piece.data[skipped : stop - piece.start])
                position += len(parts[-1])
        return b"".join(parts) if self._whole is None else self._whole[start:stop]

    def _piece(self, start: int, stop: int | None) -> Piece:
        try:
            piece = request(self._url, partial(self._fetch, start, stop))
        except FileNotFoundError:
            raise Unreachable.of(self._url, "its store has it, but answered 404") from None
        beat()
        if is_http(self._url) and piece.start == 0:
            refuse_page(self._url, piece.data, piece.content_type)
        self._stamps = piece.stamps | self._stamps
        has_other_size = self.size and piece.size not in (None, self.size)
        if has_other_size or any(self._stamps[k] != piece.stamps[k] for k in [*piece.stamps][:1]):
            stores.file_system(self._url)[0].invalidate_cache()
            raise changed(self._url)
        return piece
