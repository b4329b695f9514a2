"""A Delta or Iceberg table as a source, whose log lists the data files."""

from dataclasses import dataclass

from airflow_provider_ariadne.core.errors import InvalidArgumentError, SourceNotFoundError, UnsupportedSourceError
from airflow_provider_ariadne.core.lake.sources import Listing, PartitionFilter
from airflow_provider_ariadne.core.log.snapshot import Snapshot
from airflow_provider_ariadne.core.log.source import SourcePath
from airflow_provider_ariadne.core.storage.listed import Listed
from airflow_provider_ariadne.core.tables.logs import current_snapshot, table_format_at


@dataclass
class TableSource:
    snapshot: Snapshot
    path: SourcePath

    def list(self, only: PartitionFilter | None) -> Listing:
        try:
            table = current_snapshot(self.snapshot.stored.storage, self.snapshot.definition, self.path)
        except SourceNotFoundError:
            if self.snapshot.definition.table:
                raise
            return Listing(Listed(), missing_sources=(self.path.url,))
        return Listing(table.stats, table=table)

    def exists(self) -> bool:
        return not self.list(None).missing_sources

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
