"""Plans the scan of each index that a statement reads, in an order that lets one index's rows prune the next."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache, partial

from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame
from sqlglot import exp

from airflow_provider_ariadne.core.engines.spark.checkpoint import checkpointed
from airflow_provider_ariadne.core.engines.spark.constants import evaluate
from airflow_provider_ariadne.core.engines.spark.estimates import is_worth_reading
from airflow_provider_ariadne.core.engines.spark.reader import SPARK_ERRORS
from airflow_provider_ariadne.core.engines.spark.session import setting_of
from airflow_provider_ariadne.core.engines.spark.views import Views
from airflow_provider_ariadne.core.errors import InvalidArgumentError
from airflow_provider_ariadne.core.expressions.leaves import all_of
from airflow_provider_ariadne.core.expressions.tree import Expression, Opaque
from airflow_provider_ariadne.core.keys.frames import FrameKeys, semi_joined
from airflow_provider_ariadne.core.log.definition import Definition
from airflow_provider_ariadne.core.planning.plan import Plan
from airflow_provider_ariadne.core.predicates.syntax.parsed import Parsed
from airflow_provider_ariadne.core.query.bound import BoundScan
from airflow_provider_ariadne.core.query.executor import Consumer, execute
from airflow_provider_ariadne.core.schema.model import Field, Schema, describe, quoted
from airflow_provider_ariadne.core.segments.keys import shares_ordinals
from airflow_provider_ariadne.core.sql.join_keys import JoinKey, own_filters
from airflow_provider_ariadne.core.sql.pushdown import Pushdown, PushdownFinder
from airflow_provider_ariadne.core.sql.rewriting import Rewriting
from airflow_provider_ariadne.core.sql.scopes import Scopes
from airflow_provider_ariadne.core.sql.sides import Sides, SideTooLarge, SideUnavailable
from airflow_provider_ariadne.core.sql.statement import Reference, Statement


@dataclass(frozen=True)
class _Chosen:
    plan: Plan
    rows: DataFrame
    probes: list[FrameKeys]
    is_restricted: bool


@dataclass(frozen=True)
class RewriteOptions:
    """Options for retrying a rewrite of the statement after Spark's analyzer has rejected one."""

    keeps_sides: bool = False
    exploded: frozenset[str] = frozenset()


class Pruning:
    """Analyses a statement against its indexes' definitions, and then prunes scans that have those definitions."""

    def __init__(
        self, statement: Statement, definitions: Mapping[Reference, Definition], views: Views, options: RewriteOptions
    ) -> None:
        self.rewriting, self._options = Rewriting(statement, views), options
        self._scopes = Scopes(statement.parsed, definitions, self._columns_of) if statement.parsed.tree else None
        setting, constants = cache(partial(setting_of, views.spark)), partial(evaluate, self.rewriting.fragment)

        def pushdowns(parsed: Parsed) -> dict[Reference, Pushdown]:
            finder = PushdownFinder(parsed, self._scopes, setting, constants)
            return {reference: finder.find(reference, definition) for reference, definition in definitions.items()}

        try:
            self._pushdowns = pushdowns(statement.parsed)
        except RecursionError:
            self._scopes, reason = None, "the chain of CTEs is too long to analyse"
            self._pushdowns = pushdowns(replace(statement.parsed, unsupported=reason))
        self._sides = self._scopes and Sides(self._scopes, self.rewriting)
        self._scans: dict[Reference, BoundScan] = {}
        self._chosen: dict[Reference, _Chosen] = {}
        self._bytes: dict[Reference, int] = {}

    @property
    def predicates(self) -> dict[Reference, Expression]:
        return {reference: pushdown.predicate for reference, pushdown in self._pushdowns.items()}

    def run(self, scans: Mapping[Reference, BoundScan]) -> list[Plan]:
        self._scans = {reference: self._narrowed(reference, scan) for reference, scan in scans.items()}
        while pending := [reference for reference in scans if reference not in self._chosen]:
            independent = [each for each in pending if len(pending) == 1 or not self._pushdowns[each].join_keys]
            for reference in independent or [min(pending, key=self._priority)]:
                self._choose(reference)
        return [self._chosen[reference].plan for reference in scans]

    def options_after(self, error: AnalysisException) -> RewriteOptions | None:
        """Return the options with which another rewriting could succeed, or None."""
        details, options = error.getMessageParameters() or {}, self._options
        missing = (details.get("objectName") or details.get("colName") or "").rpartition(".")[2].strip("`").lower()
        holders = sum(missing in pushdown.undecided for pushdown in self._pushdowns.values())
        if holders > 1:
            raise InvalidArgumentError(
                f"Several tables have the exploded column {missing!r}, and this text can't be analysed to tell which "
                "is meant. Write it with plain SELECTs, or use explode() on the array."
            ) from error
        if holders and missing not in options.exploded:
            return replace(options, exploded=options.exploded | {missing})
        # The statement may need more of a table than its rows, such as its full name or a hidden column.
        return replace(options, keeps_sides=True) if self._sides and self._sides.replaced_any else None

    def _columns_of(self, table: str) -> list[str] | None:
        try:
            return self.rewriting.select(["*"], table, []).columns
        except SPARK_ERRORS:
            return None

    def _narrowed(self, reference: Reference, scan: BoundScan) -> BoundScan:
        """Select the columns that the statement may need. It applies its own filters, so the scan has no `where`."""
        pushdown = self._pushdowns[reference]
        scan = scan.assuming(Schema.of(Field(name, "void") for name in pushdown.assumed))
        names = [name for (name,) in scan.all_columns()]
        if _names_all_its_columns(self.rewriting.parsed):
            names = [name for name in names if name.lower() in self.rewriting.parsed.names]
        columns = (*map(quoted, zip(names)), *pushdown.exploded, *(pushdown.undecided & self._options.exploded))
        return scan.with_spec(columns=columns, sql=self.rewriting.parsed.text)

    def _needs(self, join_key: JoinKey) -> list[Reference]:
        """Return the index references that must be planned before the join's other side can be evaluated."""
        return self._scopes.references_in(join_key.side) if self._scopes else []

    def _waits_for(self, reference: Reference) -> set[Reference]:
        return {each for join_key in self._pushdowns[reference].join_keys for each in self._needs(join_key)}

    def _priority(self, reference: Reference) -> tuple[bool, bool, int]:
        """Order references: those that wait for no other come first, then filtered ones, then smaller ones."""
        pending = self._waits_for(reference) - {reference, *self._chosen}
        waits = any(reference not in self._waits_for(other) for other in pending)
        return waits, not self._is_restricted(reference), self._filtered_bytes(reference)

    def _is_restricted(self, reference: Reference) -> bool:
        pushdown = self._pushdowns[reference]
        return pushdown.is_filtered or any(
            all(each in self._chosen and self._chosen[each].is_restricted for each in self._needs(join_key))
            for join_key in pushdown.join_keys
        )

    def _filtered_bytes(self, reference: Reference) -> int:
        if reference not in self._bytes:
            scan = self._scans[reference]
            rows = scan.latest_prober.rows_that_may_pass(self._pushdowns[reference].predicate)
            self._bytes[reference] = int(scan.dataset.files.sizes[rows.files].sum())
        return self._bytes[reference]

    def _choose(self, reference: Reference) -> None:
        scan, pushdown = self._scans[reference], self._pushdowns[reference]
        probes, unusable = self._probes(reference)
        scan = replace(scan, pushed=all_of([pushdown.predicate, *unusable]), joins=tuple(probes))
        rows, plan = execute(scan, Consumer(lambda scan, rows, plan: rows, does_joins=True))
        self.rewriting.replace_reference(reference, rows)
        plan = replace(plan, notes=pushdown.notes + plan.notes)
        self._chosen[reference] = _Chosen(plan, rows, probes, self._is_restricted(reference))

    def _probes(self, reference: Reference) -> tuple[list[FrameKeys], list[Expression]]:
        """Return the keys of each join's other side, and an opaque leaf for each join that can't prune."""
        scan = self._scans[reference]
        by_side = dict[int, dict[str, JoinKey]]()
        probes, unusable = [], list[Expression]()
        for join_key in self._pushdowns[reference].join_keys:
            if isinstance(reason := scan.prober.column(scan.definition.column_ref(join_key.column)), str):
                unusable.append(Opaque(reason, (join_key.column,)))
            else:
                by_side.setdefault(id(join_key.side), {}).setdefault(join_key.column, join_key)
        for join_keys in by_side.values():
            try:
                probes.append(self._probe(reference, join_keys))
            except SideUnavailable as cause:
                unusable.append(Opaque(f"the other side {cause}", tuple(join_keys)))
        return probes, unusable

    def _probe(self, reference: Reference, join_keys: dict[str, JoinKey]) -> FrameKeys:
        scopes, sides, first = self._scopes, self._sides, next(iter(join_keys.values()))
        assert scopes and sides
        if not set(self._needs(first)) <= set(self._chosen):
            raise SideUnavailable("reads an index whose files are chosen after this one's")
        relation = scopes.relation_at.get(id(first.side))
        aliases = {name: f"key{place}" for place, name in enumerate(join_keys)}
        items = [f"{self._key_text(join_key)} AS {aliases[name]}" for name, join_key in join_keys.items()]
        is_frozen = False
        if relation in scopes.reference_of and relation.is_plain:
            # The other index's files are fixed by now, so its rows are repeatable and only its keys need storing.
            other = self._chosen[scopes.reference_of[relation]]
            if not is_worth_reading(other.plan.bytes_read, self._filtered_bytes(reference)):
                raise SideTooLarge
            rows = semi_joined(other.rows, other.probes, self._scans[scopes.reference_of[relation]].definition)
            filters = own_filters(scopes, relation)
        elif self._options.keeps_sides:
            raise SideUnavailable("can't be replaced by its rows in this statement")
        else:
            rows, filters, is_frozen = sides.frozen(first.side, self._filtered_bytes(reference)), [], True
        try:
            table = self.rewriting.relation(rows, relation.alias if relation else "")
            keys = self.rewriting.select(items, table, filters)
            probe = FrameKeys(keys, aliases, is_stored=True)
            if any(join_key.is_membership for join_key in join_keys.values()):
                _require_same_types(self._scans[reference], probe)
            # Evaluate the keys here, so that a failure only disables pruning and doesn't fail the query.
            if is_frozen and probe.fetch_if_few():
                return probe
            return FrameKeys(checkpointed(keys), aliases, is_stored=True)
        except SPARK_ERRORS:
            raise SideUnavailable("has a key or a filter that fails on some of its rows") from None

    def _key_text(self, join_key: JoinKey) -> str:
        if isinstance(join_key.key, exp.Expr):
            return self.rewriting.text_of(join_key.key)
        return join_key.key if isinstance(join_key.key, str) else f"c{join_key.key}"


def _names_all_its_columns(parsed: Parsed) -> bool:
    """Return whether the statement names every column that it uses, so that the others needn't be read."""
    if parsed.unsupported or not isinstance(parsed.tree, exp.Query):
        return False
    return not (
        any(not isinstance(star.parent, exp.Count) for star in parsed.tree.find_all(exp.Star))
        or any(alias.columns for alias in parsed.tree.find_all(exp.TableAlias))
        or not all(select.expressions for select in parsed.tree.find_all(exp.Select))
        or any(word in parsed.keywords for word in ("table", "identifier", "natural", "pivot", "unpivot"))
        or any(word.kind == "quoted" and not word.name.isidentifier() for word in parsed.tokens)
        or parsed.keywords.count("select") != len([*parsed.tree.find_all(exp.Select)])
    )


def _require_same_types(scan: BoundScan, probe: FrameKeys) -> None:
    """Refuse to prune by an IN subquery of another type. The probe casts as `=` does, and IN has other rules."""
    for key in probe.columns:
        ours = scan.definition.type_of(key.name)
        if not shares_ordinals(ours, key.type):
            raise SideUnavailable(f"has a type mismatch: it gives {describe(key.type)}. Cast it to {describe(ours)}")
