"""Recognizes deterministic expressions, and those that only increase with the current time."""

import re
from collections.abc import Callable, Collection, Sequence
from itertools import pairwise

from sqlglot import exp

from airflow_provider_ariadne.core.errors import InvalidArgumentError
from airflow_provider_ariadne.core.expressions.lexer import Token
from airflow_provider_ariadne.core.kinds.specs import Computed
from airflow_provider_ariadne.core.predicates.syntax.parsed import Extent, Parsed, marker_name
from airflow_provider_ariadne.core.schema.model import Schema

# An allowlist of deterministic scalar functions and keywords. Any other name could be a UDF.
_STABLE_CALLS = frozenset(
    """
    and or not in between like ilike rlike regexp any all some case when then else from as is div escape
    cast try_cast decimal dec numeric char varchar bigint int smallint tinyint double float string binary boolean
    coalesce if ifnull nullif nvl nvl2 isnull isnotnull isnan nanvl greatest least
    abs ceil ceiling floor round bround mod pmod pow power sqrt exp ln log log10 log2 sign negative
    try_add try_subtract try_multiply try_divide shiftleft shiftright
    lower upper lcase ucase initcap trim ltrim rtrim btrim lpad rpad left right substr substring substring_index
    concat concat_ws length char_length len instr locate position replace translate reverse repeat split split_part
    contains startswith endswith regexp_like regexp_extract regexp_replace format_string ascii chr
    hex unhex base64 unbase64 encode md5 sha sha1 sha2 crc32 hash xxhash64 get_json_object
    date timestamp to_date to_timestamp try_to_timestamp to_timestamp_ntz to_timestamp_ltz make_date make_timestamp
    date_add date_sub dateadd datediff date_diff add_months last_day next_day trunc date_trunc date_format date_part
    extract year quarter month weekofyear day dayofmonth dayofweek dayofyear weekday hour minute second
    from_unixtime from_utc_timestamp to_utc_timestamp timestamp_seconds timestamp_millis timestamp_micros
    unix_date unix_seconds unix_millis unix_micros date_from_unix_date make_interval make_dt_interval make_ym_interval
    array array_contains arrays_overlap array_size size cardinality element_at try_element_at map_contains_key
    struct named_struct exists forall filter transform
    """.split()  # noqa: SIM905
)
# Functions whose result depends on more than the row. Spark calls many of them deterministic.
_UNSTABLE_CALL = re.compile(
    r"rand|randn|randstr|random|uniform|uuid|shuffle|now|curdate|localtime|localtimestamp|user|version|"
    r"(current|session|input_file)_\w+|monotonically_increasing_id|spark_partition_id|(try_)?reflect|java_method|"
    r"aes_encrypt|identifier"
)
_CLOCK_KEYWORD = re.compile(r"current_(date|time|timestamp)|localtime(stamp)?")
_NOT_COMPUTABLE = (exp.Query, exp.Window, exp.Placeholder, exp.Parameter, exp.Star)
_USER_KEYWORDS = ("current_user", "session_user", "user")
_MOVING_DATE = re.compile(r"\b(now|today|tomorrow|yesterday)\b", re.IGNORECASE)


def is_deterministic(node: exp.Expr, parsed: Parsed) -> bool:
    """Return whether an expression in a query is known to be deterministic. An unknown function may be a UDF."""
    tokens = parsed.tokens_of(node)
    if not tokens or node.find(exp.Query, exp.Window, exp.Star) or _unstable_part(tokens, parsed, _USER_KEYWORDS):
        return False
    return all(
        token.keyword in _STABLE_CALLS and not (place and tokens[place - 1].text == ".")
        for place, (token, following) in enumerate(pairwise(tokens))
        if token.name and following.text == "("
    )


def require_deterministic(spec: Computed, schema: Schema) -> None:
    """Validate that a computed column is deterministic.

    Spark checks unknown functions later. The schema is empty until it has been inferred.
    """
    parsed = Parsed.of(spec.sql_expression)
    tree, cause = parsed.tree, parsed.unsupported
    if tree and (isinstance(tree, exp.Alias) or tree.find(*_NOT_COMPUTABLE)):
        cause = "it must be one expression over the columns of a single row"
    elif tree:
        texts = {each.meta.get("start") for each in tree.find_all(exp.Literal) if _stays_text(each)}
        texts |= {each.start for each in parsed.tokens if not _MOVING_DATE.match(each.text.lstrip("rR").strip("'\" "))}
        columns = [name.lower() for name in schema.names] or ["user"]
        part = _unstable_part(parsed.tokens, parsed, columns, texts)
        cause = f"{part} is not deterministic" if part else ""
    if cause:
        raise InvalidArgumentError(f"Can't compute {spec.name!r} from {spec.sql_expression!r}: {cause}.")


def _unstable_part(
    tokens: Sequence[Token], parsed: Parsed, columns: Collection[str], texts: Collection[object] = ()
) -> str:
    """Return the first token that is known to be nondeterministic, or "".

    Names in `columns` aren't taken for keywords, nor the strings at the offsets `texts` for dates such as 'today'.
    """
    keywords = ["", *(token.keyword for token in tokens), "", ""]
    for place, token in enumerate(tokens):
        before, keyword, *after = keywords[place : place + 4]
        text = token.text if token.kind == "string" and token.start not in texts else ""
        if keyword == "?" or before == ":":
            text = str(parsed.named_arguments.get(token.name or marker_name(token)))
        is_keyword = before != "." and keyword not in columns
        if (
            _MOVING_DATE.search(text)
            or (after[0] == "(" and _UNSTABLE_CALL.fullmatch(keyword))
            or (is_keyword and (_CLOCK_KEYWORD.fullmatch(keyword) or keyword in _USER_KEYWORDS))
            or [keyword, *after] == ["unix_timestamp", "(", ")"]
        ):
            return token.text
    return ""


def _stays_text(literal: exp.Literal) -> bool:
    """Return whether a string literal is safe from a cast to a date: it is a CASE result or a `concat` argument."""
    return isinstance(literal.parent, exp.If | exp.Case | exp.Concat) and not literal.find_ancestor(exp.Cast)


_DATE, _TIME = "current_date|curdate", "current_timestamp|now"
_FIXED_UNITS = "week|day|hour|minute|second"


def _rising(clocks: str, units: str) -> str:
    """Return a regex for the current time plus or minus constants. It matches tokens that each end in a space."""
    unit = f"(?:{units})s?"
    call = r"(?:(?:date_add|date_sub|dateadd|add_months|last_day|trunc|to_date|date|cast) )?\( "
    call_with_unit = rf"date_trunc \( '\w+' , |(?:date_add|dateadd|timestampadd) \( {unit} , (?:- )?\d+ , "
    interval = rf"interval (?:'-?\d+ {unit}' |(?:(?:- )?(?:\d+|'-?\d+') {unit} )+)"
    rest = rf"[-+,()?] |\d+ |: \w+ |, '\w+' |{interval}|(?:as|: :) (?:date|timestamp) "
    return rf"(?:{call}|{call_with_unit})*(?:{clocks}) (?:{rest})*"


# A month before 31 March at 01:00 is earlier than a month before 30 March at 23:00.
_RISING = f"(?:{_rising(_DATE, _FIXED_UNITS + '|month|quarter|year')}|{_rising(_TIME, _FIXED_UNITS)})"
_SORTABLE_FORMAT = r"(?-i:'yyyy(?:[-/]?MM(?:[-/]?dd)?)?')"
_FORMATTED = rf"(?:cast \( )?date_format \( {_RISING}, {_SORTABLE_FORMAT} \) (?:as (?:big)?int \) )?"
_SHAPE = re.compile(rf"(?:year \( )?{_RISING}|{_FORMATTED}", re.IGNORECASE)


def earliest(tokens: Sequence[Token], parsed: Parsed, is_utc: bool, may_be_column: Callable[[str], bool]) -> str | None:
    """Return SQL for a lower bound of an expression such as `current_date() - 7`, or None if it may decrease.

    A DataFrame may run on any later day, so today's value is only a lower bound.
    """
    if not _SHAPE.fullmatch("".join(f"{token.text} " for token in tokens)):
        return None
    place, clock = next((n, token) for n, token in enumerate(tokens) if re.fullmatch(f"{_DATE}|{_TIME}", token.keyword))
    is_call = [token.text for token in tokens[place + 1 : place + 3]] == ["(", ")"]
    if not is_call and (not clock.keyword.startswith("current_") or may_be_column(clock.keyword)):
        return None
    if is_utc or re.fullmatch(_DATE, clock.keyword):
        return parsed.fragment(tokens)
    # Spark adds days in local time, which goes back when summer time ends.
    extent = Extent(clock.start, tokens[place + 2].end if is_call else clock.end)
    return parsed.fragment(tokens, [(extent, "(now() - INTERVAL 1 DAY)")])
