"""Parses users' expressions into syntax trees. Nothing is ever evaluated as Python."""

import ast
import re
from collections.abc import Collection

from experiments_db.vocabulary.errors import nearest

MAX_LENGTH = 10_000
MAX_NESTING = 200

_TOKEN = re.compile(
    r"""(?P<text>'[^']*'|"[^"]*")
      | `(?P<quoted>[^`]+)`
      | (?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)
      | (?P<word>[^\W\d][\w.]*)
      | (?P<sign>\*\*|<=|>=|==|!=|<>|[-+*/<>=(),\[\]])
      | (?P<other>\S)""",
    re.VERBOSE,
)
_WORDS = {"and": "and", "or": "or", "not": "not", "in": "in", "is": "is"}
_WORDS |= {"null": "None", "none": "None", "true": "True", "false": "False"}
_MEANT = {"^": "**", "≤": "<=", "≥": ">=", "≠": "!=", "&": "and", "|": "or", "!": "not"}


def parse(text: str, names: Collection[str], functions: Collection[str] = ()) -> ast.expr:
    """The tree of `text`, whose Name nodes are in `names`, or called `functions`. Raises ValueError with the cause."""
    if len(text) > MAX_LENGTH:
        raise ValueError(f"it is longer than the limit of {MAX_LENGTH:,} characters")
    # Names become placeholders first, so that `yield` and `Qtot(uL/min)` can be names.
    found: list[str] = []
    parts = []
    for token in _TOKEN.finditer(text):
        kind, word = token.lastgroup, token.group(token.lastgroup or 0)
        if kind == "other":
            advice = f"Write {_MEANT[word]}" if word in _MEANT else "Put odd names in backticks"
            raise ValueError(f"{word!r} at position {token.start() + 1} has no meaning here. {advice}")
        if kind == "word" and word not in names and word.lower() in _WORDS:
            parts.append(_WORDS[word.lower()])
        elif kind in ("word", "quoted"):
            called = word in functions and text[token.end() :].lstrip().startswith("(")
            if word not in names and not called:
                raise ValueError(f"{word!r} is not a known name. {nearest(word, names)}")
            parts.append(f"_{len(found)}")
            found.append(word)
        elif kind == "text":
            parts.append(repr(word[1:-1]))
        else:
            parts.append({"=": "==", "<>": "!="}.get(word, word))
    too_deep = f"it is nested deeper than the limit of {MAX_NESTING}"
    try:
        tree = ast.parse(" ".join(parts), mode="eval").body
    except (RecursionError, MemoryError):
        raise ValueError(too_deep) from None
    except SyntaxError as error:
        raise ValueError(too_deep if "nested" in error.msg else "it is not a whole expression") from None
    level: list[ast.AST] = [tree]
    for _ in range(MAX_NESTING + 2):
        for node in level:
            if isinstance(node, ast.Name):
                node.id = found[int(node.id[1:])]
        level = [child for node in level for child in ast.iter_child_nodes(node)]
    if level:
        raise ValueError(too_deep)
    return tree


def names_in(tree: ast.AST) -> list[str]:
    """Lists the names that a tree needs values of, each once."""
    called = {node.func for node in ast.walk(tree) if isinstance(node, ast.Call)}
    return list(dict.fromkeys(node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and node not in called))
