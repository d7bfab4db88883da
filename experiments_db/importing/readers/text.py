"""Decodes a text file into lines."""

import codecs
import re
from collections.abc import Generator
from pathlib import Path

from experiments_db.importing.readers import limits
from experiments_db.vocabulary.errors import InputError

_BLOCK = 1 << 20
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x19\x1c-\x1e]")
_UNDECODED = re.compile("[\udc80-\udcff]")
# Western text has an accent here and there. Other scripts, read as if they were Western, give runs of them.
_OTHER_SCRIPT = re.compile(rb"[\x80-\xff]{3}|[\x80-\xff]{2}.?[\x80-\xff]|[\x81\x8d\x8f\x90\x9d]")
_NAME_IT = 'Save it as UTF-8, or name its encoding in [recorded], as in encoding = "cp1251".'


def find_encoding(path: Path, stated: str | None, notes: list[str]) -> str:
    with path.open("rb") as file:
        head = file.read(4096)
    encoding = next((name for mark, name in _MARKS.items() if head.startswith(mark)), stated)
    if encoding is None:
        even, odd = head[::2].count(0), head[1::2].count(0)
        if max(even, odd) > len(head) / 4 > 8 * min(even, odd):
            encoding = "utf-16-be" if even > odd else "utf-16-le"
    try:
        opening = head.decode(encoding or "utf-8", "replace")
    except LookupError:
        raise InputError(f"[recorded] encoding names {stated!r}, which is no encoding of text.") from None
    if len(_CONTROL.findall(re.sub(r"(?<=\w)\0+", "", opening, count=20))) > 2 + len(opening) / 50:
        raise InputError("it is not text, nor Excel, Parquet, HDF5, NetCDF or MAT.")
    if encoding or _is_utf8(path):
        return encoding or "utf-8"
    with path.open("rb") as file:
        line = 1
        while block := file.read(_BLOCK):
            if found := _OTHER_SCRIPT.search(block):
                line += block.count(b"\n", 0, found.start())
                raise InputError(f"line {line}: the file is neither UTF-8 nor Western European text. {_NAME_IT}")
            line += block.count(b"\n")
    notes.append("It is not UTF-8, and was read as Windows-1252. [recorded] encoding names another encoding.")
    return "cp1252"


def _is_utf8(path: Path) -> bool:
    with path.open(encoding="utf-8") as file:
        try:
            while file.read(_BLOCK):
                pass
        except UnicodeDecodeError:
            return False
    return True


def text_lines(path: Path, encoding: str) -> Generator[str]:
    """Lines that end in a line feed, whatever the file ends them with."""
    number = 0
    with path.open(encoding=encoding, errors="surrogateescape") as file:
        try:
            while line := file.readline(limits.LINE_CHARACTERS + 1):
                number += 1
                if len(line) > limits.LINE_CHARACTERS:
                    raise InputError(f"line {number} is past the limit of {limits.LINE_CHARACTERS:,} characters.")
                if not line.isascii() and _UNDECODED.search(line):
                    raise InputError(f"line {number} is not valid {encoding}. {_NAME_IT}")
                yield line
        except UnicodeError:
            raise InputError(f"it is cut short, or not valid {encoding}, after line {number}. {_NAME_IT}") from None
