"""Turns bytes into text. What cannot be decoded is refused, and never replaced."""

import codecs
import json
import re
from collections.abc import Generator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import chardetng_py

from experiments_db.importing.readers import limits
from experiments_db.vocabulary.errors import InputError

_BLOCK = 1 << 13
_BLOCKS_SAMPLED = 64
_WORDS_SAMPLED = 20
_ASCII = bytes(range(128))
_WORD = re.compile(rb"[A-Za-z\x80-\xff]+")
_WESTERN = b"fr"  # the detector's hint. Without it, a lone µ or é is taken for a letter of another alphabet
_OTHER_LATIN = ("windows-1250", "windows-1254", "windows-1257")
_UNIT_LETTERS = 3  # as in cm³
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x19\x1c-\x1e]")
_NAME_IT = 'Save it as UTF-8, or name its encoding in [recorded], as in encoding = "cp1251".'


def find_encoding(path: Path, stated: str | None, notes: list[str]) -> str:
    """Gives the encoding of a text file, and checks that all of it decodes."""
    with path.open("rb") as file:
        head = file.read(4096)
    marked = json.detect_encoding(head)  # reads a byte order mark, and gives "utf-8" without one
    encoding = marked if marked != "utf-8" else stated or _detected(path)
    _require_text(head, encoding)
    _require_decodable(path, encoding)
    if encoding == "cp1252" and not stated:
        notes.append("It is not UTF-8, and was read as Windows-1252. [recorded] encoding names another encoding.")
    return encoding


def _detected(path: Path) -> str:
    """Tells Windows-1252 from UTF-8. The detector's other guesses are too often wrong to store text by."""
    sample = _sample(path)
    if chardetng_py.detect(sample, allow_utf8=True, tld=_WESTERN) != "windows-1252":
        return "utf-8"
    # The hint also turns Czech or Turkish into Western letters, so words longer than a unit are judged without it.
    words = b" ".join(word for word in sample.split() if len(word) > _UNIT_LETTERS) + b" "
    rival = chardetng_py.detect(words)
    disputed = rival in _OTHER_LATIN and words.decode(rival, "ignore") != words.decode("cp1252", "ignore")
    return "utf-8" if disputed else "cp1252"


def _sample(path: Path) -> bytes:
    """Gives a file's first words that are not ASCII, one per set of odd letters. Many a µ would outweigh the hint."""
    with path.open("rb") as file:
        blocks = (block for block in iter(partial(file.read, _BLOCK), b"") if not block.isascii())
        words = _WORD.findall(b"".join(islice(blocks, _BLOCKS_SAMPLED)))
        whole = words[:-1] if file.read(1) else words
    distinct = {word.translate(None, _ASCII): word + b" " for word in whole if not word.isascii()}
    return b"".join(islice(distinct.values(), _WORDS_SAMPLED))


def _require_text(head: bytes, encoding: str) -> None:
    try:
        opening = head.decode(encoding, "ignore")
    except LookupError:
        raise _no_encoding(encoding) from None
    if len(_CONTROL.findall(re.sub(r"(?<=\w)\0+", "", opening, count=20))) > 2 + len(opening) / 50:
        raise InputError("it is not text, nor Excel, Parquet, HDF5, NetCDF or MAT.")


def _require_decodable(path: Path, encoding: str) -> None:
    line = 1
    with path.open("rb") as file:
        try:
            for text in codecs.iterdecode(iter(partial(file.read, _BLOCK), b""), encoding):
                line += text.count("\n")
        except UnicodeError as error:
            if isinstance(error, UnicodeDecodeError):
                line += error.object[: error.start].count(b"\n")
            raise InputError(f"line {line} is not text in {encoding.upper()}, or is cut short. {_NAME_IT}") from None


def _no_encoding(name: str | None) -> InputError:
    return InputError(f"[recorded] encoding names {name!r}, which is no encoding of text.")


def text_lines(path: Path, encoding: str) -> Generator[str]:
    """Gives lines that end in a line feed, whatever the file ends them with."""
    with path.open(encoding=encoding) as file:
        for number, line in enumerate(iter(partial(file.readline, limits.LINE_CHARACTERS + 1), ""), 1):
            if len(line) > limits.LINE_CHARACTERS:
                raise InputError(f"line {number} is past the limit of {limits.LINE_CHARACTERS:,} characters.")
            yield line


def decoded(value: Any, place: str, stated: str | None) -> Any:
    """Decodes the strings in a value of a binary format. `stated` is the encoding of those that are not UTF-8."""
    if isinstance(value, list):
        return [decoded(one, place, stated) for one in value]
    if isinstance(value, str):
        value = value.encode(errors="surrogateescape")  # how h5py hands over what it could not decode
    if not isinstance(value, bytes):
        return value
    for encoding in ("utf-8", stated or "utf-8"):
        try:
            return value.decode(encoding)
        except UnicodeError:
            continue
        except LookupError:
            raise _no_encoding(stated) from None
    raise InputError(f"{place} is {value!r:.60}, which is not text in {encoding.upper()}. {_NAME_IT}")
