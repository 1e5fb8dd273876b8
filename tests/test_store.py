import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cmbhpc import open_dataset
from cmbhpc.errors import StoreError
from cmbhpc.store.files import atomically, read_json, write_json
from cmbhpc.store.run import Product, RunFolder
from cmbhpc.store.shards import Rows, ShardWriter
from cmbhpc.store.tensors import load_tensors, save_tensors


def write(folder, table, sizes):
    writer, parts = ShardWriter(folder), np.split(table, np.cumsum(sizes)[:-1])
    shards = [writer.ensure(i, lambda p=part: Rows({"x": p})) for i, part in enumerate(parts)]
    writer.finish(shards, units={"x": "m"}, constants={}, facts={})


@given(sizes=st.lists(st.integers(0, 6), min_size=1, max_size=5).filter(sum), data=st.data())
def test_indexing_is_numpys(tmp_path_factory, sizes, data):
    folder, count = tmp_path_factory.mktemp("rows"), sum(sizes)
    table = np.arange(3.0 * count).reshape(count, 3)
    write(folder, table, sizes)
    row = st.integers(-count, count - 1)
    index = data.draw(st.slices(count) | row | st.lists(row, min_size=1))
    column = open_dataset(folder)["x"]
    assert np.array_equal(column[index], table[index])
    assert np.array_equal(column[index, 1:], table[index, 1:])


def test_nan_is_never_stored(tmp_path):
    with pytest.raises(StoreError, match="not finite"):
        write(tmp_path, np.array([1.0, np.nan]), [2])
    assert not list(tmp_path.rglob("*.h5"))


def test_a_newer_format_is_refused(tmp_path):
    write(tmp_path, np.ones(2), [2])
    manifest = tmp_path / "manifest.json"
    write_json(manifest, read_json(manifest) | {"format_version": 99})
    with pytest.raises(StoreError, match="upgrade cmbhpc"):
        open_dataset(tmp_path)


def test_a_failed_write_leaves_the_old_file(tmp_path):
    def fail():
        with atomically(tmp_path / "a") as partial:
            partial.write_text("new")
            raise OSError("disk full")

    (tmp_path / "a").write_text("old")
    with pytest.raises(OSError, match="disk full"):
        fail()
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("a", "old")]


@given(place=st.floats(0, 1, exclude_max=True), truncate=st.booleans())
def test_damaged_tensors_are_never_misread(tmp_path_factory, place, truncate):
    path = tmp_path_factory.mktemp("tensors") / "a.safetensors"
    save_tensors(path, {"a": np.arange(40.0)}, {"b": 1})
    assert load_tensors(path)[1] == {"b": 1}
    content = bytearray(path.read_bytes())
    at = int(place * len(content))
    content[at] ^= 4
    path.write_bytes(content[:at] if truncate else content)
    with pytest.raises(StoreError, match="damaged"):
        load_tensors(path)


def make(run, product, text):
    with run.producing(product) as folder:
        if not (folder / "content").exists():
            (folder / "content").write_text(text)
        run.finish(product, (folder / "content").read_text(), "")
    return (folder / "content").read_text()


def test_other_settings_are_set_aside_and_come_back(tmp_path):
    run, (first, second) = RunFolder(tmp_path), (Product("a", "x", "a", {"n": n}) for n in (1, 2))
    make(run, first, "one")
    assert "n was 1, is now 2" in run.mismatch(second)
    assert make(run, second, "two") == "two"
    assert make(run, first, "not made again") == "one"
    assert [path.read_text() for path in tmp_path.glob("superseded/*/a/content")] == ["two"]


def test_a_changed_input_outdates_what_was_made_from_it(tmp_path):
    run, source = RunFolder(tmp_path), Product("a", "make a", "a", {})
    derived = Product("b", "make b", "b", {}, (source,))
    with pytest.raises(StoreError, match="cmbhpc make a"):
        make(run, derived, "b")
    make(run, source, "a")
    make(run, derived, "b")
    assert run.is_done(derived)
    run.finish(source, "another checksum", "")
    assert not run.is_done(derived)


def test_a_users_own_files_are_not_overwritten(tmp_path):
    (tmp_path / "a").mkdir()
    (tmp_path / "a/content").write_text("mine")
    with pytest.raises(StoreError, match="unknown settings"):
        make(RunFolder(tmp_path), Product("a", "x", "a", {}), "new")


def test_two_jobs_cannot_write_one_product(tmp_path):
    other = (
        "import sys, pathlib; from cmbhpc.store.run import *;"
        "RunFolder(pathlib.Path(sys.argv[1])).producing(Product('a', 'x', 'a', {})).__enter__()"
    )
    with RunFolder(tmp_path).producing(Product("a", "x", "a", {})):
        done = subprocess.run([sys.executable, "-c", other, tmp_path], capture_output=True)
    assert b"another job is writing" in done.stderr
