"""An exact index over a Spark SQL expression. These checks need no JVM."""

from functools import lru_cache

from airflow_provider_ariadne.core.expressions.lexer import names_in
from airflow_provider_ariadne.core.kinds.base import ColumnIndex, Extraction
from airflow_provider_ariadne.core.kinds.specs import Computed
from airflow_provider_ariadne.core.schema.model import Schema
from airflow_provider_ariadne.core.schema.scalars import scalar_from_json


class ComputedIndex(ColumnIndex[Computed]):
    def extraction(self, schema: Schema) -> Extraction:
        """Return the expression and its type, which is `void` until an update has analysed it."""
        self._require_new_name(schema)
        require_columns(self.spec.sql_expression, schema)
        type_ = self._key_type(scalar_from_json(self.computed_type)) if self.computed_type else "void"
        return Extraction(type_, expression=self.spec.sql_expression)

    def inputs(self, schema: Schema) -> Schema:
        return columns_named_in(self.spec.sql_expression, schema)

    def is_valid_after(self, old: Schema, new: Schema) -> bool:
        return set(self.inputs(old).fields) == set(self.inputs(new).fields)


def columns_named_in(sql: str, schema: Schema) -> Schema:
    """Return the top-level columns that an expression may read."""
    return schema.only(names_in(sql))


@lru_cache(256)
def require_columns(sql: str, schema: Schema) -> None:
    from sqlglot import exp, parse_one

    tree = parse_one(sql, dialect="spark")
    if not tree.find(exp.Lambda):
        for column in tree.find_all(exp.Column):
            schema.resolve(column.parts[0].name)
