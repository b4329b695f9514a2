"""Limits on how much of this process's memory an answer may take."""

from dataclasses import dataclass, field

from airflow_provider_ariadne.core.errors import LimitExceededError

MOST_ROWS = 10_000_000
MOST_BYTES = 2 * 2**30


@dataclass(frozen=True)
class Budget:
    rows: int = field(default_factory=lambda: MOST_ROWS)
    bytes: int = field(default_factory=lambda: MOST_BYTES)

    def check(self, rows: int, size: int) -> None:
        if rows > self.rows or size > self.bytes:
            raise LimitExceededError(
                f"This lookup returns at most {self.rows:,} rows and {self.bytes:,} bytes. "
                "Use select() or limit(), or to_batches() or join() for more."
            )
