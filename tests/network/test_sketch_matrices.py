"""Sketches as explicit matrices."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from widefit.network import sketches


@pytest.mark.parametrize("name", ["gaussian", "rademacher", "achlioptas", "sparse", "sample", None])
def test_sketch_matches_its_transpose_and_distribution(name):
    rng = np.random.default_rng(0)
    sketch = sketches.make_sketch(name, 70, 1100, rng)
    A, beta = sketches.apply_sketch(sketch, np.eye(1100)), rng.normal(size=(70, 2))
    assert_allclose(sketches.apply_sketch_transpose(sketch, beta, 1100), A.T @ beta, atol=1e-12)
    if name in sketches.DISTRIBUTIONS:
        moments = [np.mean((A * 70**0.5) ** power) for power in (1, 2, 4)]
        assert_allclose(moments, [0, 1, 1 if name == "rademacher" else 3], rtol=0.03, atol=0.02)
        assert abs(np.corrcoef(A[:, :512].ravel(), A[:, 512:1024].ravel())[0, 1]) < 0.02
