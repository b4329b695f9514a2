"""Finds an index's equi-join conditions: in ON, WHERE and USING clauses, and in IN and EXISTS subqueries."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from sqlglot import exp

from airflow_provider_ariadne.core.predicates.operands import Operands
from airflow_provider_ariadne.core.predicates.syntax.determinism import is_deterministic
from airflow_provider_ariadne.core.predicates.syntax.parsed import columns_in, is_operand, names_of
from airflow_provider_ariadne.core.schema.model import quoted
from airflow_provider_ariadne.core.sql.blocks import Block, FilterScope, Relation, has_only
from airflow_provider_ariadne.core.sql.lineage import Derivation
from airflow_provider_ariadne.core.sql.scopes import Scopes

_KEPT = "the join keeps the index's unmatched rows, so every file is needed"


@dataclass(frozen=True)
class JoinKey:
    """An equi-join condition: the index's `column` equals `key` in some row of `side`, a FROM item or a subquery.

    `key` is an expression, a column's quoted name, or the position of a subquery's column.
    """

    column: str
    side: exp.Expr
    key: exp.Expr | str | int
    is_membership: bool = False
    # The reason that the condition can't prune, or "" if it can.
    reason: str = ""


@dataclass(frozen=True)
class JoinKeyFinder:
    scopes: Scopes
    derivation: Derivation
    operands: Operands

    def find(self) -> Iterator[JoinKey]:
        block = self.scopes.block_of[self.derivation.relation]
        for node, scope in block.conjuncts:
            reason = "" if self.derivation.relation in scope.restricted else _KEPT
            if isinstance(node, exp.EQ):
                found = self._equality(node, block, scope)
            elif _is_in_subquery(node):
                found = self._membership(node)
            else:
                found = self._existence(node)
            yield from (replace(join_key, reason=reason) for join_key in found)
        yield from self._shared(block)
        yield from self._inside_in_subquery(block)

    def _column_of(self, node: exp.Expr) -> str:
        """Return the name of the index's column that the node refers to, or "" if it is anything else."""
        names = self.scopes.parsed.name_of(node)
        key = self.operands.at(self.operands.resolve(node, names)) if names else None
        return key.name if key else ""

    def _equality(self, node: exp.Expr, block: Block, scope: FilterScope) -> Iterator[JoinKey]:
        for ours, theirs in ((node.this, node.expression), (node.expression, node.this)):
            column = self._column_of(ours)
            if column and isinstance(theirs, exp.Subquery):
                yield JoinKey(column, theirs, 0)
            side = sole_relation(self.scopes, theirs) if column and is_operand(theirs) else None
            if side is None or side is self.derivation.relation:
                continue
            is_name = bool(self.scopes.parsed.name_of(theirs))
            if side in block.relations:
                # On an outer join's row of NULLs, an expression can have a value that it has on no real row.
                is_sound = is_name or side not in scope.absent
            else:
                is_sound = is_name and _is_subquery_of(block.select, self.scopes.block_of[side].select)
            if is_sound:
                yield JoinKey(column, side.node, theirs)

    def _membership(self, node: exp.Expr) -> Iterator[JoinKey]:
        parts = node.this.expressions if isinstance(node.this, exp.Tuple) else [node.this]
        for place, part in enumerate(parts):
            if column := self._column_of(part):
                yield JoinKey(column, node.args["query"], place, is_membership=True)

    def _inside_in_subquery(self, block: Block) -> Iterator[JoinKey]:
        """Yield the join key of `key IN (SELECT id FROM index)`, if it is a conjunct, where NULL counts as false."""
        scopes, select = self.scopes, block.select
        test = select.find_ancestor(exp.In)
        if not test or not _is_in_subquery(test) or test.args["query"].this is not select:
            return
        is_plain = has_only(select, "expressions", "from_", "joins", "where", "distinct")
        is_plain &= has_only(test.args["query"], "this") and len(select.expressions) == 1
        column = self._column_of(select.expressions[0].unalias()) if is_plain else ""
        if column and scopes.parsed.name_of(test.this) and (side := sole_relation(scopes, test.this)):
            outer = scopes.block_of[side]
            if _is_subquery_of(select, outer.select) and any(node is test for node, _ in outer.conjuncts):
                yield JoinKey(column, side.node, test.this, is_membership=True)

    def _existence(self, node: exp.Expr) -> Iterator[JoinKey]:
        """Yield the join keys of a correlated EXISTS. It must have no aggregate, which returns a row for any input."""
        block = self.scopes.blocks.get(id(node.this)) if isinstance(node, exp.Exists) else None
        if block is None or not has_only(block.select, "expressions", "from_", "joins", "where"):
            return
        outputs = (item.unalias() for item in block.select.expressions)
        if all(isinstance(output, exp.Star | exp.Column | exp.Literal | exp.Null) for output in outputs):
            for inner, scope in block.conjuncts:
                if isinstance(inner, exp.EQ) and isinstance(inner.find_ancestor(exp.Where, exp.Join), exp.Where):
                    yield from self._equality(inner, block, scope)

    def _shared(self, block: Block) -> Iterator[JoinKey]:
        scopes, relation = self.scopes, self.derivation.relation
        for join in block.shared:
            ours, theirs = (join.left, join.right) if relation in join.left else (join.right, join.left)
            if relation not in ours:
                continue
            for name in join.names or sorted((scopes.columns(relation) or frozenset()) - scopes.exploded(relation)):
                key = self.operands.at(self.derivation.path_of(scopes.resolve_among(block, ours, (name,))))
                other = scopes.resolve_among(block, theirs, (name,)) if key else None
                if key and other and (join.names or name not in scopes.exploded(other.relation)):
                    reason = "" if relation in join.scope.restricted else _KEPT
                    yield JoinKey(key.name, other.relation.node, quoted([name]), reason=reason)


def own_filters(scopes: Scopes, relation: Relation) -> list[exp.Expr]:
    """Return the deterministic conditions on this relation alone, which are safe to apply before its joins too."""
    return [
        node
        for node, scope in scopes.block_of[relation].conjuncts
        if relation in scope.restricted - scope.absent and sole_relation(scopes, node) is relation
    ]


def sole_relation(scopes: Scopes, node: exp.Expr) -> Relation | None:
    """Return the only relation that a deterministic expression depends on, or None."""
    if not is_deterministic(node, scopes.parsed):
        return None
    origins = (scopes.resolve(column, names_of(column)) for column in columns_in(node))
    relations = {origin and origin.relation for origin in origins}
    return relations.pop() if len(relations) == 1 else None


def _is_in_subquery(node: exp.Expr) -> bool:
    return isinstance(node, exp.In) and has_only(node, "this", "query") and bool(node.args.get("query"))


def _is_subquery_of(inner: exp.Select, outer: exp.Select) -> bool:
    """Return whether `inner` is directly in `outer`'s WHERE or select list. Elsewhere a name may be an alias."""
    node: exp.Expr = inner
    while node.parent is not None and not isinstance(node.parent, exp.Select):
        node = node.parent
    return node.parent is outer and node.arg_key in ("where", "expressions")
