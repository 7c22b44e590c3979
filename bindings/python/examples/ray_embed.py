"""Embeds a data set on Ray, and writes its rows, each with a `vector`, as Parquet."""

import argparse
import os
import reprlib
import site
import sys
from pathlib import Path

import frit
import pyarrow as pa  # type: ignore[import-untyped]
import ray
from ray.data import ActorPoolStrategy, SaveMode
from ray.exceptions import RayTaskError, UserCodeException

BATCH_ROWS = 128
FILE_ROWS = 100_000


class Embedder:
    """An actor, which opens the model once and then takes batch after batch."""

    def __init__(self, model: str, threads: int, column: str, truncate: bool) -> None:
        self.model = frit.Model(model, threads=threads)
        self.column = column
        self.truncate = truncate

    def __call__(self, rows: pa.Table) -> pa.Table:
        if self.column not in rows.column_names or "vector" in rows.column_names:
            raise UserCodeException(f"need a column {self.column!r} and no 'vector', but found {rows.column_names}")
        try:
            vectors = self.embed(rows)
        except frit.Error:
            self.name_bad_row(rows)
            raise
        return rows.append_column("vector", vectors)

    def embed(self, rows: pa.Table) -> pa.FixedSizeListArray:
        vectors = self.model.embed(rows[self.column].to_pylist(), truncate=self.truncate)
        return pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1])

    def name_bad_row(self, rows: pa.Table) -> None:
        """frit's error gives an index in the batch, which says nothing about the data set."""
        for index, row in enumerate(rows.to_pylist()):
            try:
                self.embed(rows.slice(index, 1))
            except frit.Error as error:
                raise UserCodeException(f"cannot embed the row {reprlib.repr(row)}: {error}") from None


def parse(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a path or a Hugging Face id")
    parser.add_argument("source", help="Parquet if the name ends in .parquet, or else a text on each line")
    parser.add_argument("out", help="a folder that does not exist yet")
    parser.add_argument("--column", default="text", help="the Parquet column that holds the texts (text)")
    parser.add_argument("--truncate", action="store_true", help="read only the start of a text that is too long")
    parser.add_argument("--actors", type=int, default=2, help="how many copies of the model run (2)")
    parser.add_argument("--threads", type=int, default=1, help="the threads of each actor (1)")
    parser.add_argument("--address", help="a cluster to join, instead of starting a local one")
    options = parser.parse_args(arguments)
    if min(options.actors, options.threads) < 1:
        parser.error("--actors and --threads must be at least 1")
    return options


def stop_probes() -> None:
    """Keeps a cluster that starts here from sending statistics, and from asking the clouds' metadata addresses.

    Ray asks those even with statistics off, unless it finds `~/ray_bootstrap_config.yaml`. In the real home that file
    would mislead other uses of Ray, so the job gets a home of its own.
    """
    # The actors must still find the Hub's cache and the user's packages.
    cache = os.environ.get("XDG_CACHE_HOME") or str(Path.home() / ".cache")
    os.environ.update(XDG_CACHE_HOME=cache, PYTHONUSERBASE=site.getuserbase())

    home = Path(cache, "frit", "ray-home")
    home.mkdir(parents=True, exist_ok=True)
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    os.environ.update(HOME=str(home), USERPROFILE=str(home), RAY_USAGE_STATS_ENABLED="0")


def connect(options: argparse.Namespace) -> None:
    if options.address and options.address != "local":
        ray.init(options.address)
    else:
        stop_probes()
        # The actors keep their CPUs, so reading and writing would wait forever without one more.
        ray.init("local", num_cpus=options.actors * options.threads + 1, include_dashboard=False)


def embed(options: argparse.Namespace) -> None:
    ray.data.DataContext.get_current().raise_original_map_exception = True
    read = ray.data.read_parquet if options.source.rstrip("/").endswith(".parquet") else ray.data.read_text
    # A block goes to one actor, and a whole file may be read as one block.
    rows = read(options.source).repartition(target_num_rows_per_block=BATCH_ROWS)
    embedded = rows.map_batches(
        Embedder,
        fn_constructor_args=(options.model, options.threads, options.column, options.truncate),
        compute=ActorPoolStrategy(size=options.actors),
        num_cpus=options.threads,
        batch_size=None,
        batch_format="pyarrow",
    )
    try:
        embedded.write_parquet(options.out, mode=SaveMode.ERROR, min_rows_per_file=FILE_ROWS)
    except RayTaskError as error:
        sys.exit(f"error: {error.cause}")


if __name__ == "__main__":
    options = parse(sys.argv[1:])
    connect(options)
    embed(options)
