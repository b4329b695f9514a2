"""Chooses each column's kind of index, and writes the command that creates them."""

import re
import shlex
from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from airflow_provider_ariadne.core.advice.estimates import ColumnSample, advise_include
from airflow_provider_ariadne.core.advice.sample import SampledRows, choose_sample, read_sample
from airflow_provider_ariadne.core.engines.spark.session import SparkProvider
from airflow_provider_ariadne.core.errors import InvalidArgumentError, SourceNotFoundError
from airflow_provider_ariadne.core.kinds.base import ColumnIndex
from airflow_provider_ariadne.core.kinds.registry import new_column
from airflow_provider_ariadne.core.kinds.specs import Bloom, Range, Regular, Text
from airflow_provider_ariadne.core.lake.listing import list_files
from airflow_provider_ariadne.core.lake.partitions import partition_of
from airflow_provider_ariadne.core.lake.sources import Listing
from airflow_provider_ariadne.core.log.definition import Definition
from airflow_provider_ariadne.core.log.snapshot import Snapshot
from airflow_provider_ariadne.core.reports import Advice, ColumnAdvice
from airflow_provider_ariadne.core.routes import polars_scan
from airflow_provider_ariadne.core.schema.model import (
    INTEGERS,
    Path,
    Schema,
    SparkType,
    describe,
    find_path,
    kind,
    quoted,
)
from airflow_provider_ariadne.core.segments.keys import is_key_type
from airflow_provider_ariadne.core.storage.threads import CORES, in_parallel
from airflow_provider_ariadne.core.storage.urls import is_local

_KEY_COUNTS = (1, 100, 10_000)
_CLI_FLAGS = {"regular": "--index", "bloom": "--bloom", "range": "--range", "text": "--text"}
# Limits for recommending an index, as shares of the lake: what one key reads, and, unless the user named it, its size.
_MAX_SHARE_READ, _MAX_SHARE_STORED = 0.5, 0.25
# Limits for preferring a bloom or range index to the exact one: the ratio of their sizes, the ratio of the bytes that
# they read, and the extra share of the lake that one key reads.
_MAX_SIZE_RATIO, _MAX_READ_RATIO, _MAX_EXTRA_SHARE = 0.6, 2, 0.03
# Values with this many spaces, commas or quotes on average are searched in, and not looked up whole.
_MIN_BREAKS_IN_PROSE, _ROWS_JUDGED = 5, 1000


def advise(snapshot: Snapshot, columns: Sequence[str], ddl: str | None, spark: SparkProvider) -> Advice:
    """Sample the source of an index that is not yet stored, and recommend a kind of index for each column."""
    listing, source = list_files(snapshot), snapshot.definition.sources[0].url
    if not listing.files:
        raise SourceNotFoundError(f"There is no {snapshot.definition.format} file in {source} to take a sample of.")
    plan, data_bytes = choose_sample(snapshot, listing), sum(stat.size for stat in listing.files.values())
    definition = plan.dataset.definition
    names = dict.fromkeys(_name(definition.schema, path) for path in _paths(definition.schema, columns))
    partition_names = [name for name in names if name.lower() in definition.partition_columns]
    paths = {name: definition.path_of(name) for name in names if name not in partition_names}
    pieces = read_sample(plan, paths, spark) if paths else []
    if paths and not pieces:
        raise InvalidArgumentError(f"The sampled files of {source} have no rows. Ask again once there is data.")
    empty_bytes = sum(file.file.size for file in plan.files.values() if file.rows == 0)

    def advise_column(name: str) -> ColumnAdvice:
        if name in partition_names:
            return _advise_partition_column(name, definition, listing)
        type_, size = definition.type_of(name), data_bytes - empty_bytes
        if type_ == "string" and _is_prose(name, pieces):
            words = new_column(0, Text(name))
            sample = ColumnSample(words, type_, pieces, size)
            shares = map(sample.exact_share, _KEY_COUNTS)
            return ColumnAdvice(name, "string", "text", sample.distinct_keys, sample.index_bytes(words), *shares)
        return _advise_data_column(name, definition, ColumnSample(new_column(0, Regular(name)), type_, pieces, size))

    advice = sorted(in_parallel(advise_column, names, CORES), key=lambda each: each.share_1)
    chosen = [
        each for each in advice if _is_worth_creating(each, definition.type_of(each.name), bool(columns), data_bytes)
    ]
    return Advice(
        source,
        definition.format,
        len(listing.files),
        data_bytes,
        round(sum(piece.bytes for piece in pieces)),
        advice,
        _create_command(snapshot.stored.name, source, definition, ddl, chosen) if chosen else None,
        advise_include(plan, len(listing.files), data_bytes - empty_bytes, spark) if pieces else None,
    )


def index_name(source: str) -> str:
    """Derive an index name from the source's last folder that has no glob pattern."""
    folder = re.split(r"[^/]*[*?\[{]", source)[0].rstrip("/").rpartition("/")[2]
    return re.sub(r"\W+", "_", folder, flags=re.ASCII)[:128] or "lake"


def _paths(schema: Schema, columns: Sequence[str]) -> list[Path]:
    """Return the paths of the named columns, or of every field that can be a key if none is named."""

    def keys_in(struct: Schema, above: Path) -> Iterator[Path]:
        for each in struct.fields:
            path = (*above, each.name)
            if isinstance(each.type, Schema):
                yield from keys_in(each.type, path)
            elif is_key_type(schema.resolve(quoted(path))[1]):
                yield path

    return [ColumnIndex(0, Regular(name)).extraction(schema).path for name in columns] or [*keys_in(schema, ())]


def _name(schema: Schema, path: Path) -> str:
    found = find_path(schema, ".".join(path))
    return ".".join(path) if found and found[0] == path else quoted(path)


def _is_prose(name: str, pieces: Sequence[SampledRows]) -> bool:
    """Return whether a string column holds sentences, log lines or JSON."""
    values = pa.concat_tables(batch.table.select([name])[:_ROWS_JUDGED] for each in pieces for batch in each.batches)
    return bool((pc.mean(pc.count_substring_regex(values[0], r'[\s,"]+')).as_py() or 0) >= _MIN_BREAKS_IN_PROSE)


def _advise_partition_column(name: str, definition: Definition, listing: Listing) -> ColumnAdvice:
    values: set[object] = (
        set(listing.table.partition_values(name, [*listing.files]))
        if listing.table
        else {partition_of(url, definition.sources).values.get(name.lower()) for url in listing.files}
    )
    shares = (min(keys / len(values), 1.0) for keys in _KEY_COUNTS)
    return ColumnAdvice(name, describe(definition.type_of(name)), "partition", len(values), 0, *shares)


def _advise_data_column(name: str, definition: Definition, sample: ColumnSample) -> ColumnAdvice:
    type_, shares = definition.type_of(name), [*map(sample.exact_share, _KEY_COUNTS)]
    chosen, size = "regular", sample.index_bytes(new_column(0, Regular(name)))
    by_range, smaller = sample.range_shares(_KEY_COUNTS), list[Range | Bloom]()
    reads_little_more = all(each <= _MAX_READ_RATIO * exact for each, exact in zip(by_range, shares, strict=True))
    if reads_little_more and by_range[0] <= min(shares[0] + _MAX_EXTRA_SHARE, _MAX_SHARE_READ):
        smaller.append(Range(name))
    elif type_ in ("string", "binary"):
        smaller.append(Bloom(name))
    for spec in smaller:
        if (other := sample.index_bytes(new_column(0, spec))) < _MAX_SIZE_RATIO * size:
            chosen, size, shares = spec.kind, other, by_range if isinstance(spec, Range) else shares
    is_local_parquet = definition.format == "parquet" and is_local(definition.sources[0].root)
    if is_local_parquet and type_ in (*INTEGERS, "date", "string") and len(definition.path_of(name)) == 1:
        # A lookup that needs much of the lake scans it all, since that is quicker.
        least = max(polars_scan.BYTE_COST, polars_scan.STARTUP_COST / sample.data_bytes)
        shares = [1.0 if share >= least and sample.has_pages else share for share in shares]
    return ColumnAdvice(name, describe(type_), chosen, sample.distinct_keys, size, *shares)


def _is_worth_creating(column: ColumnAdvice, type_: SparkType, is_asked_for: bool, data_bytes: int) -> bool:
    # Amounts and measurements are seldom keys.
    is_likely = kind(type_) not in ("float", "double", "decimal") and column.distinct_keys > 0
    is_wanted = is_asked_for or (is_likely and column.index_bytes <= max(_MAX_SHARE_STORED * data_bytes, 2**20))
    return is_wanted and column.kind in _CLI_FLAGS and column.share_1 <= _MAX_SHARE_READ


def _create_command(
    name: str, source: str, definition: Definition, ddl: str | None, columns: Sequence[ColumnAdvice]
) -> str:
    options = [
        ("--source", source),
        *([("--format", definition.format)] if definition.format != "parquet" else []),
        *(("--exclude", glob) for glob in definition.exclude),
        *([("--schema", ddl)] if ddl else []),
        *(("--read-option", f"{option}={value}") for option, value in definition.options),
        *((_CLI_FLAGS[each.kind], each.name) for each in columns),
    ]
    words = (word for pair in options for word in (["=".join(pair)] if pair[1].startswith("-") else pair))
    return shlex.join(["ariadne", "create", name, *words])
