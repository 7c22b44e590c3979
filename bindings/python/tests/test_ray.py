import itertools
import os
import runpy
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import frit
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    """The example, connected to a cluster of its own that speaks to nothing outside this machine."""
    home = tmp_path_factory.mktemp("home")
    # The example turns Ray's probes off. So does this, so that a fault in the example still reaches nothing.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    environment = {
        "HOME": str(home),
        "XDG_CACHE_HOME": str(home / "cache"),
        "RAY_USAGE_STATS_ENABLED": "0",
        # On Linux too, this keeps Ray on loopback, and from finding its address by the route to a public DNS server.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_DATA_PARQUET_FOOTER_NUM_ACTORS": "1",  # It would start eight processes for one file.
    }
    with mock.patch.dict(os.environ, environment):
        # Ray reads these when it is imported, which is why that happens only here.
        example = SimpleNamespace(**runpy.run_path(Path(__file__).parent / "../examples/ray_embed.py"))
        assert example.ray.util.get_node_ip_address() == "127.0.0.1"
        example.connect(example.parse(["model", "source", "out"]))
        yield example
        example.ray.shutdown()


@pytest.fixture
def embed(example, models, tmp_path):
    def run(source, *options):
        example.embed(example.parse([str(models / "tiny-embed"), str(source), str(tmp_path / "out"), *options]))
        return pq.read_table(tmp_path / "out")

    return run


@pytest.mark.parametrize("options", [[], ["--address=local"]])
def test_a_local_cluster_starts_with_its_probes_off(example, tmp_path, options):
    def check(*_, **__):
        assert Path("~/ray_bootstrap_config.yaml").expanduser().is_file()
        assert os.environ["RAY_USAGE_STATS_ENABLED"] == "0"

    with (
        mock.patch.dict(os.environ, {"HOME": str(tmp_path)}, clear=True),
        mock.patch.object(example.ray, "init", side_effect=check) as start,
    ):
        example.connect(example.parse(["model", "source", "out", *options]))
        assert os.environ["XDG_CACHE_HOME"] == str(tmp_path / ".cache")
    start.assert_called_once()
    assert not (tmp_path / "ray_bootstrap_config.yaml").exists()


def test_two_actors_give_the_vectors_of_one_process(embed, models, tmp_path):
    texts = [" ".join(words) for words in itertools.product(["a", "bc", "def", "ghij", "", "名前"], repeat=4)]
    rows = pa.table({"id": range(len(texts)), "body": texts})
    pq.write_table(rows, tmp_path / "rows.parquet")

    out = embed(tmp_path / "rows.parquet", "--column=body", "--actors=2").sort_by("id")
    assert out.drop_columns("vector") == rows
    expected = frit.Model(models / "tiny-embed").embed(texts)
    np.testing.assert_array_equal(np.stack(out["vector"].to_numpy()), expected, strict=True)


def test_a_line_that_is_too_long_ends_the_job(embed, tmp_path):
    (tmp_path / "lines.txt").write_text(f"a b\n{'z' * 40}\nc\n")
    with pytest.raises(SystemExit, match=r"^error: cannot embed the row \{'text': 'zzz.* has 42 tokens, but only 32"):
        embed(tmp_path / "lines.txt", "--actors=1")


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"id": [7, 8], "text": ["a", None]}, r"the row \{'id': 8, 'text': None\}: .* text is missing"),
        ({"body": ["a"]}, r"need a column 'text' .* found \['body'\]"),
        ({"text": ["a"], "vector": [1]}, "no 'vector'"),
    ],
)
def test_an_actor_names_what_is_wrong(example, models, columns, message):
    embedder = example.Embedder(models / "tiny-embed", threads=1, column="text", truncate=False)
    with pytest.raises(example.UserCodeException, match=message):
        embedder(pa.table(columns))
