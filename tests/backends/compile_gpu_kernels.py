"""Compiles the Triton kernels, which needs no GPU. The interpreter accepts code that the compiler rejects."""

import triton
from triton.backends.compiler import GPUTarget

from widefit.backends import triton_kernels

CONSTANTS = {"HAS_MATERN": True, "HAS_GAUSSIAN": True, "DERIVATIVE": True, "SPLIT": 64, "ROWS": 32, "CENTERS": 4}

for kernel in (triton_kernels._add_matrix, triton_kernels._compute_partial_sums):
    for pointer in ("*fp32", "*fp64"):
        types = dict.fromkeys(["rows", "centers", "constants", "weights"], pointer) | {"output": "*fp64"}
        constants = {name: value for name, value in CONSTANTS.items() if name in kernel.arg_names}
        signature = {name: "constexpr" if name in constants else types.get(name, "i32") for name in kernel.arg_names}
        source = triton.compiler.ASTSource(kernel, signature, constants)
        print(len(triton.compile(source, GPUTarget("cuda", 90, 32), {"enable_fp_fusion": True}).asm["cubin"]))
