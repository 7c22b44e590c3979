import itertools
import runpy
from pathlib import Path
from types import SimpleNamespace

import frit
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    """The example, connected to a cluster of its own that speaks to nothing outside this machine."""
    home = tmp_path_factory.mktemp("home")
    # Without this file Ray asks the clouds' metadata addresses where it runs, even with statistics off.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(home))
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        # On Linux too, this keeps Ray on loopback, and from finding its address by the route to a public DNS server.
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
        patch.setenv("RAY_DATA_PARQUET_FOOTER_NUM_ACTORS", "1")  # It would start eight processes for one file.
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
