"""The generated reference is whole and current, and every link holds. `make docs` checks the site itself."""

import re
from types import SimpleNamespace

import markdown
import pytest

import controlbo
import experiments_db
from controlbo import Campaign, results
from docs import generate
from docs.generate import commands, keys
from docs.theme import equations
from tests.docs.pages import DOCS, README, blocks
from tests.kit import ROOT

PAGES = [
    README,
    ROOT / "CHANGELOG.md",
    ROOT / "CONTRIBUTING.md",
    *sorted(page for page in DOCS.rglob("*.md") if DOCS / "generate" not in page.parents),
]


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def titles(text):
    return re.findall(r"^#+ (.*)", text, re.MULTILINE)


def anchors(page):
    return [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles(prose(page))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!https://)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            assert anchors(target).count(anchor) == 1, f"{path}#{anchor}"


def test_each_page_with_python_is_named_by_a_test():
    tests = "".join(path.read_text() for path in (ROOT / "tests").rglob("test_*.py"))
    with_python = [page for page in PAGES[1:] if re.search(r"^```py(thon)?$", page.read_text(), re.MULTILINE)]
    assert [page.name for page in with_python if f'{page.name}"' not in tests] == []


@pytest.mark.parametrize("name", generate.PAGES)
def test_a_generated_page_is_current(name):
    assert (generate.REFERENCE / name).read_text() == generate.page(name), "run `make reference`"


def test_every_key_is_described():
    page = " ".join(generate.page("campaign-file.md").split())
    models = list(keys.SECTIONS.values())
    for model in models:
        inner = {one for field in model.model_fields.values() for one in keys.models_in(field.annotation)}
        models += inner - set(models)
    assert set(keys.ADAPTERS.values()) < set(models)
    lacking = [
        f"{model.__name__}.{key}"
        for model in models
        for key, meaning in keys.meanings(model).items()
        if not (meaning and " ".join(meaning.split()) in page)
    ]
    assert lacking == [], "put a docstring under each field"
    assert [kind for kind, model in keys.ADAPTERS.items() if not keys.about(model)] == []


def test_every_command_and_flag_is_described():
    listed = titles(generate.page("commands.md"))
    for name, command in commands.by_name().items():
        assert f"`controlbo {name}`" in listed
        assert command.help and all(parameter.help for parameter in command.params), name
        assert any("--json" in parameter.opts for parameter in command.params), name


def test_every_public_name_is_described():
    page = generate.page("python.md")
    listed = {title.strip("`") for title in titles(page)}
    names = {*controlbo.__all__, *experiments_db.__all__} - {"Parameter", "Context", "Outcome"}  # tables of the file
    names |= {f"Campaign.{name}" for name in dir(Campaign) if not name.startswith("_")}
    classes = {
        name for name, one in vars(results).items() if isinstance(one, type) and one.__module__ == results.__name__
    }
    names |= classes - {"Achievements", "Scores"}  # bases, whose fields stand with their heirs'
    assert names - listed == set()
    assert re.findall(r"^#+ `(\S+)`\n\n(?:```[^`]*```\n\n)?[#|]", page, re.MULTILINE) == [], "these lack a docstring"


def test_the_campaign_files_of_the_reference(lab):
    whole, stock = blocks(generate.REFERENCE / "campaign-file.md", "toml")
    assert len(lab.open(whole).ask({"beta_n": 3}).parameters) == 4
    lab.write("stock.csv", "ech_center,ech_power,puff,gas\n0.5,1.12,3,D\n")
    chosen = lab.open(whole + stock, name="stock.toml").ask({"beta_n": 3})
    assert chosen.parameters == {"ech_center": 0.5, "ech_power": 1.12, "puff": 3, "gas": "D"}


def test_every_stored_sample_is_in_the_table_of_formats():
    page = (DOCS / "explanations/architecture.md").read_text()
    samples = [path.name for path in (ROOT / "tests/released").iterdir() if path.suffix not in (".json", ".toml")]
    assert [name for name in samples if f"`{name}`" not in page] == []


def test_equations_become_mathml(caplog):
    def rendered(text):
        options = {"pymdownx.arithmatex": {"generic": True}}
        marked = markdown.markdown(text, extensions=list(options), extension_configs=options)
        return equations.on_page_content(marked, SimpleNamespace(file=SimpleNamespace(src_uri="page.md")))

    html = rendered("Where $a < b$,\n\n$$\n\\frac{a}{b} \\le 1\n$$\n")
    assert re.findall(r'<math [^>]*display="(\w+)"', html) == ["inline", "block"]
    assert "<mfrac>" in html and not caplog.records
    rendered(r"$\nosuch x$")
    assert "nosuch" in caplog.text
