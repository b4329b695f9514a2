"""`make bench` runs every suite, and `make bench ARGS="lookups joins"` only those. `plot` draws the results."""

import sys

if __name__ == "__main__":
    from benchmarks import included
    from benchmarks.advice import advice
    from benchmarks.as_of import as_of, as_of_in_spark
    from benchmarks.cluster import cluster, million_files
    from benchmarks.covered import COVERED
    from benchmarks.latency import appended, s3, serving
    from benchmarks.no_jvm import engines, streaming, unpruned
    from benchmarks.plot import plot
    from benchmarks.suites import SUITES
    from benchmarks.tables import tables
    from benchmarks.text import large_text, text

    by_name = {
        suite.__name__: suite
        for suite in (
            *SUITES,
            *included.SUITES,
            *COVERED,
            as_of,
            as_of_in_spark,
            s3,
            serving,
            appended,
            advice,
            tables,
            text,
            large_text,
            engines,
            unpruned,
            streaming,
            cluster,
            million_files,
            plot,
        )
    }
    if unknown := set(sys.argv[1:]) - set(by_name):
        sys.exit(f"Unknown suite {min(unknown)!r}. Choose from: {', '.join(by_name)}.")
    for name in sys.argv[1:] or by_name:
        by_name[name]()
