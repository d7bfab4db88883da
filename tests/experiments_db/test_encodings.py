"""Bytes become the text that was meant, or an error."""

import h5py
import numpy as np
import pandas as pd
import pytest
from scipy import io

from controlbo import InputError
from tests.kit import SIMPLE

LATIN = "5 µm".encode("cp1252")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_one_odd_character_reads_without_a_key(lab, encoding):
    words = ["µ", "°", "é", "25 °C", "m³", "Å", "5 €", "Größe", "g/cm³", "même", "naïve", "Søren", "très", "ação"]
    files = [lab.write(f"{i}.csv", f"shot,x,y,note\n{i},1,2,{word}".encode(encoding)) for i, word in enumerate(words)]
    campaign = lab.open(SIMPLE)
    campaign.import_files(files)
    assert campaign.history()["note"].tolist() == words


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_the_first_odd_byte_may_come_late(lab, encoding):
    content = "x,y,note\n" + f"1,2,{'a' * 10_000}\n" * 200 + "1,2,é\n"
    assert lab.open(SIMPLE, content.encode(encoding)).history()["note"].iloc[-1] == "é"


def test_a_unit_in_every_row_is_still_western(lab):
    content = "x,y,note\n" + "".join(f"1,{i},{i} µg in 1 µL\n" for i in range(2000))
    assert lab.open(SIMPLE, content.encode("cp1252")).history()["note"][0] == "0 µg in 1 µL"


OTHER_WORDS = {"koi8-r": "Мария", "shift_jis": "温度", "cp1253": "Θερμός", "cp1250": "Dvořák", "cp1257": "mērījums"}


@pytest.mark.parametrize(("encoding", "word"), OTHER_WORDS.items())
def test_another_alphabet_needs_its_encoding_also_in_json(lab, word, encoding):
    lab.write("campaign.toml", SIMPLE)
    file = lab.write("shots.json", f'[\n{{"x": 1, "y": 2, "note": "{word}"}}]'.encode(encoding))
    lab.refuses("import", file, saying=["line 2", "encoding"])
    campaign = lab.open(f'{SIMPLE}[recorded]\nencoding = "{encoding}"')
    campaign.import_files([file, lab.write("marked.csv", f"x,y,note\n3,4,{word}\n".encode("utf-8-sig"))])
    assert campaign.history()["note"].tolist() == [word, word]


def hdf5():
    with h5py.File("a.h5", "w") as file:
        file.update({"7/x": 1, "7/y": 2, "7/note": np.bytes_(LATIN)})
    return "a.h5"


def frame():
    return pd.DataFrame({"x": [1], "y": 2, "note": LATIN})


def parquet():
    frame().to_parquet("a.parquet")
    return "a.parquet"


@pytest.mark.parametrize("source", [hdf5, parquet, frame])
def test_a_string_of_a_binary_format_is_never_escaped(lab, source):
    with pytest.raises(InputError, match=r"note is .* not text in UTF-8.*encoding"):
        lab.open(SIMPLE).import_files(source())
    campaign = lab.open(f'{SIMPLE}[recorded]\nencoding = "cp1252"')
    campaign.import_files(source())
    assert campaign.history()["note"].tolist() == ["5 µm"]


def test_broken_text_in_a_mat_file_is_refused(lab):
    io.savemat("a.mat", {"x": 1.0, "y": 2.0, "note": "5 um wide"})
    lab.write("a.mat", (lab.folder / "a.mat").read_bytes().replace(b"5 um", LATIN))
    lab.write("campaign.toml", SIMPLE)
    lab.refuses("import", "a.mat", saying=["note", "decoded"])
