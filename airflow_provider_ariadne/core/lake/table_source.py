"""A Delta or Iceberg table as a source, whose log lists the data files."""

from dataclasses import dataclass

from airflow_provider_ariadne.core.errors import InvalidArgumentError, SourceNotFoundError, UnsupportedSourceError
from airflow_provider_ariadne.core.lake.sources import PartitionFilter, SourceFiles
from airflow_provider_ariadne.core.log.snapshot import Snapshot
from airflow_provider_ariadne.core.log.source import SourcePath
from airflow_provider_ariadne.core.tables.logs import current_snapshot, table_format_at


@dataclass
class TableSource:
    snapshot: Snapshot
    path: SourcePath

    def list(self, only: PartitionFilter | None) -> SourceFiles:
        try:
            table = current_snapshot(self.snapshot.stored.storage, self.snapshot.definition, self.path)
        except SourceNotFoundError:
            if self.snapshot.definition.table:
                raise
            return SourceFiles({}, exists=False)
        return SourceFiles(table.stats, table=table)

    def exists(self) -> bool:
        return self.list(None).exists

    def check(self) -> None:
        format_ = self.snapshot.definition.format
        if self.path.glob:
            raise InvalidArgumentError(f"A table's source is its folder, not a pattern such as {self.path.url}.")
        if not self.path.name and (found := table_format_at(self.snapshot.stored.storage, self.path.root)) != format_:
            # With UniForm, a Delta table has Iceberg metadata too.
            is_uniform = found == "delta" and self.exists()
            if not is_uniform and (found or self.snapshot.stored.storage.list(self.path.root)):
                raise UnsupportedSourceError(
                    f"{self.path.root} is not the folder of a table in the format {format_!r}. "
                    "Give that folder, or leave the format out."
                )
