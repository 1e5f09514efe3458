"""A complete ONNX model: typed input columns, their encoding, the mean of some networks, and named outputs."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from onnx import helper

from widefit.data.schema import Column, Schema
from widefit.export.category_lookup import HASH_DOMAIN, look_up_categories
from widefit.export.onnx_graph import DOUBLE, INT64, STRING, OnnxGraph, OnnxValue
from widefit.export.onnx_network import build_probabilities, build_scores
from widefit.network.network import Network
from widefit.utils.arrays import Array
from widefit.utils.errors import InputError

_MAX_GRAPH_BYTES = 2**31 - 2**20  # the size limit of a protocol buffer, less a margin
_INTERNAL_PREFIX = "~"


class ExportedMember(NamedTuple):
    """One of the fitted models whose mean is exported."""

    schema: Schema
    network: Network
    classes: Array | None  # a member of a cross-validated classifier may lack a rare class


def _get_input_type(column: Column) -> int:
    return int(STRING if column.kind == "category" else INT64 if column.integer_offset else DOUBLE)


def _encode_column(column: Column, raw: OnnxValue, input_type: int) -> OnnxValue:
    if _get_input_type(column) != input_type:
        raise InputError(
            f"Column {column.name!r} has so few values that its type differs between the averaged models. "
            "Fit again without it."
        )
    if column.kind == "category":
        return look_up_categories(raw.graph, column, raw)
    if column.integer_offset >= 2**63:
        raise InputError(f"Column {column.name!r} contains integers too large for int64. Rescale or drop it.")
    return raw("Sub", np.int64(column.integer_offset))("Cast", to=DOUBLE) if column.integer_offset else raw


def _encode_columns(graph: OnnxGraph, schema: Schema, names: list[str], input_types: list[int]) -> OnnxValue:
    columns = map(_encode_column, schema.columns, (OnnxValue(graph, name) for name in names), input_types)
    return graph("Concat", *(column("Unsqueeze", [1]) for column in columns), axis=1)


def _make_unique_name(name: str, used_names: Sequence[str]) -> str:
    """Append underscores until `name` is unused. `_INTERNAL_PREFIX` must not be a prefix of a used name either."""
    while any(other.startswith(name) if name[0] == _INTERNAL_PREFIX else other == name for other in used_names):
        name += "_"
    return name


def _build_outputs(
    mean: OnnxValue, classes: Array | None, target_count: int, is_single_output: bool
) -> dict[str, tuple[OnnxValue, int, list[Any]]]:
    """Return the value, element type and shape of each output, by name."""
    if classes is None and is_single_output:
        return {"prediction": (mean.gather_columns(0), DOUBLE, ["rows"])}
    if classes is None:
        return {"prediction": (mean, DOUBLE, ["rows", target_count])}
    labels = classes if classes.dtype.kind in "biuf" else classes.astype(str).astype(object)
    predicted = mean.graph("Gather", labels, mean("ArgMax", axis=1, keepdims=0))
    return {
        "prediction": (predicted, helper.np_dtype_to_tensor_dtype(labels.dtype), ["rows"]),
        "probabilities": (mean, DOUBLE, ["rows", len(classes)]),
    }


def _serialize_graph(graph: OnnxGraph, inputs: list[Any], outputs: list[Any]) -> bytes:
    if (byte_count := sum(node.ByteSize() for node in graph.nodes)) > _MAX_GRAPH_BYTES:
        raise InputError(f"The graph needs {byte_count / 1e9:.1f} GB, and ONNX allows 2 GB. Call `prune` first.")
    # Only a graph with trees requires the newer versions, so that other models still run on older runtimes.
    ml_version, ir_version = (5, 10) if "TreeEnsemble" in graph.op_types else (4, 9)
    opsets = [helper.make_opsetid("", 20), helper.make_opsetid("ai.onnx.ml", ml_version)]
    if any(node.domain == HASH_DOMAIN for node in graph.nodes):
        opsets.append(helper.make_opsetid(HASH_DOMAIN, 1))
    proto = helper.make_graph(graph.nodes, "widefit", inputs, outputs, graph.constants)
    model = helper.make_model(proto, opset_imports=opsets, ir_version=ir_version, producer_name="widefit")
    return bytes(model.SerializeToString())


def to_onnx(members: Sequence[ExportedMember], classes: Array | None, is_single_output: bool) -> bytes:
    """Serialize the mean of `members`, which read the same columns. `classes` is None for a regressor."""
    column_names, declare_tensor = members[0].schema.column_names, helper.make_tensor_value_info
    input_types = list(map(_get_input_type, members[0].schema.columns))
    is_matrix = all(not member.schema.has_names and member.schema.is_plain_numeric.all() for member in members)
    if is_matrix:
        names, inputs = ["X"], [declare_tensor("X", DOUBLE, ["rows", len(input_types)])]
    else:
        names = [name or _make_unique_name("unnamed", column_names) for name in column_names]
        inputs = [declare_tensor(name, type_, ["rows"]) for name, type_ in zip(names, input_types, strict=True)]

    graph, predictions = OnnxGraph(_make_unique_name(_INTERNAL_PREFIX, names)), list[OnnxValue]()
    for schema, network, member_classes in members:
        X = OnnxValue(graph, "X") if is_matrix else _encode_columns(graph, schema, names, input_types)
        prediction = build_scores(network, X)
        if network.link is not None and member_classes is not None:
            prediction = build_probabilities(network.link, prediction, len(network.bias))
            prediction = prediction if len(members) == 1 else prediction @ (member_classes[:, None] == classes)
        predictions.append(prediction)
    member_weight = np.full((1, 1 if classes is None else len(classes)), 1 / len(members))
    mean = sum(predictions[1:], predictions[0]) * member_weight

    outputs = [
        declare_tensor(value("Identity", name=_make_unique_name(name, names)).name, type_, shape)
        for name, (value, type_, shape) in _build_outputs(mean, classes, len(network.bias), is_single_output).items()
    ]
    return _serialize_graph(graph, inputs, outputs)
