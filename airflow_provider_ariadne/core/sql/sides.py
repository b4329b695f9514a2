"""Evaluates the other side of a join once, and puts the result in its place in the statement."""

from dataclasses import dataclass, field

from pyspark.sql import DataFrame
from sqlglot import exp

from airflow_provider_ariadne.core.engines.spark.checkpoint import checkpointed
from airflow_provider_ariadne.core.engines.spark.estimates import TOO_LARGE, Estimate
from airflow_provider_ariadne.core.engines.spark.reader import SPARK_ERRORS
from airflow_provider_ariadne.core.expressions.lexer import Token, depths
from airflow_provider_ariadne.core.predicates.syntax.parsed import Extent
from airflow_provider_ariadne.core.schema.model import quoted
from airflow_provider_ariadne.core.sql.blocks import Relation
from airflow_provider_ariadne.core.sql.join_keys import own_filters
from airflow_provider_ariadne.core.sql.rewriting import Rewriting
from airflow_provider_ariadne.core.sql.scopes import Scopes, starred

# These names need the original table, so a statement that has one can't use a checkpoint in its place.
_NEED_THE_TABLE = {"_metadata", "input_file_name", "input_file_block_start", "input_file_block_length", "identifier"}


class SideUnavailable(Exception):
    """A join's other side can't be used for pruning. The message completes the sentence "the other side ..."."""


class SideTooLarge(SideUnavailable):
    def __init__(self) -> None:
        super().__init__(TOO_LARGE)


@dataclass
class Sides:
    scopes: Scopes
    rewriting: Rewriting
    # Each side's checkpointed rows, or the reason that it has none, keyed by `id(node)`.
    _results: dict[int, DataFrame | SideUnavailable] = field(default_factory=dict)

    @property
    def replaced_any(self) -> bool:
        return any(isinstance(result, DataFrame) for result in self._results.values())

    def frozen(self, node: exp.Expr, index_bytes: int) -> DataFrame:
        """Evaluate a FROM item (with its own filters), a subquery or a CTE once, and return its stored rows."""
        if id(node) not in self._results:
            try:
                self._results[id(node)] = self._freeze(node, index_bytes)
            except SideTooLarge:
                # Not cached: the same side may be worth reading to prune a larger index.
                raise
            except SideUnavailable as reason:
                self._results[id(node)] = reason
            except SPARK_ERRORS as error:
                cause = str(error).strip().partition("\n")[0]
                self._results[id(node)] = SideUnavailable(f"can't be evaluated by itself ({cause[:200]})")
        result = self._results[id(node)]
        if isinstance(result, SideUnavailable):
            raise result
        return result

    def _freeze(self, node: exp.Expr, index_bytes: int) -> DataFrame:
        scopes, rewriting = self.scopes, self.rewriting
        ctes = self._standalone(node)
        for cte in ctes:
            # All uses of a CTE must see the same rows.
            if len(scopes.ctes.uses(cte)) > 1:
                self.frozen(cte, index_bytes)
        if relation := scopes.relation_at.get(id(node)):
            tokens = scopes.parsed.tokens_of(node)
            if not tokens or node.args.get("joins") or isinstance(node, exp.Lateral):
                raise SideUnavailable("is not a table or a subquery that stands by itself")
            rows = rewriting.select(["*"], rewriting.text_of(node), own_filters(scopes, relation), ctes)
            rows = self._kept(self._narrowed(relation, rows), index_bytes)
            rewriting.replace(Extent.of(tokens), rewriting.relation(rows, relation.alias))
            return rows
        tokens = self._subquery(node.parent if node.arg_key == "query" else node)
        rows = rewriting.select(["*"], rewriting.text_of_tokens(tokens), [], ctes)
        if not isinstance(node, exp.CTE):
            rows = rows.toDF(*(f"c{place}" for place in range(len(rows.columns))))
        rows = self._kept(rows, index_bytes)
        rewriting.replace(Extent.of(tokens), f"(SELECT * FROM {rewriting.relation(rows, '')})")
        return rows

    def _standalone(self, node: exp.Expr) -> list[exp.CTE]:
        """Return the CTEs needed to run the node on its own, or raise `SideUnavailable` if it can't be."""
        scopes = self.scopes
        if _NEED_THE_TABLE & scopes.parsed.names:
            raise SideUnavailable("can't be stored, as the statement uses file metadata or IDENTIFIER")
        ctes = scopes.ctes.needed_by(node)
        if not all(scopes.ctes.is_plain(cte) and scopes.parsed.tokens_of(cte) for cte in ctes):
            raise SideUnavailable("uses a CTE that is recursive, or whose name is defined twice")
        if not all(map(scopes.is_closed, [node, *ctes])):
            raise SideUnavailable("depends on the rows of the query around it")
        return ctes

    def _subquery(self, node: exp.Expr | None) -> list[Token]:
        """Return the tokens of the node's trailing `(...)`, or raise `SideUnavailable`."""
        tokens = self.scopes.parsed.tokens_of(node) if node else []
        if not tokens or tokens[-1].text != ")":
            raise SideUnavailable("is not a subquery that stands by itself")
        return tokens[max(place for place, depth in enumerate([0, *depths(tokens[:-1])]) if not depth) :]

    def _narrowed(self, relation: Relation, rows: DataFrame) -> DataFrame:
        """Drop the columns that the statement can't be using."""
        block = self.scopes.block_of[relation]
        for star in (each for each in block.select.find_all(exp.Star) if not isinstance(each.parent, exp.Count)):
            item = star.parent if isinstance(star.parent, exp.Column) else star
            owner = self.scopes.blocks[id(star.find_ancestor(exp.Select))]
            if relation in (starred(owner, item) or [relation]):
                return rows
        if any(not join.names for join in block.shared) or not block.select.expressions:
            return rows
        return rows.selectExpr(*(quoted([name]) for name in rows.columns if name.lower() in self.scopes.parsed.names))

    def _kept(self, rows: DataFrame, index_bytes: int) -> DataFrame:
        if rows.isStreaming:
            raise SideUnavailable("is a stream. Use join_stream()")
        if len({name.lower() for name in rows.columns}) < len(rows.columns):
            raise SideUnavailable("has two columns of one name")
        if not (estimate := Estimate.of(rows)).is_worth_keeping(index_bytes):
            raise SideTooLarge
        # Evaluate now, unless the rows are local: an error in a row that the statement never needs must not reach it.
        return checkpointed(rows, eager=not estimate.is_on_driver)
