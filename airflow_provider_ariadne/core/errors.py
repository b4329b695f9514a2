"""Every error that the library raises on purpose."""

from collections.abc import Mapping


class AriadneError(Exception):
    """The base of all our errors."""


class InvalidArgumentError(AriadneError, ValueError):
    """An argument can't be used as given."""


class UnsupportedTypeError(InvalidArgumentError):
    """Spark or Arrow has no counterpart of a type."""


class LimitExceededError(AriadneError):
    """A stated limit was passed."""


class IndexNotFoundError(AriadneError):
    """The catalog has no index of that name."""


class ColumnNotFoundError(AriadneError):
    """A name matches no column."""


class SchemaMismatchError(AriadneError):
    """A schema or some data differs from the stored schema."""


class IndexNotFoundInNewSchemaError(SchemaMismatchError):
    """A new schema lacks a column that is indexed."""


class FormatMismatchError(AriadneError):
    """The index was created for another file format."""


class UnsupportedJoinTypeError(AriadneError):
    """The join keeps unmatched rows of the index, so no file could be skipped."""


class UnsupportedSourceError(AriadneError):
    """The source is a table or a streaming sink, whose raw files hold dead rows."""


class SourceNotFoundError(AriadneError):
    """A source doesn't exist, all of an index's files are gone, or a file given to `add_file` is."""


class UnreadableFileError(AriadneError):
    """Data files can't be read with the index's schema and options. `files` maps each to its cause."""

    def __init__(self, message: str, files: Mapping[str, str] | None = None, way_out: str = "") -> None:
        super().__init__(message)
        self.way_out = way_out
        self.files = dict(files or {})

    @classmethod
    def listing(cls, index: str, files: Mapping[str, str], way_out: str = "") -> "UnreadableFileError":
        """Return an error whose message names the first few files, and how to fix them."""
        shown = "; ".join(f"{url}: {cause}" for url, cause in sorted(files.items())[:10])
        more = f"; and {len(files) - 10} more" if len(files) > 10 else ""
        way_out = way_out or (
            "Fix them, or take them out with delete_files(). For paths that are never data, use exclude."
        )
        return cls(f"Index {index!r} can't read {len(files)} file(s): {shown}{more}. {way_out}", files, way_out)


class BadFileError(AriadneError):
    """One file doesn't fit. The message is the cause alone; callers gather these into `UnreadableFileError`."""


class FilesChangedError(AriadneError):
    """Data files changed while they were being read."""


class AlreadyRunError(AriadneError):
    """Something failed after a SQL statement had taken effect, so a retry would repeat the effect."""


class CorruptIndexError(AriadneError):
    """Something that the index stored is missing or fails its checksum."""


class UnsupportedFormatVersionError(AriadneError):
    """The index was written by a newer release."""


class StorageError(AriadneError):
    """The disk or the object store failed or refused."""


class CommitConflictError(AriadneError):
    """Other writers invalidated this work. Nothing was committed, so the call can be repeated."""


class CommitUnknownError(StorageError):
    """The store stopped answering during a commit, which may have landed."""


class SparkUnavailableError(AriadneError):
    """The work needs Spark, and Spark can't start or lacks a connector."""


class ForkedProcessError(AriadneError):
    """The work needs a library that the parent of this forked process had already used."""
