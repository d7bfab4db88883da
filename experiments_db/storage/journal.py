"""The file beside a campaign file that knows every firing, whatever becomes of the database.

It has one JSON object per line, with a `format` and a `kind`, and it only ever grows. `trials.py` gives entries their
meaning. Readers pass over kinds that they did not ask for, so a later release may add some.
"""

import hashlib
import mmap
import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from experiments_db.storage.schema import from_json, to_json
from experiments_db.vocabulary.errors import ControlboError, StoreError, warn

FORMAT = 1
SUFFIX = ".journal"
Entry = dict[str, Any]
_OPENING = re.compile(rb'\{"format":(\d+),"kind":"(\w+)"')  # so that a long line of another kind need not be parsed


class Journal:
    def __init__(self, path: Path) -> None:
        self.path = path

    @classmethod
    def beside(cls, file: Path, campaign: str) -> "Journal":
        """FILE.journal, or FILE@NAME.journal. A renamed campaign file that keeps its name keeps its journal."""
        name = re.sub(r"[^\w-]", "_", campaign, flags=re.ASCII)[:60]
        if name != campaign:
            name += "-" + hashlib.sha256(campaign.encode(errors="replace")).hexdigest()[:8]
        own = file.with_name((file.stem if file.stem == campaign else f"{file.stem}@{name}") + SUFFIX)
        if own.exists():
            return cls(own)
        former = (path for path in orphans(file) if path.stem == campaign or path.stem.endswith(f"@{name}"))
        return cls(next(former, own))

    def append(self, *entries: Entry) -> None:
        """Returns once they are on the disk. Each entry has `kind` as its first key."""
        lines = "".join(to_json({"format": FORMAT} | entry) + "\n" for entry in entries).encode()
        try:
            with self.path.open("a+b") as file:
                if size := file.seek(0, os.SEEK_END):
                    file.seek(size - 1)
                torn = size and file.read(1) != b"\n"
                file.write(b"\n" + lines if torn else lines)
                file.flush()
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
        """Entries from the last to the first, each with the offset at which the next line starts."""
        with self._mapped() as text:
            end = len(text)
            while end > 0:
                start = text.rfind(b"\n", 0, end - 1) + 1
                if entry := self._entry(text, start, end, kinds):
                    yield end, entry
                end = start

    def forwards(self, kinds: Sequence[str], start: int) -> Iterator[Entry]:
        with self._mapped() as text:
            while start < len(text):
                end = text.find(b"\n", start) + 1 or len(text)
                if entry := self._entry(text, start, end, kinds):
                    yield entry
                start = end

    @contextmanager
    def _mapped(self) -> Iterator[bytes | mmap.mmap]:
        try:
            size = self.path.stat().st_size if self.path.exists() else 0
            if not size:
                yield b""
                return
            with self.path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as text:
                yield text
        except OSError as error:
            raise StoreError(f"The journal {self.path} cannot be read: {error.strerror}.") from None

    def _entry(self, text: bytes | mmap.mmap, start: int, end: int, kinds: Sequence[str]) -> Entry | None:
        opening = _OPENING.match(text[start : min(end, start + 100)])
        if opening and int(opening[1]) > FORMAT:
            raise ControlboError(f"A newer release of controlbo wrote the journal {self.path}. Upgrade to go on.")
        if opening and opening[2].decode() not in kinds:
            return None
        line = text[start:end]
        try:
            if opening:
                return dict(from_json(line.decode()))
        except ValueError:
            pass
        if line.endswith(b"\n") and line.strip():  # a last line without its end may still be under way
            warn(f"{self.path} has a torn line at byte {start}, as a crash or a full disk leaves. It was passed over.")
        return None


def orphans(file: Path) -> list[Path]:
    """The journals beside a campaign file whose own campaign file is gone."""

    def owned(journal: Path) -> bool:
        stems = {journal.stem, journal.stem.rpartition("@")[0]} - {""}
        return any(journal.with_name(stem + suffix).is_file() for stem in stems for suffix in (file.suffix, ".toml"))

    return [path for path in sorted(file.parent.glob(f"*{SUFFIX}")) if not owned(path)]


def _sync(descriptor: int) -> None:
    os.fsync(descriptor)
    if sys.platform == "darwin":  # where fsync leaves the data in the drive's cache
        import fcntl

        with suppress(OSError):  # network file systems lack it
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
