"""Rewrites the user's statement, replacing some of its tables with temporary views."""

from collections.abc import Sequence
from typing import Any

from pyspark.sql import DataFrame
from sqlglot import exp

from airflow_provider_ariadne.core.engines.spark.views import Views
from airflow_provider_ariadne.core.expressions.lexer import Token
from airflow_provider_ariadne.core.predicates.syntax.parsed import Extent
from airflow_provider_ariadne.core.schema.model import quoted
from airflow_provider_ariadne.core.sql.statement import Reference, Statement


class Rewriting:
    """A statement's text with the replacements made so far. It runs the whole or a part of it in Spark."""

    def __init__(self, statement: Statement, views: Views) -> None:
        self.parsed, self.views = statement.parsed, views
        self._edits = dict.fromkeys(statement.qualifiers, "")

    def relation(self, frame: DataFrame, alias: str) -> str:
        """Return SQL that names the DataFrame. An alias goes in parentheses, so that the user's own may follow."""
        view = self.views.add(frame)
        return f"({view} AS {quoted([alias])})" if alias else view

    def replace(self, extent: Extent, text: str) -> None:
        self._edits[extent] = text

    def replace_reference(self, reference: Reference, frame: DataFrame) -> None:
        self.replace(reference.extent, self.relation(frame, "" if reference.is_bare else reference.name))

    def text_of(self, node: exp.Expr) -> str:
        return self.text_of_tokens(self.parsed.tokens_of(node))

    def text_of_tokens(self, tokens: Sequence[Token]) -> str:
        return self.parsed.fragment(tokens, self._edits.items())

    def select(
        self, items: Sequence[str], relation: str, filters: Sequence[exp.Expr], ctes: Sequence[exp.CTE] = ()
    ) -> DataFrame:
        with_ = f"WITH {', '.join(map(self.text_of, ctes))} " if ctes else ""
        where = " WHERE " + " AND ".join(f"({self.text_of(node)})" for node in filters) if filters else ""
        return self.fragment(f"{with_}SELECT {', '.join(items)} FROM {relation}{where}")

    def fragment(self, text: str) -> DataFrame:
        return self.views.sql(text, self.parsed.named_arguments or None)

    def whole(self) -> DataFrame:
        arguments: Any = self.parsed.arguments
        if isinstance(arguments, list):
            # Drop the arguments whose `?` markers were in a replaced subquery.
            starts = (marker.start for marker in self.parsed.markers)
            gone = {place for place, at in enumerate(starts) if any(start <= at < end for start, end in self._edits)}
            arguments = [value for place, value in enumerate(arguments) if place not in gone]
        return self.views.sql(self.parsed.edited(Extent(0, len(self.parsed.text)), self._edits.items()), arguments)
