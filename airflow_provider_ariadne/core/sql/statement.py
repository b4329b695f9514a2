"""Classifies a SQL statement, and finds where it names `ariadne.<name>` as a table, and as of which time."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise

from sqlglot import exp

from airflow_provider_ariadne.core.errors import InvalidArgumentError
from airflow_provider_ariadne.core.expressions.lexer import Token, depths, require_short, tokenize
from airflow_provider_ariadne.core.predicates.syntax.parsed import Arguments, Extent, Parsed

NAMESPACE = "ariadne"

_AS_OF = re.compile(r"\bof\b", re.IGNORECASE)
_QUERY_STARTS = ("select", "with", "from", "values", "table", "(")
_EXPLAIN_MODES = ("extended", "formatted", "cost", "codegen", "logical")
_BEFORE_A_READ = ("from", "join", "table", "using")
_ENDS_A_FROM_CLAUSE = ("select", "where", "group", "order", "having", "qualify", "window", "sort", "cluster", "|>")
_BEFORE_A_TARGET = ("into", "overwrite", "update", "exists", "view", "to", "refresh")
# Elsewhere `TABLE x` is a query.
_BEFORE_A_TARGET_TABLE = (
    *("into", "overwrite", "create", "replace", "external", "drop", "alter", "truncate"),
    *("analyze", "cache", "lazy", "uncache", "refresh", "repair", "on"),
)
_TIME_CLAUSES = (["timestamp", "as", "of"], ["system_time", "as", "of"])
_INTERVAL_UNITS = {"year", "month", "week", "day", "hour", "minute", "second", "millisecond", "microsecond", "to"}


@dataclass(frozen=True)
class TimeClause:
    """A constant expression that gives the time, with the arguments of its markers."""

    sql: str
    arguments: Arguments


@dataclass(frozen=True)
class Reference:
    name: str
    extent: Extent
    # Whether the grammar allows no alias here, as after TABLE.
    is_bare: bool
    time: TimeClause | None = field(compare=False)
    # None if the statement couldn't be parsed.
    node: exp.Table | None = field(compare=False)


def mentions_indexes(text: str) -> bool:
    """Return whether the statement may refer to `ariadne.*`. It accepts text of any size, and never raises."""
    if NAMESPACE not in text.lower():
        return False
    tokens = tokenize(text)
    return bool(_qualified_names(tokens)) or table_pattern(tokens) is not None


def table_pattern(tokens: Sequence[Token]) -> str | None:
    """Return the pattern of `SHOW TABLES IN ariadne` as a SQL literal, or None for any other statement."""
    match [token.name.lower() or token.text for token in tokens if token.text != ";"]:
        case ["show", "tables", "in" | "from", "ariadne"]:
            return "'*'"
        case ["show", "tables", "in" | "from", "ariadne", *like, pattern] if like in ([], ["like"]):
            return pattern if pattern[0] in "'\"" else None
    return None


@dataclass(frozen=True)
class Statement:
    parsed: Parsed
    # The `TIMESTAMP AS OF` clauses, which `parsed` lacks, by where their table starts.
    times: Mapping[int, TimeClause]

    @classmethod
    def of(cls, text: str, arguments: Arguments) -> "Statement":
        if not isinstance(text, str) or not text.strip():
            raise InvalidArgumentError(f"sql() takes a statement as Spark SQL text, not {text!r}.")
        if arguments is not None and not isinstance(arguments, dict | list):
            raise InvalidArgumentError("Give args as a dict for :name markers, or as a list for ? markers.")
        require_short(text)
        tokens = tokenize(text) if _AS_OF.search(text) else []
        text, arguments, times = _take_time_clauses(text, tokens, arguments, _qualified_names(tokens))
        return cls(Parsed.of(text, arguments, _query_within), times)

    @property
    def is_query(self) -> bool:
        """Whether it is a query, which `spark.sql` evaluates lazily, and not a command, which runs at once."""
        keywords = self.parsed.keywords
        outer = [keyword for keyword, depth in zip(keywords, depths(self.parsed.tokens), strict=True) if not depth]
        start, pairs = self._verb, [*pairwise(outer)]
        if start == "with":
            start = next((token for before, token in pairs if before == ")" and token not in (",", "as")), "")
        inserts = any(before == "insert" and token in ("into", "overwrite") for before, token in pairs)
        return (start in _QUERY_STARTS or (self._verb == "with" and start in (")", ""))) and not inserts

    @property
    def has_effects(self) -> bool:
        """Whether running it twice could differ from running it once."""
        return not (self.is_query or self.is_description or self._verb == "explain")

    @property
    def is_description(self) -> bool:
        return self._verb in ("describe", "desc", "show")

    @cached_property
    def references(self) -> list[Reference]:
        """The references to indexes, in the order of the text. Raises if the statement would write to one."""
        tokens, tree = self.parsed.tokens, self.parsed.tree
        places = _qualified_names(tokens)
        parsed_tables = tree.find_all(exp.Table) if tree else ()
        nodes = {each.parts[0].meta.get("start"): each for each in parsed_tables if each.parts}
        tables = [place for place in places if tokens[place].start in nodes] if tree else self._in_from_clauses(places)
        is_plain_description = self.is_description and not {"select", "with"} & set(self.parsed.keywords)
        if is_plain_description:
            tables = places[:1]
        for place in () if self.is_description else places:
            self._require_read(place, place in tables)
        return [
            Reference(
                tokens[place + 2].name,
                Extent(tokens[place].start, tokens[place + 2].end),
                is_plain_description or self._takes_no_alias(place),
                self.times.get(tokens[place].start),
                nodes.get(tokens[place].start),
            )
            for place in tables
        ]

    @cached_property
    def qualifiers(self) -> list[Extent]:
        """The `ariadne.` of each column that is written as `ariadne.<name>.<column>`."""
        tokens, names = self.parsed.tokens, {reference.name.lower() for reference in self.references}
        return [
            Extent(tokens[place].start, tokens[place + 2].start)
            for place in _namespaces(tokens)
            if tokens[place + 2].name.lower() in names and self.parsed.keywords[place + 3 : place + 4] == ["."]
        ]

    @property
    def _verb(self) -> str:
        """The first keyword, or "" if the text is all comments."""
        return next(iter(self.parsed.keywords), "")

    def _takes_no_alias(self, place: int) -> bool:
        keywords = self.parsed.keywords
        return keywords[place - 1] in ("table", "like") or keywords[place - 2 : place] == ["table", "("]

    def _in_from_clauses(self, places: list[int]) -> list[int]:
        """Return the token positions that are table names, judging by keywords. For text that sqlglot can't parse."""
        in_from, found, keywords = [False], [], self.parsed.keywords
        for place, keyword in enumerate(keywords):
            before = keywords[place - 1] if place else ""
            starts_a_relation = before in _BEFORE_A_READ or (before in (",", "(") and in_from[-1])
            if starts_a_relation and place in places:
                found.append(place)
            if keyword == "(":
                in_from.append(starts_a_relation)
            elif keyword == ")" and len(in_from) > 1:
                in_from.pop()
            elif keyword in ("from", "join", *_ENDS_A_FROM_CLAUSE):
                in_from[-1] = keyword in ("from", "join")
        return found

    def _require_read(self, place: int, is_table: bool) -> None:
        name, earlier = self.parsed.tokens[place + 2].name, self.parsed.keywords[:place]
        before = earlier[-2:]
        names_a_target = before[1:] == ["table"] and before[0] in _BEFORE_A_TARGET_TABLE
        if names_a_target or before == ["delete", "from"] or (before and before[-1] in _BEFORE_A_TARGET):
            raise InvalidArgumentError(
                f"SQL can only read {NAMESPACE}.{name}. Write with append(), and manage indexes with the catalog."
            )
        if is_table and (self._verb == "cache" or (self._verb in ("create", "alter") and "view" in earlier[:6])):
            raise InvalidArgumentError(
                f"A view can't be defined over {NAMESPACE}.{name}, whose files are chosen anew for each query. "
                "For a view of today's files, use catalog.sql(query).createOrReplaceTempView(name)."
            )


def _namespaces(tokens: Sequence[Token]) -> Iterator[int]:
    """Yield the token positions at which a dotted name starts with `ariadne.<name>`."""
    for place, (first, dot, second) in enumerate(zip(tokens, tokens[1:], tokens[2:], strict=False)):
        is_start = not (place and tokens[place - 1].text == ".")
        if is_start and dot.text == "." and first.name.lower() == NAMESPACE and second.name:
            yield place


def _qualified_names(tokens: Sequence[Token]) -> list[int]:
    """Return the token positions at which a two-part name `ariadne.<name>` starts."""
    return [place for place in _namespaces(tokens) if [each.text for each in tokens[place + 3 : place + 4]] != ["."]]


def _query_within(tokens: Sequence[Token]) -> Sequence[Token] | None:
    """Return the tokens to parse, without EXPLAIN. None for other commands, about which sqlglot logs warnings."""
    keywords = [token.keyword for token in tokens[:2]]
    if keywords[:1] == ["explain"]:
        return _query_within(tokens[2 if keywords[-1] in _EXPLAIN_MODES else 1 :])
    return tokens if keywords and keywords[0] in (*_QUERY_STARTS, "insert", "merge", "create") else None


def _take_time_clauses(
    text: str, tokens: Sequence[Token], arguments: Arguments, references: Sequence[int]
) -> tuple[str, Arguments, dict[int, TimeClause]]:
    """Take the `TIMESTAMP AS OF` clauses off a statement.

    Returns the text with spaces for them, the other markers' arguments, and each clause by its table's start.
    `references` are the places among the tokens at which `ariadne.<name>` starts.
    """
    words, clauses = [token.keyword for token in tokens], {}
    for place in reversed(references):
        after = place + 3 + (words[place + 3 : place + 4] == ["for"])
        if words[after : after + 3] not in _TIME_CLAUSES:
            continue
        first, end = after + 3, _end_of_expression(tokens, after + 3)
        own = arguments
        if isinstance(arguments, list):
            low, high = words[:first].count("?"), words[:end].count("?")
            own, arguments = arguments[low:high], arguments[:low] + arguments[high:]
        start, stop = tokens[place + 3].start, tokens[end - 1].end
        clauses[tokens[place].start] = TimeClause(text[tokens[first].start : stop], own or None)
        text = text[:start] + " " * (stop - start) + text[stop:]
    return text, arguments, clauses


def _end_of_expression(tokens: Sequence[Token], at: int) -> int:
    """Return the place after operands that are joined by operators, where the table's alias may follow."""
    words = [token.keyword or token.kind for token in tokens] + ["", ""]
    while words[at]:
        while words[at] in ("-", "+", ":", "|"):
            at += 1
        if words[at] == "interval":
            at += 1
            while words[at] in ("number", "string") or words[at].removesuffix("s") in _INTERVAL_UNITS:
                at += 1
        else:
            # A function's name before its arguments, or a type before its literal.
            at += words[at].isidentifier() and tokens[at].kind == "name" and words[at + 1] in ("(", "string")
            at += next((count for count, depth in enumerate(depths(tokens[at:]), 1) if depth <= 0), len(words))
        if at > len(tokens):
            break
        if words[at] not in ("-", "+", "*", "/", ":", "|"):
            return at
        at += 1
    raise InvalidArgumentError("TIMESTAMP AS OF needs a time after it, such as '2024-01-31 10:00:00'.")
