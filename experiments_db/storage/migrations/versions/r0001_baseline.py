"""The first schema."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def _required(name: str, kind: Any = sa.Text, *links: Any, **options: Any) -> sa.Column[Any]:
    return sa.Column(name, kind, *links, nullable=False, **options)


def _link(name: str, table: str, **options: Any) -> sa.Column[Any]:
    return _required(name, sa.Integer, sa.ForeignKey(f"{table}.id"), **options)


def _log(name: str, *columns: Any) -> None:
    """A table of numbered, dated rows."""
    key = sa.Column("id", sa.Integer, primary_key=True)
    op.create_table(name, key, *columns, _required("created_at", sa.DateTime))


def upgrade() -> None:
    _log("datasets", _required("name", unique=True), _required("kind"))
    _log(
        "sources", _link("dataset_id", "datasets", index=True), *map(_required, ("name", "sha256", "origin", "headers"))
    )
    op.create_table(
        "shots",
        sa.Column("id", sa.Integer, primary_key=True),
        _link("dataset_id", "datasets"),
        _required("number", sa.BigInteger),
        sa.UniqueConstraint("dataset_id", "number"),
    )
    op.create_table(
        "scalars",
        _link("source_id", "sources", primary_key=True),
        _link("shot_id", "shots", primary_key=True, index=True),
        _required("cells"),
    )
    op.create_table(
        "clocks",
        _required("digest", primary_key=True),
        _required("start", sa.Double),
        _required("seconds", sa.LargeBinary),
    )
    op.create_table(
        "traces",
        _link("shot_id", "shots", primary_key=True),
        _required("signal", primary_key=True),
        sa.Column("source_id", sa.Integer, sa.ForeignKey("sources.id")),
        _required("clock", sa.Text, sa.ForeignKey("clocks.digest")),
        sa.Column("constant", sa.Text),
        _required("encoding"),
        _required("channels", sa.Integer),
        _required("samples", sa.LargeBinary),
    )
    op.create_table(
        "trials",
        _link("shot_id", "shots", primary_key=True, autoincrement=False),
        *map(_required, ("state", "origin")),
        _required("driven", sa.Boolean),
        *map(_required, ("proposal", "result", "memory", "settings")),
        _required("created_at", sa.DateTime),
        _required("changed_at", sa.DateTime),
    )
    _log("amendments", _link("shot_id", "shots", index=True), *map(_required, ("new", "old", "reason")))
    _log("artifacts", *map(_required, ("campaign", "kind", "sha256", "details")), _required("weights", sa.LargeBinary))
