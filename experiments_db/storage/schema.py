"""The tables. A change here needs a migration, and a new REVISION."""

from datetime import UTC, datetime
from typing import Any

import pydantic_core
import sqlalchemy as sa

REVISION = "0001"

metadata = sa.MetaData()


def to_json(value: object) -> str:
    """JSON is kept as text, so that every database returns each float exactly as it was given."""
    return pydantic_core.to_json(value, inf_nan_mode="constants").decode()


def from_json(text: str) -> Any:
    return pydantic_core.from_json(text, allow_inf_nan=True)


def _id() -> sa.Column[int]:
    return sa.Column("id", sa.Integer, primary_key=True)


def _text(name: str) -> sa.Column[str]:
    return sa.Column(name, sa.Text, nullable=False)


def _link(name: str, table: str, **options: Any) -> sa.Column[int]:
    return sa.Column(name, sa.Integer, sa.ForeignKey(f"{table}.id"), nullable=False, **options)


def now() -> datetime:
    """UTC without a zone, because SQLite would drop it."""
    return datetime.now(UTC).replace(tzinfo=None)


def _created() -> sa.Column[datetime]:
    return sa.Column("created_at", sa.DateTime, nullable=False, default=now)


datasets = sa.Table(
    "datasets",
    metadata,
    _id(),
    sa.Column("name", sa.Text, nullable=False, unique=True),
    _text("kind"),  # imported | campaign | dropped
    _created(),
)

sources = sa.Table(
    "sources",
    metadata,
    _id(),
    _link("dataset_id", "datasets", index=True),
    _text("name"),
    _text("sha256"),
    _text("origin"),  # measured | simulated
    _text("headers"),  # JSON list
    _created(),
)

shots = sa.Table(
    "shots",
    metadata,
    _id(),
    _link("dataset_id", "datasets"),
    sa.Column("number", sa.BigInteger, nullable=False),
    sa.UniqueConstraint("dataset_id", "number"),
)

scalars = sa.Table(
    "scalars",
    metadata,
    _link("source_id", "sources", primary_key=True),
    _link("shot_id", "shots", primary_key=True, index=True),
    _text("cells"),  # JSON list, one cell per header of the source
)

# Time bases, shared by every signal that was sampled at the same times.
clocks = sa.Table(
    "clocks",
    metadata,
    sa.Column("digest", sa.Text, primary_key=True),
    sa.Column("start", sa.Double, nullable=False),
    sa.Column("seconds", sa.LargeBinary, nullable=False),  # little-endian float64
)

traces = sa.Table(
    "traces",
    metadata,
    _link("shot_id", "shots", primary_key=True),
    sa.Column("signal", sa.Text, primary_key=True),
    sa.Column("source_id", sa.Integer, sa.ForeignKey("sources.id")),  # null for a trial's own
    sa.Column("clock", sa.Text, sa.ForeignKey("clocks.digest"), nullable=False),
    sa.Column("constant", sa.Text),  # JSON: the value of a signal that does not vary
    _text("encoding"),  # json, or a NumPy type such as <f4
    sa.Column("channels", sa.Integer, nullable=False),  # 0 for a plain signal
    sa.Column("samples", sa.LargeBinary, nullable=False),
)

trials = sa.Table(
    "trials",
    metadata,
    _link("shot_id", "shots", primary_key=True, autoincrement=False),
    _text("state"),
    _text("origin"),  # measured | simulated
    sa.Column("driven", sa.Boolean, nullable=False),
    _text("proposal"),  # JSON: parameters, context, wanted, prediction
    _text("result"),  # JSON: outcomes, measured, at_least, reason
    _text("memory"),  # JSON: hyperparameters that start the next fit
    _text("settings"),  # JSON: the campaign file that the trial was proposed under
    _created(),
    sa.Column("changed_at", sa.DateTime, nullable=False, default=now, onupdate=now),
)

amendments = sa.Table(
    "amendments",
    metadata,
    _id(),
    _link("shot_id", "shots", index=True),
    _text("new"),  # JSON by column of the history
    _text("old"),
    _text("reason"),
    _created(),
)

artifacts = sa.Table(
    "artifacts",
    metadata,
    _id(),
    _text("campaign"),
    _text("kind"),
    _text("sha256"),
    _text("details"),  # JSON
    sa.Column("weights", sa.LargeBinary, nullable=False),
    _created(),
)
