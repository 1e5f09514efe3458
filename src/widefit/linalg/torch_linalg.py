"""The routines of `lapack.py` for a tensor as the first argument. Other arguments on the host stay there."""

from typing import Any

from widefit.utils.arrays import Array
from widefit.utils.device import to_numpy, to_same_device


def copy_matrix(K: Any) -> Any:
    import torch

    return K.clone(memory_format=torch.contiguous_format)


def add_diagonal(K: Any, values: Any) -> None:
    K.diagonal().add_(to_same_device(K, values) if getattr(values, "ndim", 0) else float(values))


def try_cholesky(K: Any) -> bool:
    import torch

    L, info = torch.linalg.cholesky_ex(K)
    K.copy_(L)
    return bool(info == 0) and bool(L.diagonal().isfinite().all())


def compute_inverse_diagonal(L: Any) -> Array:
    import torch

    return to_numpy(torch.cholesky_inverse(L).diagonal())


def solve_lower(L: Any, B: Any) -> Any:
    import torch

    B[...] = to_same_device(B, torch.linalg.solve_triangular(L.T, to_same_device(L, B), upper=True, left=False))
    return B


def solve_upper(L: Any, B: Any) -> Any:
    import torch

    B[...] = to_same_device(B, torch.linalg.solve_triangular(L, to_same_device(L, B), upper=False, left=False))
    return B


def subtract_product(C: Any, A: Any, B: Any) -> None:
    C.addmm_(A, B, alpha=-1)


def add_gram(lower: Any, scale: float, B: Any, retained_fraction: float = 1.0) -> None:
    B = to_same_device(lower, B)
    lower.addmm_(B.T, B, beta=retained_fraction, alpha=scale)
