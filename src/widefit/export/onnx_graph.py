"""A builder of ONNX graphs with operator overloading."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import count
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from widefit.backends.array_api import NORM_SHRINKAGE
from widefit.backends.numba_trees import LinkedForest
from widefit.utils.arrays import Array

DOUBLE, INT64, STRING = TensorProto.DOUBLE, TensorProto.INT64, TensorProto.STRING


@dataclass(frozen=True)
class OnnxValue:
    """A tensor in a graph. Arithmetic on it adds nodes, and converts numbers and arrays to float64 constants.

    `value("OpType", *inputs, **attributes)` adds any ONNX operator, with `value` as its first input.
    """

    graph: "OnnxGraph"
    name: str

    __array_ufunc__ = None

    def _apply_binary(self, op_type: str, other: Any) -> "OnnxValue":
        return self.graph(op_type, self, other if isinstance(other, OnnxValue) else np.asarray(other, np.float64))

    def __add__(self, other: Any) -> "OnnxValue":
        return self._apply_binary("Add", other)

    def __sub__(self, other: Any) -> "OnnxValue":
        return self._apply_binary("Sub", other)

    def __mul__(self, other: Any) -> "OnnxValue":
        return self._apply_binary("Mul", other)

    def __truediv__(self, other: Any) -> "OnnxValue":
        return self._apply_binary("Div", other)

    def __matmul__(self, other: Any) -> "OnnxValue":
        return self._apply_binary("MatMul", other)

    def __gt__(self, other: Any) -> "OnnxValue":
        return self._apply_binary("Greater", other)

    def __lt__(self, other: Any) -> "OnnxValue":
        return self._apply_binary("Less", other)

    def __rsub__(self, other: float) -> "OnnxValue":
        return self.graph.to_value(float(other)) - self

    __radd__, __rmul__ = __add__, __mul__

    def __call__(self, op_type: str, *others: Any, **attributes: Any) -> "OnnxValue":
        return self.graph(op_type, self, *others, **attributes)

    def clip_values(self, low: Any, high: Any = np.inf) -> "OnnxValue":
        return self("Max", np.asarray(low, float))("Min", np.asarray(high, float))

    def gather_columns(self, index: Any) -> "OnnxValue":
        """Index the second axis."""
        return self("Gather", np.asarray(index, np.int64), axis=1)

    def reduce_sum(self, axis: int = 1, keepdims: bool = True) -> "OnnxValue":
        return self("ReduceSum", [axis], keepdims=int(keepdims))

    def compute_squared_distances(self, centers: Array, dilations: Array | None = None) -> "OnnxValue":
        """Add the nodes of `array_api.compute_squared_distances`, with this matrix as Z."""
        centers = centers.astype(float)
        Z, centers = self - centers[0], centers - centers[0]
        weights = np.ones((1, centers.shape[1])) if dilations is None else dilations.astype(float) ** 2
        norms: OnnxValue = (Z * Z) @ (NORM_SHRINKAGE * weights.T) + NORM_SHRINKAGE * (weights * centers**2).sum(axis=1)
        cross_terms: OnnxValue = Z @ (-2 * weights * centers).T
        return (norms + cross_terms)("Max", 0.0)

    def sum_tree_leaves(self, forest: LinkedForest, weights: Array) -> "OnnxValue":
        """Add the nodes of `numba_trees.sum_by_traversal`, with this matrix as Z. Every tree must have a split."""
        roots, children, coordinates, thresholds = forest
        is_leaf, is_single_output = children < 0, weights.shape[1] == 1
        child_indices = np.where(is_leaf, ~children, children)
        # A leaf of TreeEnsemble has one weight and one target. For several targets, a tree outputs its leaf's index.
        leaf_targets = np.zeros(len(weights), int)
        if not is_single_output:
            split_trees = np.searchsorted(roots, np.arange(len(children)), side="right") - 1
            leaf_targets[child_indices[is_leaf]] = split_trees[np.nonzero(is_leaf)[0]]
        outputs = self(
            "TreeEnsemble",
            domain="ai.onnx.ml",
            n_targets=1 if is_single_output else len(roots),
            tree_roots=roots.tolist(),
            nodes_featureids=coordinates.tolist(),
            nodes_splits=numpy_helper.from_array(thresholds),
            nodes_modes=numpy_helper.from_array(np.zeros(len(children), np.uint8)),  # true if z <= threshold
            nodes_trueleafs=is_leaf[:, 0].astype(int).tolist(),
            nodes_truenodeids=child_indices[:, 0].tolist(),
            nodes_falseleafs=is_leaf[:, 1].astype(int).tolist(),
            nodes_falsenodeids=child_indices[:, 1].tolist(),
            leaf_targetids=leaf_targets.tolist(),
            leaf_weights=numpy_helper.from_array(weights[:, 0] if is_single_output else np.arange(float(len(weights)))),
        )
        if is_single_output:
            return outputs
        return self.graph("Gather", weights, outputs("Cast", to=INT64)).reduce_sum(keepdims=False)


@dataclass
class OnnxGraph:
    """The nodes and constants of a graph. Calling it with an operator type and inputs adds a node."""

    prefix: str  # of every internal name; no input name may start with it
    name_counter: Iterator[int] = field(default_factory=count)
    op_types: set[str] = field(default_factory=set)  # of this graph and its subgraphs
    nodes: list[Any] = field(default_factory=list)
    constants: list[Any] = field(default_factory=list)
    constant_names: dict[int, tuple[str, Any]] = field(default_factory=dict)

    def _generate_name(self) -> str:
        return f"{self.prefix}{next(self.name_counter)}"

    def to_value(self, operand: Any) -> OnnxValue:
        """Return `operand` as a value, adding a constant for it at its first use."""
        if isinstance(operand, OnnxValue):
            return operand
        if id(operand) not in self.constant_names:  # the object is kept, so that its identity is not reused
            self.constants.append(numpy_helper.from_array(np.asarray(operand), name := self._generate_name()))
            self.constant_names[id(operand)] = name, operand
        return OnnxValue(self, self.constant_names[id(operand)][0])

    def __call__(self, op_type: str, *inputs: Any, name: str = "", **attributes: Any) -> OnnxValue:
        names, name = [self.to_value(operand).name for operand in inputs], name or self._generate_name()
        self.op_types.add(op_type)
        self.nodes.append(helper.make_node(op_type, names, [name], **attributes))
        return OnnxValue(self, name)

    def look_up_values(self, x: OnnxValue, keys: Any, values: Any, default: float) -> OnnxValue:
        """Map each element of x from `keys` to `values`, or to `default` if it is not a key."""
        tensors = {"keys": keys, "values": np.asarray(values, float), "default": np.array([default], float)}
        attributes = {f"{name}_tensor": numpy_helper.from_array(array) for name, array in tensors.items()}
        return self("LabelEncoder", x, domain="ai.onnx.ml", **attributes)

    def loop_while(
        self,
        condition: Callable[..., OnnxValue],
        update: Callable[..., list[OnnxValue]],
        matrices: list[OnnxValue],
        max_iterations: int,
    ) -> list[OnnxValue]:
        """Replace `matrices` by `update(*matrices)` while `condition(*matrices)` holds, up to `max_iterations`."""
        body = OnnxGraph(self.prefix, self.name_counter, self.op_types)
        iteration, is_running, *state = (OnnxValue(body, body._generate_name()) for _ in range(2 + len(matrices)))
        updated = update(*state)
        types = [(INT64, []), (TensorProto.BOOL, []), *[(DOUBLE, [None, None])] * len(matrices)]
        inputs, outputs = (
            [
                helper.make_tensor_value_info(value.name, *type_)
                for value, type_ in zip(values, value_types, strict=True)
            ]
            for values, value_types in (
                ([iteration, is_running, *state], types),
                ([condition(*updated), *updated], types[1:]),
            )
        )
        graph = helper.make_graph(body.nodes, self._generate_name(), inputs, outputs, body.constants)
        arguments = [value.name for value in (self.to_value(np.int64(max_iterations)), condition(*matrices), *matrices)]
        names = [self._generate_name() for _ in matrices]
        self.nodes.append(helper.make_node("Loop", arguments, names, body=graph))
        return [OnnxValue(self, name) for name in names]

    def map_row_tiles(self, function: Callable[[OnnxValue], OnnxValue], rows: OnnxValue, tile_size: int) -> OnnxValue:
        """Apply `function` to `tile_size` rows at a time, which bounds the size of its intermediate matrices."""
        body = OnnxGraph(self.prefix, self.name_counter, self.op_types)
        tile = OnnxValue(body, body._generate_name())
        signature = (
            [helper.make_tensor_value_info(value.name, DOUBLE, [None, None])] for value in (tile, function(tile))
        )
        graph = helper.make_graph(body.nodes, self._generate_name(), *signature, body.constants)
        # An empty sequence cannot be concatenated, so one row is padded and then removed.
        tiles = rows("Pad", [0, 0, 1, 0])("SplitToSequence", np.int64(tile_size), axis=0)
        return tiles("SequenceMap", body=graph)("ConcatFromSequence", axis=0)("Slice", [0], [-1])
