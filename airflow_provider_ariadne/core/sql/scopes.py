"""Resolves a statement's names to CTEs and to relations' columns. An uncertain name stays unresolved."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from sqlglot import exp

from airflow_provider_ariadne.core.expressions.lexer import Token
from airflow_provider_ariadne.core.log.definition import Definition
from airflow_provider_ariadne.core.predicates.syntax.parsed import Parsed, columns_in, names_of
from airflow_provider_ariadne.core.schema.model import Path
from airflow_provider_ariadne.core.sql.blocks import Block, Relation, has_only
from airflow_provider_ariadne.core.sql.statement import NAMESPACE, Reference

# Lower-case names, or None if they are unknown.
Names = frozenset[str] | None
# Asks Spark for the columns of a FROM item's text. Returns None if Spark can't tell.
Describe = Callable[[str], list[str] | None]


class Ctes:
    """Resolves a statement's table names to its CTEs."""

    def __init__(self, tree: exp.Expr) -> None:
        self._name_counts = Counter(cte.alias.lower() for cte in tree.find_all(exp.CTE))
        self._uses = {id(table): (table, cte) for table in tree.find_all(exp.Table) if (cte := _definition(table))}

    def named_by(self, node: exp.Expr) -> exp.CTE | None:
        return self._uses[id(node)][1] if id(node) in self._uses else None

    def uses(self, cte: exp.CTE) -> list[exp.Table]:
        return [table for table, named in self._uses.values() if named is cte]

    def has_unseen_uses(self, tokens: Sequence[Token]) -> bool:
        """Return whether a CTE may be referenced in a way that sqlglot misses.

        It parses `(TABLE a)` as a table called TABLE with an alias, and `IDENTIFIER('a')` as a function.
        """
        return bool(self._name_counts) and any(
            (token.keyword in ("table", "identifier") and after.text == "(")
            or (token.keyword == "table" and after.name.lower() in self._name_counts)
            for token, after in pairwise(tokens)
        )

    def is_plain(self, cte: exp.CTE) -> bool:
        """Return whether the CTE is non-recursive and uniquely named. A Spark setting resolves duplicate names."""
        return self._name_counts[cte.alias.lower()] == 1 and not (cte.parent and cte.parent.args.get("recursive"))

    def needed_by(self, node: exp.Expr) -> list[exp.CTE]:
        """Return the CTEs defined outside the node that it uses, directly or not, in order of definition."""
        needed: dict[int, exp.CTE] = {}
        parts = [node]
        for part in parts:
            for cte in filter(None, map(self.named_by, part.find_all(exp.Table))):
                if id(cte) not in needed and not is_within(cte, part):
                    needed[id(cte)] = cte
                    parts.append(cte)
        return sorted(needed.values(), key=_last_position)


def is_within(node: exp.Expr | None, outer: exp.Expr) -> bool:
    while node is not None and node is not outer:
        node = node.parent
    return node is outer


def _last_position(cte: exp.CTE) -> tuple[int, int]:
    """Return a sort key that puts CTEs in the order of the text, with nested ones first."""
    return max(each.meta.get("start", 0) for each in cte.walk()), -cte.depth


def _definition(table: exp.Table) -> exp.CTE | None:
    if len(table.parts) != 1 or not isinstance(table.this, exp.Identifier):
        return None
    child: exp.Expr = table
    while parent := child.parent:
        if isinstance(parent, exp.With):
            visible = parent.expressions if parent.args.get("recursive") else parent.expressions[: child.index]
        else:
            with_ = parent.args.get("with_")
            visible = with_.expressions if with_ and with_ is not child else []
        for cte in visible:
            if cte.alias.lower() == table.name.lower():
                return cte
        child = parent
    return None


class Origin(NamedTuple):
    relation: Relation
    path: Path


class Scopes:
    """Resolves column names in each SELECT of a statement."""

    def __init__(self, parsed: Parsed, definitions: Mapping[Reference, Definition], describe: Describe) -> None:
        tree = parsed.tree
        assert tree
        self.parsed, self.ctes, self.definitions = parsed, Ctes(tree), definitions
        self.blocks = {id(select): Block.of(select) for select in tree.find_all(exp.Select)}
        self.block_of = {relation: block for block in self.blocks.values() for relation in block.relations}
        self.relation_at = {id(relation.node): relation for relation in self.block_of}
        self.reference_of = {self.relation_at[id(it.node)]: it for it in definitions if id(it.node) in self.relation_at}
        self._describe = describe
        self._columns: dict[Relation, Names] = {}

    def resolve(self, node: exp.Expr, names: Path) -> Origin | None:
        """Resolve a column name, or return None if uncertain. Enclosing SELECTs are searched too, as Spark does."""
        for block, visible in self._around(node):
            if origins := self._matches(block, visible, names):
                return self._only(block, visible, origins)
            if not block.is_understood or any(self.columns(relation) is None for relation in visible):
                break
        return None

    def resolve_among(self, block: Block, visible: list[Relation], names: Path) -> Origin | None:
        return self._only(block, visible, self._matches(block, visible, names))

    def origins(self, column: exp.Column) -> list[Origin]:
        """Return every column that the name could refer to, in the nearest SELECT known to have one."""
        found = (self._matches(block, visible, names_of(column)) for block, visible in self._around(column))
        return next(filter(None, found), [])

    def is_closed(self, node: exp.Expr) -> bool:
        """Return whether the node is uncorrelated: it refers to no column of an enclosing query."""
        return all(is_within(relation.node, node) for each in columns_in(node) for relation, _ in self.origins(each))

    def may_be_column(self, name: str) -> bool:
        return any(columns is None or name in columns for columns in map(self.columns, self.block_of))

    def references_in(self, node: exp.Expr) -> list[Reference]:
        """Return the index references within the node and within the CTEs that it uses."""
        parts = [node, *self.ctes.needed_by(node)]
        return [each for each in self.definitions if any(is_within(each.node, part) for part in parts)]

    def exploded(self, relation: Relation) -> frozenset[str]:
        """Return the relation's exploded columns. Its rows have them only if the statement names them."""
        reference = self.reference_of.get(relation)
        return frozenset(each.name.lower() for each in (self.definitions[reference].exploded if reference else ()))

    def columns(self, relation: Relation) -> Names:
        if relation not in self._columns:
            # This placeholder ends the recursion when a recursive CTE looks up its own columns.
            self._columns[relation] = None
            self._columns[relation] = self._find_columns(relation)
        return self._columns[relation]

    def _find_columns(self, relation: Relation) -> Names:
        node = relation.node
        cte = self.ctes.named_by(node)
        if names := node.alias_column_names or (cte.alias_column_names if cte else []):
            return _lower(names)
        if reference := self.reference_of.get(relation):
            definition = self.definitions[reference]
            always = _lower([*definition.schema.names, *(each.name for each in definition.computed)])
            return always | self.exploded(relation) if definition.schema.fields else None
        if cte:
            return self._outputs(cte.this) if self.ctes.is_plain(cte) else None
        if isinstance(node, exp.Subquery) and (names_ := self._outputs(node.this)):
            return names_
        tokens = self.parsed.tokens_of(node)
        if not tokens or isinstance(node, exp.Lateral) or node.find(exp.Column, exp.Join) or self.references_in(node):
            return None
        described = None if self.ctes.needed_by(node) else self._describe(self.parsed.fragment(tokens))
        return None if described is None else _lower(described)

    def _outputs(self, query: exp.Expr) -> Names:
        while isinstance(query, exp.Subquery | exp.SetOperation) and not query.args.get("joins"):
            query = query.this
        block, names = self.blocks.get(id(query)), set[str]()
        if block is None or not block.is_understood:
            return None
        for item in block.select.expressions:
            if item.is_star:
                relations = starred(block, item)
                if not relations or None in map(self.columns, relations):
                    return None
                named = _lower([column.name for column in columns_in(block.select)])
                for relation in relations:
                    names |= (self.columns(relation) or frozenset()) - (self.exploded(relation) - named)
            elif isinstance(item, exp.Alias | exp.Column):
                names.add(item.output_name.lower())
            elif not isinstance(item, exp.AggFunc):
                return None
        return frozenset(names)

    def _around(self, node: exp.Expr) -> Iterator[tuple[Block, list[Relation]]]:
        """Yield each enclosing SELECT with the relations that the node can refer to, innermost first."""
        join, is_hidden = None, False
        while parent := node.parent:
            if isinstance(parent, exp.Join) and node.arg_key == "on":
                join = parent
            # A subquery in FROM or WITH doesn't see the relations beside it.
            is_hidden |= isinstance(parent, exp.CTE) or (
                isinstance(parent, exp.Subquery) and id(parent) in self.relation_at and node.arg_key == "this"
            )
            if isinstance(parent, exp.SetOperation) and node.arg_key not in ("this", "expression", "with_"):
                return
            if block := self.blocks.get(id(parent)):
                if not is_hidden:
                    yield block, block.visible_in_join.get(id(join), block.visible)
                join, is_hidden = None, False
            node = parent

    def _matches(self, block: Block, visible: list[Relation], names: Path) -> list[Origin]:
        lower = [name.lower() for name in names]
        for relation in visible:
            is_in_full = relation in self.reference_of and lower[0] == NAMESPACE and not relation.node.alias
            for start in (1, 2) if is_in_full else (1,):
                if len(names) > start and lower[start - 1] == relation.alias.lower():
                    columns = self.columns(relation)
                    if columns is None or lower[start] in columns:
                        return [Origin(relation, names[start:])]
        having = [relation for relation in visible if lower[0] in (self.columns(relation) or ())]
        is_shared = any(lower[0] in _lower(each.names) for each in block.shared)
        stored = [relation for relation in having if is_shared or lower[0] not in self.exploded(relation)]
        return [Origin(relation, names) for relation in stored or having]

    def _only(self, block: Block, visible: list[Relation], origins: list[Origin]) -> Origin | None:
        """Return the one column that a name certainly refers to, or None.

        Without USING, Spark rejects ambiguous names, so one match is enough even if other relations are unknown.
        """
        if not origins or not block.is_understood:
            return None
        if block.shared and any(self.columns(relation) is None for relation in visible):
            return None
        return origins[0] if len(origins) == 1 or (block.shared and block.shares_leftmost) else None


def starred(block: Block, star: exp.Expr) -> list[Relation] | None:
    """Return the relations that `*` or `t.*` expands to, or None for any other form of star."""
    if isinstance(star, exp.Star):
        return block.visible if has_only(star) else None
    if isinstance(star, exp.Column) and len(star.parts) == 2 and has_only(star.this):
        return [relation for relation in block.visible if relation.alias.lower() == star.table.lower()] or None
    return None


def _lower(names: list[str] | Path) -> frozenset[str]:
    return frozenset(name.lower() for name in names)
