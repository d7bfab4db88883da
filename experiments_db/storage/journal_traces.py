"""Writes traces as lines of the journal, and reads them back, one array at a time.

An entry's arrays come just before it, cut into lines of the kind "samples". The entry itself lists its traces, with the
size and the hash of each array, so a torn or missing line cannot give a wrong trace.
"""

import zlib
from collections.abc import Iterator, Mapping
from functools import lru_cache

import numpy as np

from experiments_db.storage import base85
from experiments_db.storage.journal import SAMPLES, Entry, Journal
from experiments_db.storage.traces import PackedTrace, digest, packed
from experiments_db.vocabulary.records import Trace

BYTES_PER_LINE = 2**18


def entry_lines(entry: Entry, traces: Mapping[str, Trace]) -> Iterator[Entry]:
    """Gives the samples of some traces, and then the entry that lists them. Equal arrays are written once."""
    sizes: dict[str, int] = {}  # by hash

    def lines(data: bytes, name: str) -> Iterator[Entry]:
        if name in sizes:
            return
        sizes[name] = len(data)
        for start in range(0, len(data), BYTES_PER_LINE):
            text = base85.encode(data[start : start + BYTES_PER_LINE])
            yield {"kind": SAMPLES, "at": entry["at"], "array": name, "base85": text}

    times: dict[str, str] = {}  # by the hash of a time base, that of its compressed form
    listed = {}
    for trace in packed(traces):
        if trace.clock not in times:
            steps = _compressed(trace.seconds)
            times[trace.clock] = digest(steps)
            yield from lines(steps, times[trace.clock])
        values = digest(trace.samples)
        yield from lines(trace.samples, values)
        form = {"encoding": trace.encoding, "channels": trace.channels, "constant": trace.constant}
        listed[trace.signal] = {"time": times[trace.clock], "values": values, **form}
    yield entry | {"traces": listed, "bytes": sizes} if listed else entry


def read_packed(journal: Journal, entry: Entry, offset: int) -> tuple[list[str], Iterator[PackedTrace]]:
    """Gives the signals of the entry at an offset, and those of their traces that are whole."""
    if entry["format"] == 1:
        traces = _of_format_1(journal, entry, offset)
        return list(traces), packed(traces)
    return list(entry.get("traces", ())), _whole_traces(journal, entry, offset)


def _whole_traces(journal: Journal, entry: Entry, offset: int) -> Iterator[PackedTrace]:
    places = journal.samples(entry["at"], offset)

    def array(name: str) -> bytes:
        lines = journal.entries_at(places.get(name, ()))
        data = b"".join(base85.decode(line["base85"]) for line in lines)[: entry["bytes"][name]]
        if digest(data) != name:
            raise ValueError(name)
        return data

    @lru_cache(maxsize=4)
    def time_base(name: str) -> tuple[str, bytes]:
        seconds = _expanded(array(name))
        return digest(seconds), seconds

    for signal, listed in entry["traces"].items():
        try:
            clock, seconds = time_base(listed["time"])
            form = {key: listed[key] for key in ("encoding", "channels", "constant")}
            whole = PackedTrace(signal, clock, seconds, array(listed["values"]), **form)
        except (ValueError, KeyError):
            continue
        yield whole


def _of_format_1(journal: Journal, entry: Entry, offset: int) -> dict[str, Trace]:
    """Reads the line before an entry, which had its traces as lists."""
    before = journal.before(offset, "traces")
    if not before or (before["at"], before["trial"]) != (entry["at"], entry.get("trial")):
        return {}
    return {name: Trace(np.array(own["time"]), np.array(own["values"])) for name, own in before["traces"].items()}


def _compressed(seconds: bytes) -> bytes:
    """Compresses times without loss. Read as integers, evenly spaced floats differ by only a few distinct steps."""
    bits = np.frombuffer(seconds, "<i8")
    return zlib.compress(np.diff(bits, prepend=0).astype("<i8").tobytes(), level=1)


def _expanded(steps: bytes) -> bytes:
    return np.frombuffer(zlib.decompress(steps), "<i8").cumsum().astype("<i8").tobytes()
