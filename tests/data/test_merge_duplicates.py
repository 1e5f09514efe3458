"""Merging rows with equal inputs."""

from collections import defaultdict

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array

from widefit.data.dataset import Dataset, merge_duplicates


@given(st.integers(0, 2**31), st.integers(1, 60), st.integers(1, 4))
def test_merge_matches_grouping_by_dictionary(seed, row_count, column_count):
    rng = np.random.default_rng(seed)
    X = rng.choice([-0.0, 0.0, 1.0, np.nan], (row_count, column_count))
    rows = Dataset(X, rng.normal(size=(row_count, 1)), rng.uniform(1, 2, row_count))
    indices_by_row = defaultdict(list)
    for index, x in enumerate(np.nan_to_num(X, nan=9)):
        indices_by_row[tuple(x)].append(index)
    groups = [indices_by_row[key] for key in sorted(indices_by_row)]
    merged = merge_duplicates(rows.select_rows(rng.permutation(row_count)))
    assert_array_equal(merged.X, X[[group[0] for group in groups]])
    assert_allclose(merged.weight, [rows.weight[group].sum() for group in groups])
    assert_allclose(merged.Y[:, 0], [np.average(rows.Y[group, 0], weights=rows.weight[group]) for group in groups])


@given(st.lists(st.lists(st.sampled_from([0.0, -0.0, 1, 2, 1e17, np.nan]), min_size=3, max_size=3), min_size=1))
def test_sparse_merge_matches_dense_merge(cells):
    X = np.array(cells)
    with_explicit_zeros = csr_array(np.ones(X.shape))
    with_explicit_zeros.data[:] = X.ravel()
    Y, weight = np.arange(len(X))[:, None] + 0.0, np.ones(len(X))
    expected = merge_duplicates(Dataset(X, Y, weight))
    for matrix in (csr_array(X), with_explicit_zeros):
        merged = merge_duplicates(Dataset(matrix, Y, weight))
        assert len(merged) == len(expected)
        reordered = merge_duplicates(Dataset(merged.X.toarray(), merged.Y, merged.weight))
        assert_array_equal(reordered.X, expected.X)
        assert_allclose(reordered.Y, expected.Y)
