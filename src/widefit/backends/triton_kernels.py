"""Triton kernels for kernel units on a GPU. `array_api.py` defines what they compute.

Each program computes a block of distances by differences, as the CPU loops do, and applies the activation in
registers. The matrix-vector product never stores the block. No sum uses atomics, so results are reproducible.
"""

# mypy: disable-error-code="untyped-decorator"

import threading
from typing import Any

import torch
import triton
import triton.language as tl

from widefit.backends.numba_distance import CUSP_RADIUS

_PADDING = 128  # every block size divides it, so loads need no masks
_CENTERS_PER_PROGRAM = 2048  # splitting the sum over centers fills the GPU when the rows are few
_MATVEC_BLOCKS = {torch.float32: (128, 16, 1), torch.float64: (128, 16, 4)}  # rows, centers, warps
_MATRIX_BLOCK = (32, 64, 4)
_LAUNCH_LOCK = threading.Lock()  # Triton's compiler cache and interpreter are not thread-safe


@triton.jit
def _compute_block(
    rows: tl.tensor,
    centers: tl.tensor,
    row_stride: tl.tensor,
    center_stride: tl.tensor,
    feature_count: tl.tensor,
    constants: tl.tensor,
    HAS_MATERN: tl.constexpr,
    HAS_GAUSSIAN: tl.constexpr,
    DERIVATIVE: tl.constexpr,
) -> tl.tensor:
    """k(r), or k'(r) / r, between blocks of pointers to the first feature of rows and of centers."""
    difference = tl.load(rows)[:, None] - tl.load(centers)[None, :]
    squared = difference * difference
    for _ in tl.range(1, feature_count, loop_unroll_factor=2):  # full unrolling spills registers from 16 features
        rows += row_stride
        centers += center_stride
        difference = tl.load(rows)[:, None] - tl.load(centers)[None, :]
        squared += difference * difference
    # Constants are loaded, because Triton rounds scalar arguments to float32.
    p0, p1, p2, p3 = tl.load(constants), tl.load(constants + 1), tl.load(constants + 2), tl.load(constants + 3)
    third, cusp_radius = tl.load(constants + 4), tl.load(constants + 5)
    values = tl.zeros_like(squared)
    if HAS_MATERN:
        r = tl.sqrt(squared)
        if DERIVATIVE:
            values -= tl.exp(-r) * (
                tl.where(r > cusp_radius, p0 / tl.maximum(r, cusp_radius), 0) + p1 + p2 * third * (1 + r)
            )
        else:
            values += tl.exp(-r) * (p0 + p1 + p2 + r * (p1 + p2 + p2 * third * r))
    if HAS_GAUSSIAN:
        values += tl.exp(squared * (-0.5 * third)) * (-p3 * third if DERIVATIVE else p3)
    return values


@triton.jit(do_not_specialize=["feature_count", "row_count", "center_count", "output_stride"])
def _add_matrix(
    rows: tl.tensor,
    centers: tl.tensor,
    row_stride: tl.tensor,
    center_stride: tl.tensor,
    feature_count: tl.tensor,
    constants: tl.tensor,
    output: tl.tensor,
    output_stride: tl.tensor,
    row_count: tl.tensor,
    center_count: tl.tensor,
    HAS_MATERN: tl.constexpr,
    HAS_GAUSSIAN: tl.constexpr,
    DERIVATIVE: tl.constexpr,
    ROWS: tl.constexpr,
    CENTERS: tl.constexpr,
) -> None:
    i, j = tl.program_id(0) * ROWS + tl.arange(0, ROWS), tl.program_id(1) * CENTERS + tl.arange(0, CENTERS)
    values = _compute_block(
        rows + i, centers + j, row_stride, center_stride, feature_count, constants, HAS_MATERN, HAS_GAUSSIAN, DERIVATIVE
    )
    pointers = output + i[:, None].to(tl.int64) * output_stride + j[None, :]
    mask = (i < row_count)[:, None] & (j < center_count)[None, :]
    tl.store(pointers, tl.load(pointers, mask) + values.to(tl.float64), mask)


@triton.jit(do_not_specialize=["feature_count"])
def _compute_partial_sums(
    rows: tl.tensor,
    centers: tl.tensor,
    row_stride: tl.tensor,
    center_stride: tl.tensor,
    feature_count: tl.tensor,
    constants: tl.tensor,
    weights: tl.tensor,
    output: tl.tensor,
    HAS_MATERN: tl.constexpr,
    HAS_GAUSSIAN: tl.constexpr,
    SPLIT: tl.constexpr,
    ROWS: tl.constexpr,
    CENTERS: tl.constexpr,
) -> None:
    i, split, target = tl.program_id(0) * ROWS + tl.arange(0, ROWS), tl.program_id(1), tl.program_id(2)
    total = tl.zeros((ROWS,), tl.float64)
    for start in range(split * SPLIT, tl.minimum((split + 1) * SPLIT, center_stride), CENTERS):
        j = start + tl.arange(0, CENTERS)
        # Transposed, so that threads differ in rows and the sum over centers stays within each thread.
        values = _compute_block(
            centers + j, rows + i, center_stride, row_stride, feature_count, constants, HAS_MATERN, HAS_GAUSSIAN, False
        )
        total += tl.sum(values * tl.load(weights + target * center_stride + j)[:, None], axis=0).to(tl.float64)
    tl.store(output + (split * tl.num_programs(2) + target).to(tl.int64) * row_stride + i, total)


def _transpose_and_pad(matrix: Any, dtype: Any) -> Any:
    """(count, width) -> (width, count rounded up to the padding), with zeros at the end."""
    count, width = matrix.shape
    padded = matrix.new_zeros((width, triton.cdiv(count, _PADDING) * _PADDING), dtype=dtype)
    padded[:, :count] = matrix.T
    return padded


class FusedKernel:
    """Kernel units whose centers, of shape (center_count, feature_count), stay on their device."""

    def __init__(self, centers: Any, mixture_weights: list[float], use_float32: bool) -> None:
        self.dtype, self.center_count = torch.float32 if use_float32 else torch.float64, len(centers)
        self.centers = _transpose_and_pad(centers, self.dtype)
        self.constants = torch.tensor([*mixture_weights, 1 / 3, CUSP_RADIUS], dtype=self.dtype, device=centers.device)
        self.terms = any(mixture_weights[:3]), bool(mixture_weights[3])

    def _launch_kernel(self, kernel: Any, grid: tuple[int, ...], rows: Any, *arguments: Any, warp_count: int) -> None:
        shared = rows, self.centers, rows.shape[1], self.centers.shape[1], len(rows), self.constants
        with _LAUNCH_LOCK, torch.cuda.device(rows.get_device()):  # the index of the CPU is -1, which selects nothing
            kernel[grid](*shared, *arguments, num_warps=warp_count, enable_fp_fusion=True)

    def add_values(self, Z: Any, output: Any, derivative: bool = False) -> None:
        """Add k(r), or k'(r) / r, to a float64 `output` of shape (row_count, center_count) with contiguous rows."""
        *block, warp_count = _MATRIX_BLOCK
        grid = triton.cdiv(len(Z), block[0]), triton.cdiv(self.center_count, block[1])
        arguments = output, output.stride(0), len(Z), self.center_count, *self.terms, derivative, *block
        self._launch_kernel(_add_matrix, grid, _transpose_and_pad(Z, self.dtype), *arguments, warp_count=warp_count)

    def compute_matvec(self, Z: Any, weights: Any) -> Any:
        """K(Z, centers) weights: (center_count, target_count) -> (row_count, target_count). Each target is a pass."""
        *block, warp_count = _MATVEC_BLOCKS[self.dtype]
        rows = _transpose_and_pad(Z, self.dtype)
        scale = weights.abs().amax(0) + torch.finfo(torch.float64).tiny  # float32 cannot hold every target's range
        grid = rows.shape[1] // block[0], triton.cdiv(self.center_count, _CENTERS_PER_PROGRAM), weights.shape[1]
        sums = weights.new_empty((*grid[1:], rows.shape[1]))
        arguments = _transpose_and_pad(weights / scale, self.dtype), sums, *self.terms, _CENTERS_PER_PROGRAM, *block
        self._launch_kernel(_compute_partial_sums, grid, rows, *arguments, warp_count=warp_count)
        return sums.sum(0)[:, : len(Z)].T * scale
