"""The "latest version" operator, which sits above a plain scan of a temporal dataset's stored rows.

`pruning` narrows the scan without losing any key's successor. `arrow` and `spark` then keep each key's latest row.
"""

import re
from collections.abc import Iterable

from airflow_provider_ariadne.core.errors import UnreadableFileError

_CAUSE = "it has a delete whose ordering column is NULL, which could have come before or after the key's other versions"
_ADVICE = (
    "Order by a column that every change has, such as the feed's own commit time (TimestampColumnName in AWS DMS)."
)


class UnorderedDeleteError(UnreadableFileError):
    """A change log has a delete that can't be ordered among its key's versions."""

    @classmethod
    def in_files(cls, index: str, urls: Iterable[str]) -> UnreadableFileError:
        return cls.listing(index, dict.fromkeys(urls, _CAUSE), _ADVICE)

    @classmethod
    def reported_by_spark(cls, index: str, error: Exception) -> UnreadableFileError | None:
        """Recognize the error in the message of a failed Spark job."""
        found = re.search(rf"can't read 1 file\(s\): (.*?): {re.escape(_CAUSE)}", str(error))
        return cls.in_files(index, [found[1]]) if found else None
