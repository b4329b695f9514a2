"""Refuses a filter that would lose rows to an exploded column which nothing else in the query names."""

from collections.abc import Collection, Iterable, Sequence

from sqlglot import exp

from airflow_provider_ariadne.core.errors import InvalidArgumentError
from airflow_provider_ariadne.core.expressions.lexer import Token
from airflow_provider_ariadne.core.log.definition import Definition
from airflow_provider_ariadne.core.predicates.syntax.parsed import columns_in, operands

# With these, another column can make a test true whatever an element is.
_BRANCHES = (
    *(exp.Or, exp.And, exp.Case, exp.If, exp.Coalesce, exp.NullSafeEQ, exp.NullSafeNEQ, exp.Is, exp.In),
    *(exp.Array, exp.ConcatWs, exp.Greatest, exp.Least, exp.Nvl2),
)


def only_filtered(definition: Definition, named: Collection[str], asked_for: Collection[str]) -> list[str]:
    """Return the named exploded columns whose array the query doesn't explode anyway, by selecting or joining."""
    arrays = {each.name.lower(): definition.column_ref(each.name).array for each in definition.exploded}
    wanted = {array for name, array in arrays.items() if name in asked_for}
    return [name for name, array in arrays.items() if name in named and array not in wanted]


def require_element_tested(filters: Sequence[exp.Expr], definition: Definition, names: Iterable[str]) -> None:
    """Raise unless the filters always test an element of each named array.

    A row that passed for another reason would be dropped if its array were empty, and repeated otherwise.
    """
    for name in names:
        array = definition.column_ref(name).array
        fields = {each.name.lower() for each in definition.exploded if definition.column_ref(each.name).array == array}
        if not any(_always_tests(each, fields) for each in filters):
            raise _refusal(definition, name)


def require_no_or(tokens: Sequence[Token], definition: Definition, names: Iterable[str]) -> None:
    """Apply `require_element_tested` as far as tokens allow, for text that can't be parsed."""
    clause, filtered, elsewhere = "where", set[str](), set[str]()
    for token in tokens:
        clause = token.keyword if token.keyword in ("select", "where", "on", "using", "by") else clause
        (filtered if clause == "where" else elsewhere).add(token.name.lower())
    if "or" in filtered:
        for name in only_filtered(definition, filtered.intersection(names), elsewhere):
            raise _refusal(definition, name)


def _always_tests(node: exp.Expr, fields: Collection[str], negated: bool = False) -> bool:
    while isinstance(node, exp.Paren | exp.Not):
        node, negated = node.this, negated != isinstance(node, exp.Not)
    if isinstance(node, exp.And | exp.Or):
        parts = (_always_tests(part, fields, negated) for part in operands(node, type(node)))
        return any(parts) if isinstance(node, exp.And) != negated else all(parts)
    is_element = [any(part.name.lower() in fields for part in column.parts) for column in columns_in(node)]
    return any(is_element) and (all(is_element) or not node.find(*_BRANCHES))


def _refusal(definition: Definition, name: str) -> InvalidArgumentError:
    column = definition.column_ref(name)
    array = ".".join(column.array + column.path)
    return InvalidArgumentError(
        f"{column.name!r} is an exploded column, so this filter would lose the rows whose {array!r} is empty, and "
        f"repeat others. Write array_contains({array}, ...) or exists({array}, ...) to get each row once, or select "
        f"{column.name!r} to get a row for each element."
    )
