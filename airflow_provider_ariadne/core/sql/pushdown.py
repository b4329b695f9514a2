"""Finds the filters, join keys and required columns to push down to each index that a statement reads."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial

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
from airflow_provider_ariadne.core.sql.statement import Reference, Statement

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
    exploded: frozenset[str]
    predicate: Expression = TRUE
    # Pairs of the index's column name and its join key.
    join_keys: tuple[tuple[str, JoinKey], ...] = ()
    is_filtered: bool = False
    notes: tuple[str, ...] = ()
    # The columns to give an index that has no schema yet.
    assumed: tuple[str, ...] = ()
    # Exploded columns that the statement may name. It couldn't be analysed, so only Spark's analyzer can tell.
    undecided: frozenset[str] = frozenset()


def find_pushdowns(
    statement: Statement,
    definitions: Mapping[Reference, Definition],
    describe: Callable[[str], list[str] | None],
    setting: Setting,
    evaluate: Evaluate,
) -> tuple[Scopes | None, dict[Reference, Pushdown]]:
    tree = statement.parsed.tree
    scopes = Scopes(statement, tree, definitions, describe) if tree else None
    try:
        return scopes, _pushdowns(statement.parsed, scopes, definitions, setting, evaluate)
    except RecursionError:
        parsed = replace(statement.parsed, unsupported="the chain of CTEs is too long to analyse")
        return None, _pushdowns(parsed, None, definitions, setting, evaluate)


def _pushdowns(
    parsed: Parsed,
    scopes: Scopes | None,
    definitions: Mapping[Reference, Definition],
    setting: Setting,
    evaluate: Evaluate,
) -> dict[Reference, Pushdown]:
    unsupported = parsed.unsupported or next(
        (f"{name} is on" for name in _UNSUPPORTED_SETTINGS if is_on(setting, name)), ""
    )
    if scopes and scopes.ctes.has_unseen_uses(parsed.tokens):
        unsupported = "a CTE may be read through TABLE or IDENTIFIER"
    relations = {reference: relation for relation, reference in scopes.reference_of.items()} if scopes else {}
    pushdowns = {}
    for reference, definition in definitions.items():
        if not definition.schema.fields:
            names = named_of_unknown(scopes, relations[reference]) if scopes and reference in relations else []
            pushdowns[reference] = Pushdown(frozenset(), notes=("It has had no files yet",), assumed=tuple(names))
            continue
        if scopes is None or reference not in relations:
            pushdown = _everything(frozenset(), unsupported or "the table is not read directly by a SELECT")
            undecided = frozenset(each.name.lower() for each in definition.exploded)
            require_no_or(parsed.tokens, definition, undecided)
            pushdowns[reference] = replace(pushdown, undecided=undecided)
            continue
        relation = relations[reference]
        exploded = named_exploded(scopes, relation)
        if where := scopes.block_of[relation].select.args.get("where"):
            asked_for = named_exploded(scopes, relation, outside_where=True)
            require_element_tested([where.this], definition, only_filtered(definition, exploded, asked_for))
        found = [*derivations(scopes, relation, scopes.exploded(relation) - exploded)]
        if unsupported or not found or not scopes.block_of[relation].is_understood:
            clause = "its SELECT has a clause that is not analysed, such as TABLESAMPLE, PIVOT or renamed columns"
            pushdowns[reference] = _everything(exploded, unsupported or clause)
        else:
            pushdowns[reference] = _pushdown(scopes, definition, found, exploded, setting, evaluate)
    return pushdowns


def _everything(exploded: frozenset[str], cause: str) -> Pushdown:
    return Pushdown(exploded, notes=(f"All files are read: {cause}",))


def _pushdown(
    scopes: Scopes,
    definition: Definition,
    found: list[Derivation],
    exploded: frozenset[str],
    setting: Setting,
    evaluate: Evaluate,
) -> Pushdown:
    predicates: list[tuple[exp.Expr, Operands]] = []
    join_keys, unusable = [], []
    for derivation in found:
        keys = Operands(scopes.parsed, definition, partial(_resolve, scopes, derivation))
        for join_key in JoinKeyFinder(scopes, derivation).find():
            if (key := keys.at(join_key.path)) and join_key.reason:
                unusable.append(Opaque(join_key.reason, (key.name,)))
            elif key:
                join_keys.append((key.name, join_key))
        for node, scope in scopes.block_of[derivation.relation].conjuncts:
            if derivation.relation in scope.restricted:
                may_be_absent = derivation.relation in scope.absent or not derivation.is_innermost
                predicates.append((node, Operands(scopes.parsed, definition, keys.resolve, may_be_absent)))
            else:
                unusable.append(Opaque("the join keeps the rows that fail its ON clause", keys.named_in(node)))
    joins = {id(join_key.key.parent) for _, join_key in join_keys if isinstance(join_key.key, exp.Expr)}
    joins.update(id(join_key.side.parent) for _, join_key in join_keys if isinstance(join_key.key, int))
    filters = [(node, keys) for node, keys in predicates if id(node) not in joins and keys.named_in(node)]
    predicate = all_of([bind_nodes(scopes.parsed, filters, setting, evaluate, scopes.may_be_column), *unusable])
    notes = (
        ()
        if filters or join_keys or unusable
        else ("All files are read: no filter or join applies to its rows one by one",)
    )
    return Pushdown(exploded, predicate, tuple(join_keys), bool(filters), notes)


def _resolve(scopes: Scopes, derivation: Derivation, node: exp.Expr, names: Path) -> Path:
    return derivation.path_of(scopes.resolve(node, names))


def named_exploded(scopes: Scopes, relation: Relation, outside_where: bool = False) -> frozenset[str]:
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


def named_of_unknown(scopes: Scopes, relation: Relation) -> list[str]:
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
