"""Finds what a file gave before, and numbers the rows of one that has no shot numbers."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from experiments_db.importing import versions
from experiments_db.importing.stored import ABSENT, Headers, StoredShot, StoredShots
from experiments_db.importing.versions import Row
from experiments_db.storage.schema import to_json
from experiments_db.vocabulary.cells import as_share
from experiments_db.vocabulary.columns import key_text

PROBES = 200  # rows, by which a file is sought under other names


@dataclass
class Earlier:
    """The earlier versions of a file."""

    names: set[str] = field(default_factory=set)
    shots: dict[int, StoredShot] = field(default_factory=dict)  # by number
    links: list[str] = field(default_factory=list)  # a hash from each lineage that its name is not yet part of


class Numbering:
    def __init__(self, stored: StoredShots, name: str, sha256: str) -> None:
        self._stored, self._name, self._sha256 = stored, name, sha256
        self._keys: dict[str, int] | None = None

    def relatives(self, overlapping: Collection[str]) -> list[tuple[set[str], str, bool]]:
        """The files that this one may continue, each by its names, with a hash and whether that is certain."""
        files = list(self._stored.files().values()) if self._sha256 else []
        hashes = {file.name: file.sha256 for file in files}
        certain = {file.name for file in files if file.name == self._name or file.sha256 == self._sha256}
        return [
            (names, hashes[min(names)], bool(names & certain))
            for names in versions.lineages(files)
            if names & certain or not names.isdisjoint(overlapping) or versions.namesake(self._name, names)
        ]

    def sharing_rows(self, rows: Sequence[Row]) -> set[str]:
        return self._stored.files_with([to_json(row) for row in rows[:: 1 + len(rows) // PROBES]])

    def earlier(
        self, overlapping: Collection[str], headers: Headers, rows: Sequence[Row] | None, numbers: Collection[int] = ()
    ) -> Earlier:
        """Judged by the file's `rows`, or else by its shots' `numbers`."""
        found = Earlier()
        for names, sha256, certain in self.relatives(overlapping):
            given = self._stored.from_files(names)
            live = [shot for shot in given if not shot.withdrawn]
            if not certain:
                layouts = {file.headers for shot in live for file, _ in shot.rows if file.name in names}
                if not any(2 * len(self._stored.same_names(headers, own)) > len(own) for own in layouts):
                    continue
                if rows is None:
                    shared = sum(shot.number in numbers for shot in live)
                else:
                    shared = len(self.match(headers, rows, live, fuzzy=None))
                if not versions.is_earlier_version(self._name, names, shared, len(live), rows is None):
                    continue
            found.links += [sha256] * (self._name not in names)
            found.names |= names
            found.shots |= {shot.number: shot for shot in given}
        return found

    def match(
        self, headers: Headers, rows: Sequence[Row], shots: Sequence[StoredShot], fuzzy: bool | None, but: str = ""
    ) -> dict[int, tuple[StoredShot, bool]]:
        """By the place of a row, its shot and whether that already has every value of it.

        `fuzzy` is None to leave edited rows out, or else whether the file is to replace them. The header `but` is
        not compared.
        """
        shots = sorted(shots, key=lambda shot: (shot.withdrawn, shot.number))
        whole = [self._stored.row(shot, headers) for shot in shots]
        live = sum(not shot.withdrawn for shot in shots)
        lacking = {i for row in whole[: live or None] if ABSENT in row for i, cell in enumerate(row) if cell is ABSENT}
        common = [i for i, header in enumerate(headers) if i not in lacking and header != but]
        if not common:
            return {}

        def compared(row: Row) -> Row:
            return tuple(as_share(row[i]) for i in common)

        def as_imported(shot: StoredShot) -> Row:
            cells = self._stored.cells(shot, headers)
            return compared(tuple(cells[header].first if header in cells else ABSENT for header in headers))

        new, now = list(map(compared, rows)), list(map(compared, whole))
        known = [(row, as_imported(shot)) if shot.corrections else (row,) for row, shot in zip(now, shots, strict=True)]
        places = versions.equal_rows(new, known)
        if fuzzy is not None and len(places) < len(rows):
            places = versions.edited_rows(new, now[:live], places, fuzzy) | places
        return {i: (shots[place], rows[i] == whole[place] and place < live) for i, place in places.items()}

    def by_key(self, header: str) -> dict[str, int]:
        """The number of each shot of the dataset that has a key."""
        if self._keys is None:
            self._keys = {}
            for shot in sorted(self._stored.where(), key=lambda shot: not shot.withdrawn):
                if (cell := self._stored.cells(shot, (header,)).get(header)) and cell.now is not None:
                    self._keys |= dict.fromkeys(filter(None, map(key_text, (cell.first, cell.now))), shot.number)
        return self._keys
