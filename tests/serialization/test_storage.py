"""Saving and loading, and rejection of damaged files."""

import os

import numpy as np
import pytest
from conftest import fast, mixed, wave
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from sklearn.exceptions import NotFittedError

import widefit as wf
from widefit.serialization import container


@pytest.fixture(scope="module")
def model_path(mixed_model, tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "model.wf"
    mixed_model.save(path)
    return path


def test_loaded_model_equals_saved_model(mixed_model, model_path, tmp_path):
    loaded, X = wf.load(model_path), mixed(50, seed=1)[0]
    assert_array_equal(loaded.predict(X), mixed_model.predict(X))
    assert_array_equal(loaded.gradient(X), mixed_model.gradient(X))
    assert vars(loaded).keys() == vars(mixed_model).keys()
    loaded.save(tmp_path / "again.wf")
    assert (tmp_path / "again.wf").read_bytes() == model_path.read_bytes()


@pytest.mark.parametrize(("row_count", "target_count"), [(1, 1), (60, 2), (60, 9), (1200, 1)])
def test_every_kind_of_fit_reloads_identically(row_count, target_count, tmp_path):
    X, y = wave(row_count, noise=0.3)
    model = fast(random_state=np.random.default_rng(0)).fit(X, y[:, None] ** np.arange(1, target_count + 1))
    model.save(tmp_path / "m.wf")
    assert_array_equal(wf.load(tmp_path / "m.wf").predict(X), model.predict(X))


def test_transposed_array_keeps_its_values(tmp_path):
    container.write_tree(tmp_path / "t", {"a": np.arange(6).reshape(2, 3).T})
    assert container.read_tree(tmp_path / "t")["a"].tolist() == [[0, 3], [1, 4], [2, 5]]


@given(st.floats(0, 1, exclude_max=True), st.booleans())
def test_load_rejects_truncated_or_altered_file(model_path, fraction, is_truncated):
    data = bytearray(model_path.read_bytes())
    index = int(fraction**3 * len(data))
    data[index:] = b"" if is_truncated else bytes([data[index] ^ 1]) + data[index + 1 :]
    model_path.with_name("bad.wf").write_bytes(data)
    with pytest.raises(wf.ModelFileError, match=r"bad\.wf"):
        wf.load(model_path.with_name("bad.wf"))


@pytest.mark.parametrize(
    ("part", "key", "change"),
    [("map", "column", lambda a: a + 5), ("map", "heights", lambda a: a[:, 1:]), ("units", "centres", lambda a: a[1:])],
)
def test_load_rejects_inconsistent_shapes(model_path, tmp_path, part, key, change):
    tree = container.read_tree(model_path)
    node = tree["network"]["banks"][0][part]
    node[key] = change(node[key])
    container.write_tree(tmp_path / "bad.wf", tree)
    with pytest.raises(wf.ModelFileError, match="invalid"):
        wf.load(tmp_path / "bad.wf")


def test_load_rejects_newer_format(mixed_model, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(container, "FORMAT_VERSION", 99)
        mixed_model.save(tmp_path / "new.wf")
    with pytest.raises(wf.ModelFileError, match=r"new\.wf has model format 99.*Upgrade"):
        wf.load(tmp_path / "new.wf")


def test_failed_save_keeps_existing_file(mixed_model, tmp_path, monkeypatch):
    def raise_disk_full(_):
        raise OSError(28, "No space left on device")

    path = tmp_path / "m.wf"
    path.write_text("old")
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(OSError, match=r"m\.wf"):
        mixed_model.save(path)
    with pytest.raises(NotFittedError):
        fast().save(path)
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]
