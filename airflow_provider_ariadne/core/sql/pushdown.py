"""Finds the filters, join keys and required columns to push down to each index that a statement reads."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

from sqlglot import exp

from airflow_provider_ariadne.core.expressions.leaves import all_of
from airflow_provider_ariadne.core.expressions.tree import TRUE, Expression, Opaque
from airflow_provider_ariadne.core.log.definition import Definition
from airflow_provider_ariadne.core.predicates.binder import Evaluate, bind_nodes
from airflow_provider_ariadne.core.predicates.exploded import only_filtered, require_element_tested, require_no_or
from airflow_provider_ariadne.core.predicates.literals import Setting, is_on
from airflow_provider_ariadne.core.predicates.operands import Operands
from airflow_provider_ariadne.core.predicates.syntax.parsed import Parsed, columns_in
from airflow_provider_ariadne.core.schema.model import Path
from airflow_provider_ariadne.core.sql.blocks import Relation
from airflow_provider_ariadne.core.sql.join_keys import JoinKey, JoinKeyFinder
from airflow_provider_ariadne.core.sql.lineage import Derivation, derivations
from airflow_provider_ariadne.core.sql.scopes import Scopes
from airflow_provider_ariadne.core.sql.statement import Reference

# These settings change how Spark resolves names or nests joins, so nothing is pushed down while one is on.
_UNSUPPORTED_SETTINGS = (
    "spark.sql.caseSensitive",
    "spark.sql.ansi.doubleQuotedIdentifiers",
    "spark.sql.ansi.enforceReservedKeywords",
    "spark.sql.ansi.relationPrecedence",
    "spark.sql.parser.quotedRegexColumnNames",
)
_SEE_ALIASES = (exp.Group, exp.Having, exp.Qualify, exp.Order, exp.Distribute, exp.Cluster)


@dataclass(frozen=True)
class Pushdown:
    """What a statement implies about one reference to an index."""

    # The exploded columns that it names.
    exploded: frozenset[str] = frozenset()
    predicate: Expression = TRUE
    join_keys: tuple[JoinKey, ...] = ()
    is_filtered: bool = False
    notes: tuple[str, ...] = ()
    # The columns to give an index that has no schema yet.
    assumed: tuple[str, ...] = ()
    # Exploded columns that the statement may name. It couldn't be analysed, so only Spark's analyzer can tell.
    undecided: frozenset[str] = frozenset()


@dataclass(frozen=True)
class PushdownFinder:
    parsed: Parsed
    # None if the statement can't be analysed.
    scopes: Scopes | None
    setting: Setting
    evaluate: Evaluate

    def find(self, reference: Reference, definition: Definition) -> Pushdown:
        """Return what can be pushed down to one reference to an index."""
        scopes, unsupported = self.scopes, self._why_unsupported
        relation = scopes.relation_at.get(id(reference.node)) if scopes else None
        if not definition.schema.fields:
            names = _guessed_columns(scopes, relation) if scopes and relation else []
            return Pushdown(notes=("It has had no files yet",), assumed=tuple(names))
        if not (scopes and relation):
            undecided = frozenset(each.name.lower() for each in definition.exploded)
            require_no_or(self.parsed.tokens, definition, undecided)
            cause = unsupported or "the table is not read directly by a SELECT"
            return Pushdown(notes=_all_files(cause), undecided=undecided)
        exploded, block = _named_exploded(scopes, relation), scopes.block_of[relation]
        if where := block.select.args.get("where"):
            asked_for = _named_exploded(scopes, relation, outside_where=True)
            require_element_tested([where.this], definition, only_filtered(definition, exploded, asked_for))
        found = [*derivations(scopes, relation, scopes.exploded(relation) - exploded)]
        if unsupported or not found or not block.is_understood:
            clause = "its SELECT has a clause that is not analysed, such as TABLESAMPLE, PIVOT or renamed columns"
            return Pushdown(exploded, notes=_all_files(unsupported or clause))
        return replace(self._conditions(scopes, definition, found), exploded=exploded)

    @cached_property
    def _why_unsupported(self) -> str:
        if self.scopes and self.scopes.ctes.has_unseen_uses(self.parsed.tokens):
            return "a CTE may be read through TABLE or IDENTIFIER"
        settings = (f"{name} is on" for name in _UNSUPPORTED_SETTINGS if is_on(self.setting, name))
        return self.parsed.unsupported or next(settings, "")

    def _conditions(self, scopes: Scopes, definition: Definition, found: list[Derivation]) -> Pushdown:
        """Collect the filters and join keys of every SELECT that the index's rows pass through."""
        predicates: list[tuple[exp.Expr, Operands]] = []
        join_keys, unusable = [], []
        for derivation in found:
            keys = Operands(self.parsed, definition, partial(_resolve, scopes, derivation), self.setting)
            for join_key in JoinKeyFinder(scopes, derivation, keys).find():
                if join_key.reason:
                    unusable.append(Opaque(join_key.reason, (join_key.column,)))
                else:
                    join_keys.append(join_key)
            for node, scope in scopes.block_of[derivation.relation].conjuncts:
                if derivation.relation in scope.restricted:
                    may_be_absent = derivation.relation in scope.absent or not derivation.is_innermost
                    predicates.append((node, replace(keys, may_be_absent=may_be_absent)))
                else:
                    unusable.append(Opaque("the join keeps the rows that fail its ON clause", keys.named_in(node)))
        joins = {id(join_key.key.parent) for join_key in join_keys if isinstance(join_key.key, exp.Expr)}
        joins.update(id(join_key.side.parent) for join_key in join_keys if isinstance(join_key.key, int))
        filters = [(node, keys) for node, keys in predicates if id(node) not in joins and keys.named_in(node)]
        if not (filters or join_keys or unusable):
            return Pushdown(notes=_all_files("no filter or join applies to its rows one by one"))
        predicate = bind_nodes(self.parsed, filters, self.setting, self.evaluate, scopes.may_be_column)
        return Pushdown(predicate=all_of([predicate, *unusable]), join_keys=tuple(join_keys), is_filtered=bool(filters))


def _all_files(cause: str) -> tuple[str]:
    return (f"All files are read: {cause}",)


def _resolve(scopes: Scopes, derivation: Derivation, node: exp.Expr, names: Path) -> Path:
    return derivation.path_of(scopes.resolve(node, names))


def _named_exploded(scopes: Scopes, relation: Relation, outside_where: bool = False) -> frozenset[str]:
    """Return the relation's exploded columns that its SELECT names."""
    exploded, block = scopes.exploded(relation), scopes.block_of[relation]
    if not exploded:
        return exploded
    named = {name.lower() for each in block.shared if relation in each.left + each.right for name in each.names}
    in_where = {*map(id, columns_in(where))} if outside_where and (where := block.select.args.get("where")) else ()
    for column in (each for each in columns_in(block.select) if id(each) not in in_where):
        if exploded.intersection(part.name.lower() for part in column.parts) and not _is_alias(column):
            named.update(path[0].lower() for origin, path in scopes.origins(column) if origin is relation)
    return exploded & named


def _guessed_columns(scopes: Scopes, relation: Relation) -> list[str]:
    """Guess the columns of an index that has never had files: those that nothing else in its SELECT has."""
    block = scopes.block_of[relation]
    names = [name for each in block.shared if relation in each.left + each.right for name in each.names]
    for column in columns_in(block.select):
        origins = scopes.origins(column)
        names += [path[0] for origin, path in origins if origin is relation]
        if not origins and not column.table and column.find_ancestor(exp.Select) is block.select:
            names += [] if _is_alias(column) else [column.name]
    return list({name.lower(): name for name in names if name != "*"}.values())


def _is_alias(column: exp.Column) -> bool:
    """Return whether the column refers to a select-list alias, as in `SELECT a AS b ... ORDER BY b`."""
    clause = column.find_ancestor(*_SEE_ALIASES, exp.Select)
    if column.table or not isinstance(clause, _SEE_ALIASES) or not isinstance(clause.parent, exp.Select):
        return False
    return column.name.lower() in (item.alias.lower() for item in clause.parent.expressions)
