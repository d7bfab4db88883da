"""Reads the JSON objects in a program's output, a piece at a time.

As Python lists, traces would take 32 bytes a value beside their text. So `json` is given a long object one member at a
time, and a long trace some thousands of values at a time, which become an array.
"""

import codecs
import json
from collections.abc import Iterator
from typing import IO, Any

import numpy as np

PIECE = 2**16  # bytes
_SHORT = 2**9  # bytes, which hold most keys and scalars
_TOKEN = 10  # characters: a text that is cut off inside a token has its error no further from its end
_DECODER = json.JSONDecoder()
_NO_ARRAY = (ValueError, TypeError, OverflowError, MemoryError)


def printed_objects(output: IO[bytes]) -> Iterator[dict[str, Any]]:
    """Gives the JSON objects that start a line, so that a program may also print a log."""
    output.seek(0)
    reader = _Reader(output, len(codecs.BOM_UTF8) * (output.read(3) == codecs.BOM_UTF8))
    found = reader.peek() == "{" or reader.find_object()
    while found:
        start = reader.offset
        try:
            value = reader.value()
        except (ValueError, RecursionError):
            reader.offset = start
        else:
            yield value
        found = reader.find_object()


class _Reader:
    """Reads JSON from a file's `offset` on. What is not JSON raises a ValueError."""

    def __init__(self, file: IO[bytes], offset: int) -> None:
        self._file, self.offset = file, offset
        self._times: Any = None  # those that were read last, which the next trace may share

    def find_object(self) -> bool:
        """Goes to the next line that starts with a brace, and says whether there is one."""
        size = _SHORT
        while len(block := self._bytes(size)) > 1:
            if (found := block.find(b"\n{")) >= 0:
                self.offset += found + 1
                return True
            self.offset += len(block) - 1
            size = PIECE
        return False

    def peek(self) -> str:
        """Passes white space, and gives the next character."""
        while block := self._bytes(_SHORT):
            rest = block.lstrip()
            self.offset += len(block) - len(rest)
            if rest:
                return chr(rest[0])
        return ""

    def value(self, in_traces: bool = False) -> Any:
        first = self.peek()
        if first == "[" and in_traces:
            return self._array()
        if first != "{":
            return self._whole()
        if not in_traces and (short := self._within(4 * _SHORT)):
            return short[0]
        self.offset += 1
        members: dict[str, Any] = {}
        while self.peek() == '"':
            key = self._whole()
            self._expect(":")
            member = self.value(in_traces or key == "traces")
            members[key] = self._shared(member) if key == "time" and isinstance(member, np.ndarray) else member
            if self._expect(",}") == "}":
                return members
        if members:
            raise ValueError("a key must follow a comma")
        self._expect("}")
        return members

    def _shared(self, times: Any) -> Any:
        if self._times is None or not np.array_equal(times, self._times):
            self._times = times
        return self._times

    def _array(self) -> Any:
        """Reads a list as an array. Gives None if it makes none, so that the rest of the result can be kept."""
        self.offset += 1
        parts: list[Any] = []
        usable = True
        for items in self._pieces():
            try:
                if usable:
                    parts.append(np.asarray(items, float))
            except _NO_ARRAY:
                usable = False
                parts.clear()
        try:
            return np.concatenate(parts)
        except _NO_ARRAY:
            return None

    def _pieces(self) -> Iterator[list[Any]]:
        """Gives the items of a list whose bracket has been passed, as many at a time as a piece of the file has."""
        while True:
            nested = self.peek() == "["
            text = _decoded(self._bytes(PIECE))
            text = text[: text.rfind("]") + 1 or max(0 if nested else text.rfind(","), 0)]
            try:
                items, end = _DECODER.raw_decode(f"[{text}]")
            except ValueError:  # the cut was inside an item
                items, end = [], 0
            if 0 < end <= len(text) + 1:  # at the list's own bracket
                self._pass(text[: end - 1])
                if items:
                    yield items
                return
            if items:
                self._pass(text)
            yield items or [self._whole()]
            if self._expect(",]") == "]":
                return

    def _whole(self) -> Any:
        """Reads a value of any length in one piece."""
        size = _SHORT
        while not (found := self._within(size)):
            size *= 4
        return found[0]

    def _within(self, size: int) -> tuple[Any] | None:
        """Reads a value, unless it may go on past so many bytes."""
        block = self._bytes(size)
        text, more = _decoded(block), len(block) == size
        try:
            value, end = _DECODER.raw_decode(text)
        except json.JSONDecodeError as error:
            if more and (error.pos > len(text) - _TOKEN or error.msg.startswith("Unterminated string")):
                return None
            raise
        if more and end > len(text) - _TOKEN:  # a number may have more digits
            return None
        self._pass(text[:end])
        return (value,)

    def _expect(self, characters: str) -> str:
        found = self.peek()
        if not found or found not in characters:
            raise ValueError(f"one of {characters} must follow")
        self.offset += 1
        return found

    def _pass(self, text: str) -> None:
        self.offset += len(text.encode(errors="surrogateescape"))

    def _bytes(self, size: int) -> bytes:
        self._file.seek(self.offset)
        return self._file.read(size)


def _decoded(block: bytes) -> str:
    """Decodes a block so that encoding it gives the same bytes, even if it ends inside a character."""
    return block.decode(errors="surrogateescape")
