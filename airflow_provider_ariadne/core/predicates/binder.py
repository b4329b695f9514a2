"""Binds a Spark SQL predicate to the expression tree."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache

from sqlglot import exp

from airflow_provider_ariadne.core.expressions.leaves import IsNull, all_of, any_of
from airflow_provider_ariadne.core.expressions.lexer import dotted_name, names_in
from airflow_provider_ariadne.core.expressions.tree import Expression, Opaque, leaves_of
from airflow_provider_ariadne.core.log.definition import Definition
from airflow_provider_ariadne.core.predicates.coercion import Bounds, zone_slack
from airflow_provider_ariadne.core.predicates.comparisons import Comparisons
from airflow_provider_ariadne.core.predicates.literals import Constant, Setting, is_on
from airflow_provider_ariadne.core.predicates.operands import DayOperand, Operand, Operands
from airflow_provider_ariadne.core.predicates.syntax.parsed import Parsed, columns_in, operands

# Returns Spark's values of constant expressions, with None for each that it can't give.
Evaluate = Callable[[Sequence[str]], Sequence[Constant | None]]

_OPERATORS: dict[type[exp.Expr], str] = {
    exp.EQ: "=",
    exp.NEQ: "<>",
    exp.LT: "<",
    exp.LTE: "<=",
    exp.GT: ">",
    exp.GTE: ">=",
    exp.NullSafeEQ: "<=>",
}
_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}
# Spark orders all values, NaN too, so a comparison is false just where its opposite is true.
_OPPOSITE = {"<": ">=", "<=": ">", ">": "<=", ">=": "<", "<>": "=", "=": "<>"}
_RESERVED_KEYWORDS = "spark.sql.ansi.enforceReservedKeywords"

_parsed = lru_cache(8)(Parsed.of)


def bind_predicate(predicate: str, definition: Definition, setting: Setting, evaluate: Evaluate) -> Expression:
    """Bind the text of a `where`, whose names are the dataset's own columns."""
    parsed, named = _parsed(predicate), named_columns(predicate)
    known = {name.lower(): name for name in (*definition.schema.names, *(each.name for each in definition.columns))}
    unsupported = parsed.unsupported
    if "user" in named and is_on(setting, _RESERVED_KEYWORDS):
        unsupported = f"{_RESERVED_KEYWORDS} is on, so `user` may be a function"
    if parsed.tree is None or unsupported:
        bound: Expression = Opaque(unsupported, tuple(known[name] for name in sorted(named & known.keys())))
    else:
        keys = Operands(parsed, definition, lambda _, names: names if names[0].lower() in known else ())
        bound = bind_nodes(parsed, [(parsed.tree, keys)], setting, evaluate, known.__contains__)
    missing = tuple(sorted(named - known.keys()))
    if not (missing or any(isinstance(leaf, Opaque) for leaf in leaves_of(bound))):
        return bound
    # A column that isn't fetched would pass for NULL, so every name in the text counts. These can stand for any column.
    reads_all = any(token.keyword in ("*", "identifier") for token in parsed.tokens) or "${" in predicate
    reads = frozenset(known) if reads_all else names_in(predicate)
    return all_of([bound, Opaque("the index has no such column", missing, reads)])


def named_columns(predicate: str) -> set[str]:
    """Return the lower-case names of the top-level columns that a predicate mentions."""
    parsed = _parsed(predicate)
    if parsed.tree is None:
        return _bare_names(parsed)
    return {column.parts[0].name.lower() for column in columns_in(parsed.tree) if not column.find_ancestor(exp.Select)}


def _bare_names(parsed: Parsed) -> set[str]:
    """Return the names in unparsed text that are not fields, functions or the variables of lambdas."""
    keywords, names, bound = ["", *(token.keyword for token in parsed.tokens), "", ""], set(), set()
    for place, token in enumerate(parsed.tokens):
        if keywords[place + 2 : place + 4] == ["-", ">"]:
            bound.add(token.name.lower())
        elif token.name and keywords[place] not in (".", "as") and keywords[place + 2] != "(":
            names.add(token.name.lower())
    return names - bound


def bind_nodes(
    parsed: Parsed,
    predicates: Sequence[tuple[exp.Expr, Operands]],
    setting: Setting,
    evaluate: Evaluate,
    may_be_column: Callable[[str], bool],
) -> Expression:
    """Bind the conjunction of some predicates within a parsed text.

    Where an outer join may supply a row of NULLs, the result holds for that row only if it holds for all rows.
    """
    setting, values = cache(setting), dict[str, Constant | None]()
    comparisons = Comparisons(parsed, setting, lambda text: values.setdefault(text, None), may_be_column)

    def bind() -> Expression:
        return all_of(_Binder(keys, comparisons).bind(node) for node, keys in predicates)

    # The first pass collects the constants that need Spark, so that one job evaluates them all.
    bound = bind()
    if values:
        values.update(zip([*values], evaluate([*values]), strict=True))
        return bind()
    return bound


@dataclass(frozen=True)
class _Binder:
    keys: Operands
    comparisons: Comparisons

    def bind(self, node: exp.Expr, negated: bool = False) -> Expression:
        """Return the test that the node is true or, if negated, that it is false."""
        while isinstance(node, exp.Paren | exp.Not):
            node, negated = node.this, negated != isinstance(node, exp.Not)
        if isinstance(node, exp.And | exp.Or):
            combine = all_of if isinstance(node, exp.And) != negated else any_of
            return combine(self.bind(part, negated) for part in operands(node, type(node)))
        if operator := _OPERATORS.get(type(node)):
            return self._compare(node, node.this, operator, node.expression, negated)
        if isinstance(node, exp.Between) and node.args.get("symmetric") is None:
            ends = ((">=", node.args["low"]), ("<=", node.args["high"]))
            return (any_of if negated else all_of)(self._compare(node, node.this, *end, negated) for end in ends)
        if (key := self.keys.of(node)) and key.type == "boolean":
            return key.equal_to([Bounds(not negated, not negated)])
        like = node.this if isinstance(node, exp.Escape) else node
        negated ^= bool(like.args.get("negate"))
        if isinstance(node, exp.Is):
            return self._null_test(node, negated)
        if isinstance(node, exp.In) and node.expressions:
            return self._member(node, node.this, node.expressions, negated)
        if isinstance(like, exp.Like):
            return self._like(like, None if like is node else node, negated)
        return self._opaque(node, "NOT rules out too few values to prune") if negated else self._call(node)

    def _key(self, node: exp.Expr) -> Operand | None:
        return self.keys.of(node) or self._date_of_key(node)

    def _date_of_key(self, node: exp.Expr) -> Operand | None:
        tokens = self.keys.parsed.tokens_of(node)
        match [token.keyword for token in tokens]:
            case ["date" | "to_date", "(", *_, ")"]:
                names = dotted_name(tokens[2:-1])
            case ["cast", "(", *_, "as", "date", ")"]:
                names = dotted_name(tokens[2:-3])
            case [*_, ":", ":", "date"]:
                names = dotted_name(tokens[:-3])
            case _:
                return None
        column = node.find(exp.Column)
        key = self.keys.at(self.keys.resolve(column, names)) if names and column else None
        if key and key.type in ("timestamp", "timestamp_ntz"):
            slack = zone_slack(key.type, "date", self.comparisons.setting)
            return DayOperand(key.column, "date", key.sql, time=key, slack=slack)
        return key if key and key.type == "date" else None

    def _null_test(self, node: exp.Is, negated: bool) -> Expression:
        key = self.keys.of(node.this) if isinstance(node.expression, exp.Null) else None
        if key is None:
            return self._opaque(node, "IS tests don't prune, since no index holds NULLs")
        return IsNull(key.column, True, sql=f"{key.sql} IS NOT NULL") if negated else self._is_null(key)

    def _is_null(self, key: Operand) -> Expression:
        if self.keys.may_be_absent:
            return Opaque("its NULLs may come from an outer join or a subquery", (key.name,))
        return IsNull(key.column, sql=f"{key.sql} IS NULL")

    def _compare(self, node: exp.Expr, left: exp.Expr, operator: str, right: exp.Expr, negated: bool) -> Expression:
        if negated and operator in _OPPOSITE:
            operator, negated = _OPPOSITE[operator], False
        if not (key := self._key(left)):
            key, operator, right = self._key(right), _MIRRORED.get(operator, operator), left
        if key is None:
            return self._in_expression(node)
        if operator != "<=>" and (other := self.keys.of(right)):
            return all_of(Opaque("it is not compared with a constant", (each.name,)) for each in (key, other))
        if negated:
            return any_of([self.comparisons.bind_negated(key, operator, [right]), self._is_null(key)])
        if operator == "<>":
            return self.comparisons.bind_negated(key, "=", [right])
        return self.comparisons.bind(key, operator, [right])

    def _member(self, node: exp.Expr, left: exp.Expr, values: Sequence[exp.Expr], negated: bool = False) -> Expression:
        if key := self._key(left):
            return (self.comparisons.bind_negated if negated else self.comparisons.bind)(key, "in", values)
        rows = [row.expressions for row in values if isinstance(row, exp.Tuple)]
        widths = [len(row) for row in rows]
        if negated or not isinstance(left, exp.Tuple) or widths != [len(left.expressions)] * len(values):
            return self._in_expression(node)
        columns, keys = [*zip(*rows, strict=True)], [key for part in left.expressions if (key := self.keys.of(part))]
        if len(keys) == len(columns) and (exact := self.comparisons.bind_rows(keys, columns)):
            return exact
        # Within tuples NULL equals NULL, so only plain numbers and strings count.
        parts = (
            self._member(part, part, column)
            for part, column in zip(left.expressions, columns, strict=True)
            if not isinstance(part, exp.Tuple) and all(isinstance(value, exp.Literal) for value in column)
        )
        return all_of([*parts, Opaque()])

    def _like(self, node: exp.Like, escaped: exp.Expr | None, negated: bool) -> Expression:
        key, pattern = self.keys.of(node.this), node.expression
        character = "".join(token.text for token in self.keys.parsed.tokens_of(escaped)[-1:]) if escaped else "'\\'"
        if key is None or len(character) != len("'!'") or character[1] in "%_":
            return self._in_expression(node)
        if negated:
            return self.comparisons.bind_negated(key, "like", [pattern], character[1])
        is_any = isinstance(pattern, exp.Any) and isinstance(pattern.this, exp.Tuple)
        patterns = pattern.this.expressions if is_any else [pattern]
        return any_of(self.comparisons.bind(key, "like", [each], character[1]) for each in patterns)

    def _call(self, node: exp.Expr) -> Expression:
        match self._function(node), [*node.iter_expressions()]:
            case "startswith", [column, prefix] if key := self.keys.of(column):
                return self.comparisons.bind(key, "startswith", [prefix])
            case "array_contains", [array, value] if self._function(array) == "array":
                return self._in_array(self._key(value), array.expressions) or self._in_expression(node)
            case "array_contains", [exp.Placeholder() as array, value] if self._key(value):
                return self._in_array(self._key(value), [array]) or self._in_expression(node)
            case "array_contains", [array, value]:
                return self._elements(node, array, [value])
            case "arrays_overlap", [array, values] if self._function(values) == "array":
                return self._elements(node, array, values.expressions)
        return self._opaque(node, "Spark evaluates this kind of predicate on every file")

    def _function(self, node: exp.Expr) -> str:
        """Return a function's name as it is written, since sqlglot gives several functions one node."""
        tokens = self.keys.parsed.tokens_of(node)
        return tokens[0].keyword if isinstance(node, exp.Func) and len(tokens) > 2 and tokens[1].text == "(" else ""

    def _in_array(self, key: Operand | None, values: Iterable[exp.Expr]) -> Expression | None:
        # The array functions coerce by other rules than IN, so the leaf only rules values out.
        return all_of([self.comparisons.bind(key, "in", [*values]), Opaque()]) if key else None

    def _elements(self, node: exp.Expr, array: exp.Expr, values: Iterable[exp.Expr]) -> Expression:
        advice = "its elements have no index. add_exploded_field_index() and update() would help"
        return self._in_array(self.keys.elements_of(array), values) or self._opaque(node, advice)

    def _in_expression(self, node: exp.Expr) -> Expression:
        return self._opaque(node, "it is inside an expression. add_computed_index() of that expression would help")

    def _opaque(self, node: exp.Expr, reason: str) -> Expression:
        return Opaque(reason, self.keys.named_in(node))
