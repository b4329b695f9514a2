"""Compares what `advise` estimates with what building each column's index shows."""

import shutil

import numpy as np
import pyarrow.compute as pc
import pyarrow.dataset as ds

from airflow_provider_ariadne.core import Bloom, IndexCatalog, Range, Regular
from benchmarks import lakes
from benchmarks.measure import record, timed

SPECS = {"regular": Regular, "bloom": Bloom, "range": Range}
# How often each number of keys is looked up.
LOOKUPS = {1: 200, 100: 3, 10_000: 1}


def advice():
    catalog, random = IndexCatalog(lakes.HOME / "advised"), np.random.default_rng(7)
    for name, lake in (("flights", lakes.flights()), ("TPC-H", lakes.tpch() / "lineitem")):
        seconds, advised = timed(lambda lake=lake: catalog.advise(lake))
        record(f"Advice on {name}", {"seconds": seconds})
        for column in (each for each in advised.columns if each.kind in SPECS):
            shutil.rmtree(catalog.storage_path, ignore_errors=True)
            index = catalog.create(column.name, sources=[lake], columns=[SPECS[column.kind](column.name)])
            index.update()
            values = ds.dataset(lake).to_table([column.name])[0]
            values = pc.unique(values.cast("large_string") if column.type == "string" else values).drop_null()
            ratios = {"size": column.index_bytes / index.stats().column_stats[column.name].bytes}
            for count, times in LOOKUPS.items():
                times = min(times, max(len(values) // count, 1))
                picks = np.array_split(
                    random.choice(len(values), min(count * times, len(values)), replace=False), times
                )
                read = np.mean([index.explain({column.name: values.take(pick)}).bytes_read for pick in picks])
                ratios[f"share for {count:,}"] = getattr(column, f"share_{count}") * advised.data_bytes / read
            record(f"Advice on {name}: {column.name} ({column.kind}), estimate over fact", ratios)
