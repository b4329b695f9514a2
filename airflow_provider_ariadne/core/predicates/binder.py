"""Binds a Spark SQL predicate to the expression tree."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache, partial

from sqlglot import exp

from airflow_provider_ariadne.core.expressions.functions import Call, call, common_type
from airflow_provider_ariadne.core.expressions.leaves import (
    NOT_WITH_A_CONSTANT,
    Compare,
    IsNull,
    Verdict,
    all_of,
    any_of,
)
from airflow_provider_ariadne.core.expressions.tree import (
    ColumnRef,
    Expression,
    Formula,
    Opaque,
    is_exact,
    leaves_of,
    restrict,
)
from airflow_provider_ariadne.core.log.definition import Definition
from airflow_provider_ariadne.core.predicates.coercion import TIMES_AS_TEXT, Bounds, zone_slack
from airflow_provider_ariadne.core.predicates.comparisons import AFFIXES, Comparisons
from airflow_provider_ariadne.core.predicates.exploded import only_filtered, require_element_tested, require_no_or
from airflow_provider_ariadne.core.predicates.literals import Constant, Setting, is_on
from airflow_provider_ariadne.core.predicates.operands import DayOperand, Operand, Operands
from airflow_provider_ariadne.core.predicates.syntax.parsed import Parsed, columns_in, operands
from airflow_provider_ariadne.core.predicates.terms import is_narrow_number
from airflow_provider_ariadne.core.schema.model import INTEGERS, Schema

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

_parsed = lru_cache(32)(Parsed.of)


def bind_predicate(predicate: str, definition: Definition, setting: Setting, evaluate: Evaluate) -> Expression:
    """Bind the text of a `where`, whose names are the dataset's own columns."""
    parsed, named, setting = _parsed(predicate), named_columns(predicate), cache(setting)
    known = {name.lower(): name for name in (*definition.schema.names, *(each.name for each in definition.columns))}
    unsupported = parsed.unsupported
    if "user" in named and is_on(setting, _RESERVED_KEYWORDS):
        unsupported = f"{_RESERVED_KEYWORDS} is on, so `user` may be a function"
    if parsed.tree is None or unsupported:
        bound: Expression = Opaque(unsupported, tuple(known[name] for name in sorted(named & known.keys())))
    else:
        keys = Operands(parsed, definition, lambda _, names: names if names[0].lower() in known else (), setting)
        bound = bind_nodes(parsed, [(parsed.tree, keys)], setting, evaluate, known.__contains__)
    missing = tuple(sorted(named - known.keys()))
    if not (missing or any(isinstance(leaf, Opaque) for leaf in leaves_of(bound))):
        return bound
    # A column that isn't fetched would pass for NULL, so every name in the text counts. These can stand for any column.
    reads_all = "*" in parsed.keywords or "identifier" in parsed.keywords or "${" in predicate
    reads = frozenset(known) if reads_all else parsed.names
    return all_of([bound, Opaque("the index has no such column", missing, reads)])


def computed_column(definition: Definition, setting: Setting, name: str) -> ColumnRef:
    """Resolve a column. If it is a computed one that Arrow can compute under these settings, it gets its formula."""
    column = definition.column_ref(name)
    formula = bind_formula(column.expression, definition.schema, setting) if column.expression else None
    return replace(column, formula=formula) if formula and formula.type == column.type else column


def bind_formula(sql: str, schema: Schema, setting: Setting) -> Formula | None:
    """Bind an expression of the stored columns. Returns None if only Spark can evaluate it."""
    parsed, stored = _parsed(sql), Definition("parquet", schema=schema)
    if parsed.tree is None or parsed.unsupported or ("user" in parsed.names and is_on(setting, _RESERVED_KEYWORDS)):
        return None
    keys = Operands(parsed, stored, lambda _, names: names, setting)
    if column := keys.term(parsed.tree):
        # A bare column needs a formula too, and `coalesce` of one argument gives its values.
        column = column if column.formula else call("coalesce", [column])
        return column.formula if column else None
    binder = _Binder(keys, Comparisons(parsed, setting, lambda _: None, lambda _: True))
    tests = binder.bind(parsed.tree), binder.bind(parsed.tree, negated=True)
    return Verdict(*tests, sql) if all(map(is_exact, tests)) else None


def exploded_by(predicates: Sequence[str], definition: Definition, asked_for: Collection[str]) -> set[str]:
    """Return the column names in the `where` predicates. Raises if exploding one of them would lose rows."""
    named, parsed = set[str]().union(*map(named_columns, predicates)), [*map(_parsed, predicates)]
    names = only_filtered(definition, named, asked_for)
    if all(each.tree for each in parsed):
        require_element_tested([each.tree for each in parsed if each.tree], definition, names)
    else:
        require_no_or([token for each in parsed for token in each.tokens], definition, names)
    return named


def named_columns(predicate: str) -> set[str]:
    """Return the lower-case names of the top-level columns that a predicate mentions."""
    parsed = _parsed(predicate)
    if parsed.tree is None:
        return _bare_names(parsed)
    return {column.parts[0].name.lower() for column in columns_in(parsed.tree) if not column.find_ancestor(exp.Select)}


def _bare_names(parsed: Parsed) -> set[str]:
    """Return the names in unparsed text that are not fields, functions or the variables of lambdas."""
    keywords, names, bound = ["", *parsed.keywords, "", ""], set(), set()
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
    values: dict[str, Constant | None] = {}
    comparisons = Comparisons(parsed, setting, lambda text: values.setdefault(text, None), may_be_column)

    def bind() -> Expression:
        return all_of(_Binder(with_formulas(keys), comparisons).bind(node) for node, keys in predicates)

    def with_formulas(keys: Operands) -> Operands:
        return replace(keys, computed=cache(partial(computed_column, keys.definition, setting)))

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
        if isinstance(like, exp.Like | exp.ILike):
            return self._like(like, None if like is node else node, negated)
        return self._call(node, negated)

    def _with_constants(self, key: Operand, operator: str, values: Sequence[exp.Expr]) -> Expression:
        """Bind a comparison with constants. A test of a timestamp's date also bounds the timestamp."""
        match key.column.formula:
            case Call("to_date", (ColumnRef(type="timestamp" | "timestamp_ntz", formula=None) as column,), _, zone):
                time = Operand(column, column.type, column.sql)
                slack = zone_slack(column.type, "date", self.comparisons.setting)
                days = DayOperand(column, "date", time.sql, time=time, slack=slack, zone=zone)
                on_time = self.comparisons.bind(days, operator, values)
                if is_exact(on_time) and not key.column.expression:
                    return on_time
                return all_of([restrict(on_time, lambda _: True), self.comparisons.bind(key, operator, values)])
            case Call("to_date", (ColumnRef(type="date", formula=None) as column,)) if not key.column.expression:
                key = Operand(column, column.type, column.sql)
        return self.comparisons.bind(key, operator, values)

    def _coerced(self, key: Operand, value: exp.Expr) -> Operand:
        """Apply the cast that Spark gives a string column which is compared with an integer or a date."""
        constant = self.comparisons.constant(value) if key.type == "string" else None
        if (
            not constant
            or is_narrow_number(self.keys.parsed.tokens_of(value))
            or is_on(self.keys.setting, TIMES_AS_TEXT)
        ):
            return key
        function = {"integer": "bigint", "long": "bigint", "date": "to_date"}.get(str(constant.type))
        return (function and self.keys.called(function, key)) or key

    def _between_columns(self, left: Operand, operator: str, right: Operand, negated: bool) -> Expression:
        type_ = common_type([left.type, right.type])
        is_absent = operator == "<=>" and self.keys.may_be_absent
        if type_ is None or is_absent or not (left.column.is_plain and right.column.is_plain):
            return all_of(Opaque(NOT_WITH_A_CONSTANT, (each.name,)) for each in (left, right))
        if operator != "<=>":
            return Compare(left.column, operator, right.column, type_)
        ours, theirs = IsNull(left.column), IsNull(right.column)
        if not negated:
            return any_of([Compare(left.column, "=", right.column, type_), all_of([ours, theirs])])
        one_null = (all_of([one, replace(other, is_negated=True)]) for one, other in ((ours, theirs), (theirs, ours)))
        return any_of([Compare(left.column, "<>", right.column, type_), *one_null])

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
        if not (key := self.keys.of(left)):
            key, operator, right = self.keys.of(right), _MIRRORED.get(operator, operator), left
        if key is None:
            return self._in_expression(node)
        if other := self.keys.of(right):
            return self._between_columns(key, operator, other, negated)
        if negated:
            return any_of([self.comparisons.bind_negated(key, operator, [right]), self._is_null(key)])
        key = key if operator == "<=>" else self._coerced(key, right)
        if operator == "<>":
            return self.comparisons.bind_negated(key, "=", [right])
        return self._with_constants(key, operator, [right])

    def _among_columns(self, left: exp.Expr, values: Sequence[exp.Expr], negated: bool) -> Expression | None:
        """Bind `x IN (a, b, c)`. Spark casts all to one type, so the columns must already share theirs."""
        if not values[0].find(exp.Column):
            return None
        keys = [key for each in values if (key := self.keys.of(each))]
        types = {"long" if each.type in INTEGERS else each.type for each in keys}
        if len(keys) < len(values) or len(types) > 1 or any(each.column.width for each in keys):
            return None
        if other := self.keys.of(left):
            tests = (self._between_columns(other, "<>" if negated else "=", key, False) for key in keys)
        else:
            bind = self.comparisons.bind_negated if negated else self.comparisons.bind
            tests = (bind(key, "in", [left]) for key in keys)
        return (all_of if negated else any_of)(tests)

    def _member(self, node: exp.Expr, left: exp.Expr, values: Sequence[exp.Expr], negated: bool = False) -> Expression:
        if among_columns := self._among_columns(left, values, negated):
            return among_columns
        if key := self.keys.of(left):
            return (self.comparisons.bind_negated if negated else self._with_constants)(key, "in", values)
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

    def _like(self, node: exp.Like | exp.ILike, escaped: exp.Expr | None, negated: bool) -> Expression:
        key, pattern, operator = self.keys.of(node.this), node.expression, node.key
        if key and operator == "ilike":
            key = self.keys.called("lower", key)
        character = "".join(token.text for token in self.keys.parsed.tokens_of(escaped)[-1:]) if escaped else "'\\'"
        if key is None or len(character) != len("'!'") or character[1] in "%_":
            return self._in_expression(node)
        if negated:
            return self.comparisons.bind_negated(key, operator, [pattern], character[1])
        # In `NOT LIKE ANY`, the NOT applies to each pattern, so an outer one doesn't cancel it.
        is_any = isinstance(pattern, exp.Any) and isinstance(pattern.this, exp.Tuple) and not node.args.get("negate")
        patterns = pattern.this.expressions if is_any else [pattern]
        return any_of(self.comparisons.bind(key, operator, [each], character[1]) for each in patterns)

    def _call(self, node: exp.Expr, negated: bool) -> Expression:
        bind = self.comparisons.bind_negated if negated else self.comparisons.bind
        if isinstance(node, exp.RegexpLike) and not negated and (key := self.keys.of(node.this)):
            return bind(key, "rlike", [node.expression])
        match self._function(node), [*node.iter_expressions()]:
            case name, [column, text] if name in AFFIXES and (key := self.keys.of(column)):
                return bind(key, name, [text])
            case "array_contains", [array, value] if key := self.keys.elements_of(array):
                return bind(key, "element", [value])
            case _ if negated:
                return self._opaque(node, "NOT rules out too few values to prune")
            case "array_contains", [array, value] if self._function(array) == "array":
                return self._in_array(node, value, array.expressions)
            case "array_contains", [exp.Placeholder() as array, value]:
                return self._in_array(node, value, [array])
            case "arrays_overlap", [array, values] if self._function(values) == "array":
                if key := self.keys.elements_of(array):
                    return bind(key, "element", values.expressions)
        return self._opaque(node, "Spark evaluates this kind of predicate on every file")

    def _function(self, node: exp.Expr) -> str:
        """Return a function's name as it is written, since sqlglot gives several functions one node."""
        tokens = self.keys.parsed.tokens_of(node)
        return tokens[0].keyword if isinstance(node, exp.Func) and len(tokens) > 2 and tokens[1].text == "(" else ""

    def _in_array(self, node: exp.Expr, value: exp.Expr, values: Sequence[exp.Expr]) -> Expression:
        key = self.keys.of(value)
        # The array functions coerce by other rules than IN, so the leaf only rules values out.
        return all_of([self._with_constants(key, "in", values), Opaque()]) if key else self._in_expression(node)

    def _in_expression(self, node: exp.Expr) -> Expression:
        return self._opaque(node, "it is inside an expression. add_computed_index() of that expression would help")

    def _opaque(self, node: exp.Expr, reason: str) -> Expression:
        return Opaque(reason, self.keys.named_in(node))
