"""Exposes DataFrames to SQL text as temporary views, which last for one `spark.sql` call."""

import re
import uuid
from typing import Any

from pyspark.sql import DataFrame, SparkSession


class Views:
    def __init__(self, spark: SparkSession) -> None:
        self.spark = spark
        self._prefix = f"ariadne_{uuid.uuid4().hex}_"
        self._frames: dict[str, DataFrame] = {}

    def add(self, frame: DataFrame) -> str:
        name = f"{self._prefix}{len(self._frames)}"
        self._frames[name] = frame
        return name

    def sql(self, text: str, arguments: Any = None) -> DataFrame:
        """Run SQL that names added DataFrames. PySpark creates and drops a view for each keyword argument."""
        names = re.compile(self._prefix + r"[0-9]+")
        frames = {name: self._frames[name] for name in names.findall(text)}
        if not frames:
            return self.spark.sql(text, arguments)
        template = names.sub(r"{\g<0>}", text.replace("{", "{{").replace("}", "}}"))
        # Dropping a view uncaches any DataFrame with the same plan. A no-op filter makes the plan unique.
        unique = {name: frame.where(f"'{name}' IS NOT NULL") for name, frame in frames.items()}
        result = self.spark.sql(template, arguments, **unique)
        if (plan := vars(result).get("_plan")) is not None:
            # Connect frees a checkpoint when its DataFrame is collected, and this result refers to them by id alone.
            plan.ariadne_inputs = frames
        return result
