"""The file beside a campaign file that knows every firing, whatever becomes of the database.

It has one JSON object per line, with a `format` and a `kind`, and it only ever grows. `changes.py` gives entries their
meaning. Readers pass over kinds that they did not ask for, so a later release may add some. The file is read in blocks
and not mapped, since mapped pages count as the process's memory.
"""

import hashlib
import io
import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, NamedTuple

from experiments_db.storage.schema import from_json, to_json
from experiments_db.vocabulary.errors import ControlboError, StoreError, warn

FORMAT = 2
SUFFIX = ".journal"
SAMPLES = "samples"  # the kind of a line with a piece of an array
Entry = dict[str, Any]
_OPENING = re.compile(rb'\{"format":(\d+),"kind":"(\w+)"')  # so that a long line of another kind need not be parsed
_SAMPLES = re.compile(rb'\{"format":2,"kind":"samples","behind":(\d+),"at":"([^"]+)","array":"(\w+)"')
_HEAD = 200  # bytes, which hold either of these
_BLOCK = 2**14  # bytes that are read at once in the search for a line's start
_BYTES_PER_WRITE = 2**20


class _Line(NamedTuple):
    start: int
    end: int
    head: bytes


class Journal:
    def __init__(self, path: Path) -> None:
        self.path = path

    @classmethod
    def named_after(cls, file: Path, campaign: str) -> "Journal":
        """Gives FILE.journal, or FILE@NAME.journal if the campaign has another name than the file."""
        return cls(file.with_name((file.stem if file.stem == campaign else f"{file.stem}@{_safe(campaign)}") + SUFFIX))

    @classmethod
    def beside(cls, file: Path, campaign: str) -> "Journal":
        """Gives that of a campaign file. One that was renamed, and has kept its `name`, keeps its journal."""
        own = cls.named_after(file, campaign)
        if own.path.exists():
            return own
        former = (path for path in orphans(file) if path.stem == campaign or path.stem.endswith(f"@{_safe(campaign)}"))
        return cls(next(former, own.path))

    def append(self, entries: Iterable[Entry]) -> None:
        """Returns once they are on the disk. Each entry has `kind` as its first key."""
        try:
            with self.path.open("a+b") as file:
                if size := file.seek(0, os.SEEK_END):
                    file.seek(size - 1)
                start = b"\n" if size and file.read(1) != b"\n" else b""  # after a torn line
                for lines in _whole_lines(entries):  # since another process may append between two writes
                    file.write(start + lines)
                    file.flush()
                    start = b""
                _sync(file.fileno())
            if not size and os.name == "posix":  # a new file's name is part of its folder
                folder = os.open(self.path.parent, os.O_RDONLY)
                try:
                    _sync(folder)
                finally:
                    os.close(folder)
        except OSError as error:
            raise StoreError(f"The journal {self.path} cannot be written: {error.strerror}.") from None

    def backwards(self, kinds: Sequence[str]) -> Iterator[tuple[int, Entry]]:
        """Gives entries from the last to the first, each with its offset."""
        with self._opened() as file:
            for line in _lines_before(file, file.seek(0, os.SEEK_END)):
                if entry := self._entry(file, line, kinds):
                    yield line.start, entry

    def before(self, offset: int, kind: str) -> Entry | None:
        """Gives the entry that ends at an offset, if it is of this kind."""
        with self._opened() as file:
            line = next(_lines_before(file, offset), None)
            return self._entry(file, line, [kind]) if line and _OPENING.match(line.head) else None

    def samples(self, at: str, offset: int) -> dict[str, list[int]]:
        """Finds, by array, the offsets of the samples that were written for the entry at `offset`, of the time `at`."""
        places: dict[str, list[int]] = {}
        with self._opened() as file:
            first = offset
            for line in _lines_before(file, offset):
                if (found := _SAMPLES.match(line.head)) and found[2].decode() == at:
                    first = line.start
                    if not int(found[1]):
                        break
            file.seek(first)
            while (start := file.tell()) < offset and (text := file.readline()):
                if (found := _SAMPLES.match(text)) and found[2].decode() == at:
                    places.setdefault(found[3].decode(), []).append(start)
        return places

    def entries_at(self, offsets: Iterable[int]) -> Iterator[Entry]:
        """Gives the entries at some offsets. Raises a ValueError at one that is torn."""
        with self._opened() as file:
            for offset in offsets:
                file.seek(offset)
                yield from_json(file.readline().decode())

    @contextmanager
    def _opened(self) -> Iterator[IO[bytes]]:
        try:
            with self.path.open("rb") if self.path.exists() else io.BytesIO() as file:
                yield file
        except OSError as error:
            raise StoreError(f"The journal {self.path} cannot be read: {error.strerror}.") from None

    def _entry(self, file: IO[bytes], line: _Line, kinds: Sequence[str]) -> Entry | None:
        opening = _OPENING.match(line.head)
        if opening and int(opening[1]) > FORMAT:
            raise ControlboError(f"A newer release of controlbo wrote the journal {self.path}. Upgrade to go on.")
        if opening and opening[2].decode() not in kinds:
            return None
        text = _read(file, line.start, line.end)
        try:
            if opening:
                return dict(from_json(text.decode()))
        except ValueError:
            pass
        if text.endswith(b"\n") and text.strip():  # a last line without its end may still be under way
            warn(
                f"{self.path} has a torn line at byte {line.start}, as a crash or a full disk leaves. "
                "It was passed over."
            )
        return None


def _whole_lines(entries: Iterable[Entry]) -> Iterator[bytes]:
    """Gives the text of some entries, in pieces that are cut only after a line of samples.

    Each line of samples says in `behind` how many bytes of them were written before it, so that readers can skip them.
    """
    pending, behind = bytearray(), 0
    for entry in entries:
        samples = entry["kind"] == SAMPLES
        opening = {"format": FORMAT, "kind": entry["kind"]} | ({"behind": behind} if samples else {})
        line = to_json(opening | entry).encode() + b"\n"
        behind = behind + len(line) if samples else 0
        pending += line
        if samples and len(pending) >= _BYTES_PER_WRITE:
            yield bytes(pending)
            pending.clear()
    yield bytes(pending)


def _lines_before(file: IO[bytes], end: int) -> Iterator[_Line]:
    """Gives lines from the last to the first. Of an unbroken run of samples, it gives only the first."""
    while end > 0:
        start = _line_start(file, end)
        head = _read(file, start, min(end, start + _HEAD))
        if (last := _SAMPLES.match(head)) and 0 < int(last[1]) <= start:
            # The first is that far back only if no other process has written in between.
            target = start - int(last[1])
            first = _SAMPLES.match(_read(file, target, target + _HEAD))
            if first and first.group(1, 2) == (b"0", last[2]):
                file.seek(target)
                end = target + len(file.readline())
                start, head = target, first[0]
        yield _Line(start, end, head)
        end = start


def _line_start(file: IO[bytes], end: int) -> int:
    for stop in range(end - 1, 0, -_BLOCK):
        start = max(stop - _BLOCK, 0)
        if (found := _read(file, start, stop).rfind(b"\n")) >= 0:
            return start + found + 1
    return 0


def _read(file: IO[bytes], start: int, end: int) -> bytes:
    file.seek(start)
    return file.read(end - start)


def orphans(file: Path) -> list[Path]:
    """The journals beside a campaign file whose own campaign file is gone."""

    def owned(journal: Path) -> bool:
        stems = {journal.stem, journal.stem.rpartition("@")[0]} - {""}
        return any(journal.with_name(stem + suffix).is_file() for stem in stems for suffix in (file.suffix, ".toml"))

    return [path for path in sorted(file.parent.glob(f"*{SUFFIX}")) if not owned(path)]


def _safe(campaign: str) -> str:
    """Gives a campaign's name as part of a file's."""
    name = re.sub(r"[^\w-]", "_", campaign, flags=re.ASCII)[:60]
    return name if name == campaign else f"{name}-{hashlib.sha256(campaign.encode(errors='replace')).hexdigest()[:8]}"


def _sync(descriptor: int) -> None:
    os.fsync(descriptor)
    if sys.platform == "darwin":  # where fsync leaves the data in the drive's cache
        import fcntl

        with suppress(OSError):  # network file systems lack it
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
