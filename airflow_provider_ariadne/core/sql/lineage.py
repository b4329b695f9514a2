"""Traces an index's columns outwards through subqueries and CTEs, so that outer filters can be pushed down."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from sqlglot import exp

from airflow_provider_ariadne.core.schema.model import Path, lowered
from airflow_provider_ariadne.core.sql.blocks import Block, Relation
from airflow_provider_ariadne.core.sql.scopes import Origin, Scopes, starred


@dataclass(frozen=True)
class Derivation:
    """A relation derived from an index. `inward` maps its column paths to the index's, or to () if none matches."""

    relation: Relation
    inward: Callable[[Path], Path]
    is_innermost: bool = False

    def path_of(self, origin: Origin | None) -> Path:
        return self.inward(origin.path) if origin and origin.relation is self.relation else ()


def derivations(scopes: Scopes, relation: Relation, unnamed: frozenset[str]) -> Iterator[Derivation]:
    """Yield the index's relation, then each one derived from it. `unnamed` are exploded columns to leave out."""
    derivation = Derivation(relation, lambda path: () if path[0].lower() in unnamed else path, True)
    while derivation.relation.is_plain:
        yield derivation
        block = scopes.block_of[derivation.relation]
        carrier = _carrier(scopes, block) if _passes_rows_on(block) else None
        if carrier is None:
            return
        derivation = Derivation(carrier, partial(_inward, scopes, block, derivation))


def _passes_rows_on(block: Block) -> bool:
    """Return whether a filter on the SELECT's plain output columns can be applied to its input instead.

    That holds with aggregates too, since Spark then allows only grouping columns as plain outputs.
    """
    parts = block.select.args
    distinct = parts.get("distinct")
    takes_some = parts.get("limit") or parts.get("offset") or (distinct and distinct.args.get("on"))
    runs_script = any(item.find(exp.QueryTransform) for item in block.select.expressions)
    return block.is_understood and not takes_some and not runs_script


def _carrier(scopes: Scopes, block: Block) -> Relation | None:
    """Return the FROM item that reads the SELECT's result, or None unless there is exactly one."""
    parent = block.select.parent
    if isinstance(parent, exp.CTE):
        uses = scopes.ctes.uses(parent)
        is_simple = len(uses) == 1 and scopes.ctes.is_plain(parent) and not parent.alias_column_names
        return scopes.relation_at.get(id(uses[0])) if is_simple else None
    return scopes.relation_at.get(id(parent)) if isinstance(parent, exp.Subquery) else None


def _inward(scopes: Scopes, block: Block, inner: Derivation, path: Path) -> Path:
    # Fields are added after resolving, since a struct may have the name of a table in the block.
    column = _selected(scopes, block, path[0])
    if column is None or not _partitions_every_window(scopes, block, column):
        return ()
    return inner.path_of(Origin(column.relation, column.path + path[1:]))


def _selected(scopes: Scopes, block: Block, name: str) -> Origin | None:
    """Return the input column that the SELECT outputs under this name, if any."""
    items = block.select.expressions
    if named := [item for item in items if not item.is_star and item.output_name.lower() == name.lower()]:
        # Spark would refuse the name as ambiguous if a star gave it too.
        return _origin(scopes, block, named[0].unalias()) if len(named) == 1 else None
    given = (scopes.resolve_among(block, starred(block, item) or [], (name,)) for item in items if item.is_star)
    return next(filter(None, given), None)


def _partitions_every_window(scopes: Scopes, block: Block, column: Origin) -> bool:
    """Return whether every window is partitioned by the column, so that a filter on it drops whole partitions."""
    aliases = {item.alias.lower() for item in block.select.expressions}

    def is_the_column(node: exp.Expr) -> bool:
        origin = None if node.name.lower() in aliases else _origin(scopes, block, node)
        return bool(origin and origin.relation is column.relation and lowered(origin.path) == lowered(column.path))

    windows = (window for window in block.select.find_all(exp.Window) if window.parent_select is block.select)
    return all(any(map(is_the_column, window.args.get("partition_by") or [])) for window in windows)


def _origin(scopes: Scopes, block: Block, node: exp.Expr) -> Origin | None:
    names = scopes.parsed.name_of(node)
    return scopes.resolve_among(block, block.visible, names) if names else None
