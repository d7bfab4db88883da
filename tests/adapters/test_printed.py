"""A program's output, read in pieces, is what `json` would make of the whole."""

import io
import json
import tracemalloc

import numpy as np
import pytest

from adapters.live import printed

SERIES = [0.1 * i for i in range(40)]
REPLY = {
    "outcomes": {"y": -1.25e-7, "note": 'é, "]" \\ {' * 300, "list": [1, [2]], "empty": {}},
    "traces": {
        "time": SERIES,
        "gaps": [None, float("nan"), float("-inf"), 12345678901234, "2.5"] * 8,
        "profile": {"values": [[x, -x, 1] for x in SERIES], "time": SERIES},
        "wide": [SERIES, SERIES],
        "words": ["a,b", "]", "c"] * 9,
        "ragged": [[1, 2]] * 20 + [[3]],
        "nothing": [],
    },
    "at_least": ["y"],
}


def objects(text):
    return list(printed.printed_objects(io.BytesIO(text if isinstance(text, bytes) else text.encode())))


@pytest.mark.parametrize("style", [{}, {"indent": 2, "ensure_ascii": False}, {"separators": (",", ":")}], ids=str)
@pytest.mark.parametrize("piece", [7, 23, 64, 301, printed.PIECE])
def test_no_cut_between_pieces_changes_a_value(monkeypatch, style, piece):
    monkeypatch.setattr(printed, "PIECE", piece)
    [found, last] = objects(f'log {{\n{{oops\n{json.dumps(REPLY, **style)} [1, 2]\r\n{{"a": 1}}\nlog')
    traces, given = found.pop("traces"), REPLY["traces"]
    assert (found, last) == ({key: REPLY[key] for key in ("outcomes", "at_least")}, {"a": 1})
    for name in ("time", "gaps", "wide"):
        np.testing.assert_array_equal(traces[name], np.array(given[name], float))
    assert {key: array.tolist() for key, array in traces["profile"].items()} == given["profile"]
    assert [traces[name] for name in ("words", "ragged", "nothing")] == [None] * 3


def test_a_result_that_is_cut_off_leaves_the_one_before_it():
    text = json.dumps(REPLY)
    for end in range(1, len(text), 97):
        assert objects('{"outcomes": {"y": 1}}\n' + text[:end]) == [{"outcomes": {"y": 1}}]


def test_a_mark_and_a_log_in_another_encoding_are_passed_over():
    assert objects(b'\xef\xbb\xbf \n {"a": 1}\n5 \xb5s\n{"b": 2}') == [{"a": 1}, {"b": 2}]


def test_traces_are_held_as_arrays_and_equal_times_once():
    series = list(np.linspace(0, 1, 5000))
    output = io.BytesIO(json.dumps({"traces": {n: {"time": series, "values": series} for n in range(20)}}).encode())
    tracemalloc.start()
    try:
        [found] = printed.printed_objects(output)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert list(found["traces"]["19"]["time"]) == series
    assert peak < 2 * 8 * 20 * len(series)
