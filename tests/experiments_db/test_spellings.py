"""Tables as people save them give what a clean file gives, or a message that says what to do."""

import pytest

from tests.kit import SIMPLE, edited

CLEAN = "shot,x,y,note\n1,1.5,1234.5,café\n2,-2,,b\n"
ROWS = [(1, 1.5, 1234.5, "café"), (2, -2, None, "b")]


def stored(lab, content, *names, settings=""):
    lab.write("campaign.toml", f"{SIMPLE}[recorded]\n{settings}")
    lab.cli("import", lab.write("shots.csv", content), "--json").json()
    return [tuple(row[name] for name in names) for row in lab.cli("history", "--json").json()]


SAME = {
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 without a bom": CLEAN.encode("utf-16-be"),
    "windows": edited(CLEAN, "\n", "\r\n").encode("cp1252"),
    "old mac": edited(CLEAN, "\n", "\r"),
    "bars": edited(CLEAN, ",", " | "),
    "trailing separator": edited(CLEAN, "\n", ",\n"),
    "margin": "".join(f",{line}\n" for line in CLEAN.splitlines()),
    "excel's hint": "sep=:\n" + edited(CLEAN, ",", ":"),
    "spaces": "# shot  x  y  note\n1  1.5  1234.5  café\n2   -2   nan   b\n",
    "decimal commas": "shot;x;y;note\n1;1,5;1.234,5;café\n2;-2;;b\n",
    "thousands": 'shot,x,y,note\n1,1.5,"1,234.5",café\n2,\u22122,N/A,b\n',
    "thin spaces": "shot\tx\ty\tnote\n1\t1,5\t1\u202f234,5\tcafé\n2\t-2\t#DIV/0!\tb\n",
    "titles": "Run 7\nExported,2024\n\n" + CLEAN + ",,,\n",
    "comments": '# x, y in 5" steps\n' + edited(CLEAN, "\n2,", "\n# after lunch, 2\n\n2,"),
    "header case": edited(CLEAN, "shot,x,y", "SHOT, X ,Y"),
    "header again": edited(CLEAN, "\n2,", "\nShot,X,Y,Note\n2,"),
    "units": edited(CLEAN, "note\n", "note\n-,MW,[s],\n"),
    "row twice": CLEAN + "1.0,1.50,1234.5,café\n",
}


@pytest.mark.parametrize("variant", SAME)
def test_the_same_table_saved_another_way(lab, variant):
    assert stored(lab, SAME[variant], "shot", "x", "y", "note") == ROWS


@pytest.mark.parametrize(
    ("content", "saying", "settings", "name", "value"),
    [
        ('x,y\n1,"1,234"\n', "line 2", 'decimal = "."', "y", 1234),
        ("x;y\n1;1,234\n", "line 2", 'decimal = ","', "y", 1.234),
        ("x;y\n1;1.234\n", "line 2", 'decimal = ","', "y", 1234),
        ("x,y,day\n1,2,01/02/2024\n", "line 2", 'date_order = "dmy"', "day", "2024-02-01"),
        ("x,y,who\n1,2,Мария\n".encode("cp1251"), "line 2", 'encoding = "cp1251"', "who", "Мария"),
        ("x,y\n1,tripped\n", "line 2", 'empty = ["Tripped"]', "y", None),
        ("shot,x,y,t\n1,4,2,0\n1,4,2,1\n", "line 3", 'time = "t"', "x", 4),
        ("shot,time,x,y\n,ms,A,A\n1,0,4,2\n1,200,9,2\n", "line 2", 'time_unit = "ms"', "x", 4),
    ],
)
def test_an_unclear_file_names_the_setting_that_settles_it(lab, content, saying, settings, name, value):
    lab.write("campaign.toml", SIMPLE)
    words = ["shots.csv", saying, "[recorded]", settings.split()[0]]
    lab.refuses("import", lab.write("shots.csv", content), saying=words)
    assert stored(lab, content, name, settings=settings) == [(value,)]


@pytest.mark.parametrize(
    ("content", "saying"),
    [
        ("", "empty"),
        ("x,y\n", "no shots"),
        ("1,2\n3,4\n", "header"),
        (bytes(range(256)) * 4, "not text"),
        (b"\x80\x04\x95", "pickle"),
        ("x,y\n1,2\n3", "line 3"),
        ("x,y\n1,2\n3,4,5\n", "line 3"),
        ('x,y,note\n1,2,"open\n3,4,b\n', "line 2"),
        ("x,y\n1,2\ny,x\n3,4\n", "line 3"),
        ("x,y\n1,2\n1_5,2\n", "line 3"),
        ("x,y\n1,2\n10³,2\n", "line 3"),
        ("x,y\n1,2.5\n1,n\n", "line 3"),
        ("x;y\n1;2.5\n1;3,5\n", "decimal"),
        ("x,y,y.at_least\n1,2,true\n1,2,maybe\n", "line 3"),
        ("shot,x,y\n1.5,1,2\n", "line 2"),
        ("shot,x,y\n1,1,2\n,1,2\n", "line 3"),
        ("shot,x,y\n1,1,-1\n1,1,-2\n", "line 2 and line 3"),
        ("shot,time,x\n1,0,1\n2,0,1\n3,0,1\n3,1,1\n", "line 4 and line 5"),
        ("shot,time,x\n1,0,1\n1,1,1\n1,0,2\n1,1,2\n", "line 2 and line 4"),
        ("shot,time,x\n1,0,1\n1,1,1\n1,,2\n", "line 4"),
        ('{"x": 1}\n{"x": 2', "line 2"),
        ('{"x": 1}\n{"x": [2]}', "line 2"),
        ('{"x": 1, "note": "\\ud800"}', "line 1"),
        ("x,y,note\n1,2," + "a" * 100_001, "100,000"),
        ("x,y,note\n1,2," + "a" * 200_000, "100,000"),
        ("x," + ",".join(f"c{i}" for i in range(10_000)) + "\n" + "1," * 10_000 + "1", "10,000 columns"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_bad_file_is_refused_and_leaves_no_database(lab, content, saying):
    lab.write("campaign.toml", SIMPLE)
    lab.refuses("import", lab.write("shots.csv", content), saying=["shots.csv", saying])


def test_a_directory_is_refused(lab):
    lab.write("campaign.toml", SIMPLE)
    lab.refuses("import", lab.folder, saying="directory")


def test_numbers_are_exact_and_labels_stay_labels(lab):
    content = 'x,y,count,tag,list\n0.1,1.234e-12,9007199254740993,007,"1,2"\n0.30000000000000004,4.5D+19,,1_5,"3,4"\n'
    assert stored(lab, content, "x", "y", "count", "tag", "list") == [
        (0.1, 1.234e-12, 9007199254740993, "007", "1,2"),
        (0.30000000000000004, 4.5e19, None, "1_5", "3,4"),
    ]


def test_a_row_of_spreadsheet_errors_is_no_comment(lab):
    assert stored(lab, "x,y,note\n#N/A,#N/A,trip\n1,2,\n", "x", "note") == [(None, "trip"), (1, None)]


def test_dates_and_truths(lab):
    content = "x,y,day,at,ok\n1,yes,01/02/2024,3 Feb 2024 1:05 PM,TRUE\n1,no,25/02/2024,2024/2/4,false\n"
    assert stored(lab, content, "y", "day", "at", "ok") == [
        (1, "2024-02-01", "2024-02-03T13:05:00", True),
        (0, "2024-02-25", "2024-02-04", False),
    ]


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("2024.1.2", "2024-01-02"),
        ("1.2.2024", "2024-02-01"),
        ("Sept 3 2024 12:30 AM", "2024-09-03T00:30:00"),
        ("1/31/2024 13:05:01.5 PM", "2024-01-31T13:05:01.500000"),
        ("2024-01-02T03:04Z", "2024-01-02T03:04:00+00:00"),
        *((label, label) for label in ("May", "A1", "1-2", "10:15", "Mon 5 2024", "2024/13/1", "1.13.2024", "1.2.3")),
    ],
)
def test_only_a_whole_date_is_read_as_one(lab, cell, expected):
    assert lab.open(SIMPLE, f"x,y,day\n1,2,{cell}\n").history()["day"].tolist() == [expected]


def test_a_declared_choice_is_never_a_gap(lab):
    text = edited(SIMPLE, "x =", 'salt = { choices = ["None", "NA", "K"] }\nx =')
    history = lab.open(text, "salt,x,y\nNone,1,None\nNA,1,NA\nn/a,1,1\n").history()
    assert (history["salt"].fillna("gap").tolist(), history["y"].count()) == (["None", "NA", "gap"], 1)


def test_repeated_and_empty_headers_keep_their_columns(lab):
    assert stored(lab, ",x,y,p,p,p.1\n0,1,2,3,4,5\n", "column 1", "p", "p.2", "p.1") == [(0, 3, 4, 5)]


def test_a_stated_header_line_and_filler(lab):
    content = "x,y,old\n8,8,8\nx,y\n1,-999\n"
    assert stored(lab, content, "x", "y", settings="header_line = 3\nempty = [-999]") == [(1, None)]
