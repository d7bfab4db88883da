"""Reads a campaign file, and words its mistakes."""

import codecs
import re
import tomllib
from pathlib import Path
from typing import Any, Self

from pydantic import Field, ValidationError, model_validator
from pydantic_core import ErrorDetails

from adapters.live.manual import ManualSettings
from adapters.settings import AdapterSettings
from controlbo.methods.settings import MethodSettings
from experiments_db.errors import InputError
from experiments_db.problem import Problem

MAX_BYTES = 1_000_000
MAX_INPUTS = 200


class Config(Problem):
    name: str = Field(min_length=1)
    database: str = Field(repr=False, exclude=True)  # it may hold a password
    seed: int = Field(default=0, ge=0, lt=2**63)
    method: MethodSettings = MethodSettings()
    adapter: AdapterSettings = ManualSettings()

    @model_validator(mode="before")
    @classmethod
    def _levels_mean_bilbo(cls, table: Any) -> Any:
        parameters, method = table.get("parameters"), table.get("method", {})
        declared = parameters.values() if isinstance(parameters, dict) else ()
        if isinstance(method, dict) and any(isinstance(one, dict) and "level" in one for one in declared):
            return table | {"method": {"kind": "bilbo"} | method}
        return table

    @model_validator(mode="before")
    @classmethod
    def _episodes_have_a_goal(cls, table: Any) -> Any:
        adapter, method = table.get("adapter"), table.get("method", {})
        if not isinstance(adapter, dict) or adapter.get("kind") != "evolution" or not isinstance(method, dict):
            return table
        goal = "lowest" if "function" in adapter and "optimum" not in adapter else "log_error"
        return {"outcomes": {goal: {"goal": "minimize"}}} | table | {"method": {"kind": "qmamba"} | method}

    @property
    def episodic(self) -> bool:
        """Whether a shot is an episode of an evolutionary algorithm."""
        return self.method.kind == "qmamba"

    def _check_episodic(self) -> None:
        policy = self.method.policy
        if self.adapter.kind == "evolution" and not self.episodic:
            raise ValueError('the evolution adapter needs kind = "qmamba" under [method]')
        if self.adapter.kind not in ("evolution", "manual"):
            raise ValueError("the method 'qmamba' needs kind = \"evolution\" under [adapter], or no adapter")
        if self.adapter.kind == "evolution" and (policy.states or policy.actions):
            raise ValueError("[method.policy]: the evolution adapter has its own states and actions")
        if self.adapter.kind != "evolution" and not (policy.states and policy.actions):
            raise ValueError(
                "the method 'qmamba' needs kind = \"evolution\" under [adapter], "
                "or else the states and actions of your own episodes under [method.policy]"
            )
        self.method.check(self)

    @model_validator(mode="after")
    def _optimisable(self) -> Self:
        if self.episodic or self.adapter.kind == "evolution":
            self._check_episodic()
            return self
        if not self.parameters:
            raise ValueError("[parameters] is empty. Declare one, as in: power = { low = 0, high = 3 }")
        if not self.goals:
            raise ValueError('no outcome has a goal. Declare one under [outcomes], as in: gain = { goal = "maximize" }')
        if len(self.inputs) > MAX_INPUTS:
            raise ValueError(f"there are more parameters and contexts than the limit of {MAX_INPUTS}")
        self.method.check(self)
        return self

    @property
    def simulated(self) -> bool:
        """Whether the adapter is a built-in simulator. Its settings say so with the class-level flag `simulator`."""
        return getattr(type(self.adapter), "simulator", False)

    def portable(self) -> Self:
        """A copy for workers, without the way to the database or to a real machine. Either may hold a password."""
        return self.model_copy(update={"database": "", "adapter": self.adapter if self.simulated else ManualSettings()})


def load_config(path: Path) -> Config:
    text = ""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise InputError(f"{path}: a campaign file may have at most {MAX_BYTES:,} bytes. Is this a data file?")
        text = re.sub("\r\n?", "\n", _decode(data))
        table = tomllib.loads(text)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. `controlbo init` writes a campaign file.") from None
    except (ValueError, RecursionError) as error:
        pasted = re.search("[\u00a0\u201c\u201d]", text)
        hint = " It holds no-break spaces or curly quotes, as pasted text often does: type them anew." * bool(pasted)
        raise InputError(f"{path} is not valid TOML: {error}.{hint}") from None
    default_database = str(path.resolve().with_name(f"{path.stem}.db"))
    try:
        return Config.model_validate({"name": path.stem, "database": default_database} | table)
    except ValidationError as error:
        raise InputError(f"{path}: {_wording(error.errors()[0])}") from None


def _decode(data: bytes) -> str:
    """Editors on Windows add a byte order mark, and some save UTF-16 or their own code page."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        return data.decode("cp1252")


def _wording(error: ErrorDetails) -> str:
    place = [str(part) for part in error["loc"] if isinstance(part, str)]
    if place[:1] == ["adapter"]:
        del place[1:2]  # the tag of the union
    kind, context, given = error["type"], error.get("ctx", {}), error["input"]
    if kind == "value_error":
        cause = str(context["error"])
        if cause.startswith("unknown key") and not place:
            cause = cause.replace(". ", " at the top level. ", 1)
        table = f"[{'.'.join(place)}]: " if place else ""
        return table + cause + ("" if cause.endswith((".", "?", "}")) else ".")
    *tables, key = place or [""]
    where = f"[{'.'.join(tables)}] {key}" if tables else key
    if kind == "missing":
        return f"{where} is missing."
    expected = (
        "should be a table" if kind.startswith(("model_", "dict_", "union_")) else error["msg"].removeprefix("Input ")
    )
    return f"{where}: {expected}" + ("." if key == "database" else f", not {given!r:.60}.")
