import pytest

from tests.kit import RANDOM, SIMPLE, edited


def with_x(declaration):
    return edited(SIMPLE, "{ low = 0, high = 10 }", declaration)


@pytest.mark.parametrize(
    ("text", "saying"),
    [
        (with_x("{ low = 0, hihg = 10 }"), ["[parameters.x]", "'hihg'", "'high'"]),
        ("sede = 1\n" + SIMPLE, ["'sede'", "top level", "'seed'"]),
        (SIMPLE + '[adapter]\nkind = "tokamak"\nofset = 0', ["[adapter]", "'ofset'", "'offset'"]),
        (SIMPLE + '[adapter]\nkind = "tokamac"', ["[adapter]", "'tokamak'"]),
        (SIMPLE + "[method]\nwithout = []\nconservatism = 3", ["[method]", "'conservatism'", "table 'policy'"]),
        ('[adapter]\nkind = "evolution"\nteachers = []', ["[adapter] teachers", "at least 1 item, not []."]),
        (SIMPLE + '[method]\nkind = "gq"', ["[method] kind", "'gp'"]),
        (SIMPLE + '[method]\nkind = "multiscale"', ["[method.dynamics]"]),
        (with_x("{ low = 3, high = 3 }"), ["[parameters.x]", "low (3) must be below high (3)"]),
        (with_x("{ low = 0, high = nan }"), ["[parameters.x] high", "finite"]),
        (with_x('{ low = "0", high = 1 }'), ["[parameters.x] low", "number"]),
        (with_x("{ low = 0, high = 1, log = true }"), ["above 0"]),
        (with_x("{ low = 0, high = 1, step = 2 }"), ["wider"]),
        (with_x("{ low = 0, high = 1, step = 0.5, max_change = 0.1 }"), ["never move"]),
        (with_x('{ choices = ["a", "a"] }'), ["twice"]),
        (with_x('{ choices = ["a", "b"], low = 0 }'), ["combined"]),
        (with_x("3"), ["[parameters] x", "table"]),
        (edited(SIMPLE, "x =", "shot ="), ["reserved"]),
        (edited(SIMPLE, "y =", "x ="), ["declared twice"]),
        (edited(SIMPLE, 'goal = "maximize"', "at_most = 1"), ["no outcome has a goal"]),
        ('limits = ["x ^ 2 <= 3"]\n' + SIMPLE, ["limits", "Write **"]),
        ('limits = ["xx <= 3"]\n' + SIMPLE, ["limits", "'xx'", "'x'"]),
        ("limits = [\"__import__('os').getpid() <= 3\"]\n" + SIMPLE, ["limits", "not a known name"]),
        (SIMPLE + "[recorded]\nmissing = { yy = 0 }", ["[recorded] missing", "'y'"]),
        ('database = "sqlite://"\n' + SIMPLE, ["needs a file"]),
        (SIMPLE + "oops", ["not valid TOML"]),
        (edited(SIMPLE, "x =", "x\u00a0="), ["line 3", "no-break spaces"]),
        (SIMPLE + "#" * 1_000_000, ["at most"]),
    ],
    ids=lambda value: value[-1] if isinstance(value, list) else "",
)
def test_a_mistake_is_named_with_its_place(lab, text, saying):
    lab.write("campaign.toml", text)
    run = lab.refuses("ask", saying=["campaign.toml", *saying])
    assert len(run.err.splitlines()) == 1


def test_a_missing_file_points_to_init(lab):
    lab.refuses("status", saying=["campaign.toml", "init"])


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_from_windows_editors(lab, encoding):
    lab.write("campaign.toml", edited(edited(SIMPLE, "x =", '"µ" =') + RANDOM, "\n", "\r\n").encode(encoding))
    assert list(lab.open().ask().parameters) == ["µ"]


@pytest.mark.parametrize(("word", "encoding"), [("мощность", "cp1251"), ("µ", "cp1252")])
def test_a_file_in_a_code_page_is_refused(lab, word, encoding):
    lab.write("campaign.toml", edited(SIMPLE + RANDOM, "x =", f'"{word}" =').encode(encoding))
    lab.refuses("ask", saying=["campaign.toml", "line 3", "save it as UTF-8"])


def test_paths_count_from_the_file_and_not_the_working_folder(lab):
    (lab.folder / "inner").mkdir()
    lab.open('database = "sqlite:///shots.db"\n' + SIMPLE + RANDOM, name="inner/a.toml").ask()
    lab.open(SIMPLE + RANDOM, name="inner/b.toml").ask()
    assert sorted(str(p.relative_to(lab.folder)) for p in lab.folder.rglob("*.db")) == ["inner/b.db", "inner/shots.db"]
