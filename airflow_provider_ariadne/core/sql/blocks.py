"""Analyses one SELECT: its relations, and which of them each WHERE or ON condition can be pushed down to."""

from dataclasses import dataclass, field

from sqlglot import exp

from airflow_provider_ariadne.core.predicates.syntax.parsed import operands

_KNOWN_CLAUSES = {
    *("expressions", "from_", "joins", "laterals", "where", "group", "having", "qualify", "windows", "with_"),
    *("distinct", "order", "sort", "cluster", "distribute", "limit", "offset"),
}
_JOINS = {
    **dict.fromkeys([("", ""), ("", "INNER"), ("", "CROSS")], "inner"),
    **{(side, kind): side.lower() for side in ("LEFT", "RIGHT", "FULL") for kind in ("", "OUTER")},
    **{(side, kind): kind.lower() for side in ("", "LEFT") for kind in ("SEMI", "ANTI")},
}


@dataclass(frozen=True, eq=False)
class Relation:
    """An item of a FROM clause."""

    node: exp.Expr

    @property
    def alias(self) -> str:
        """The alias or table name that qualifies its columns, or "" if there is none."""
        is_named = isinstance(self.node, exp.Table) and isinstance(self.node.this, exp.Identifier)
        return self.node.alias or (self.node.name if is_named else "")

    @property
    def is_plain(self) -> bool:
        """Whether it has no clause that changes its rows or columns, such as TABLESAMPLE or column aliases."""
        return has_only(self.node, "this", "db", "alias", "joins") and not self.node.alias_column_names


@dataclass(frozen=True)
class FilterScope:
    """Where a condition applies.

    It can be pushed down to the `restricted` relations. The `absent` ones are on the nullable side of an outer join.
    """

    restricted: frozenset[Relation]
    absent: frozenset[Relation]


@dataclass(frozen=True)
class SharedColumns:
    """The columns of a USING join. `names` is empty for a NATURAL join."""

    names: tuple[str, ...]
    left: list[Relation]
    right: list[Relation]
    scope: FilterScope


@dataclass(eq=False)
class Block:
    select: exp.Select
    relations: list[Relation] = field(default_factory=list)
    # The relations in scope for WHERE and the select list, and for each ON clause, keyed by `id(join)`.
    visible: list[Relation] = field(default_factory=list)
    visible_in_join: dict[int, list[Relation]] = field(default_factory=dict)
    conjuncts: list[tuple[exp.Expr, FilterScope]] = field(default_factory=list)
    shared: list[SharedColumns] = field(default_factory=list)
    # Whether an unqualified USING column is the leftmost relation's. After a right or full join it isn't.
    shares_leftmost: bool = True
    is_understood: bool = True
    _absent: set[Relation] = field(default_factory=set)

    @classmethod
    def of(cls, select: exp.Select) -> "Block":
        block = cls(select, is_understood=has_only(select, *_KNOWN_CLAUSES))
        if from_ := select.args.get("from_"):
            block.visible = block._joined(block._item(from_.this), select)
        for view in select.args.get("laterals") or []:
            block.visible = block.visible + block._item(view)
        if where := select.args.get("where"):
            block._add(where.this, FilterScope(frozenset(block.visible), frozenset(block._absent)))
        if not block.is_understood:
            block.conjuncts, block.shared = [], []
        return block

    def _item(self, node: exp.Expr) -> list[Relation]:
        # Spark applies PIVOT to the whole join before it, but sqlglot only to the last table.
        self.is_understood &= not node.args.get("pivots") and not node.args.get("laterals")
        if isinstance(node, exp.Subquery) and has_only(node, "this", "joins") and _is_relation(node.this):
            return self._joined(self._item(node.this), node)
        self.relations.append(Relation(node))
        return self._joined(self.relations[-1:], node)

    def _joined(self, left: list[Relation], owner: exp.Expr) -> list[Relation]:
        for join in owner.args.get("joins") or []:
            right, how = self._item(join.this), _JOINS.get((join.side, join.kind), "")
            self.is_understood &= bool(how) and join.method in ("", "NATURAL")
            self.is_understood &= has_only(join, "this", "side", "kind", "method", "on", "using")
            # An ON condition can be pushed down to a side only if the join drops that side's unmatched rows.
            restricted = {"left": right, "anti": right, "right": left, "full": []}.get(how, left + right)
            scope = FilterScope(frozenset(restricted), frozenset(self._absent))
            self.visible_in_join[id(join)] = left + right
            if on := join.args.get("on"):
                self._add(on, scope)
            if join.args.get("using") or join.method:
                names = tuple(name.name for name in join.args.get("using") or [])
                self.shared.append(SharedColumns(names, left, right, scope))
                self.shares_leftmost &= how not in ("right", "full")
            self._absent.update({"left": right, "right": left, "full": left + right}.get(how, []))
            left = left if how in ("semi", "anti") else left + right
        return left

    def _add(self, condition: exp.Expr, scope: FilterScope) -> None:
        self.conjuncts += [(part, scope) for part in operands(condition, exp.And)]


def has_only(node: exp.Expr, *parts: str) -> bool:
    """Return whether the node has no clauses or arguments but these."""
    return all(name in parts for name, value in node.args.items() if value)


def _is_relation(node: exp.Expr) -> bool:
    """Return whether a parenthesized node is a table or a join, and not a query."""
    while isinstance(node, exp.Subquery) and has_only(node, "this"):
        node = node.this
    return bool(node.alias or node.args.get("joins")) if isinstance(node, exp.Subquery) else isinstance(node, exp.Table)
