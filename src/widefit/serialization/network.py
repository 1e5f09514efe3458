"""The saved forms of schemas, labels, networks and sketches. Each unit type defines its own, in `network/units/`.

Every key is a literal and is part of the file format, independent of the attribute names. The readers validate each
shape and index, because the compiled loops have no bounds checks.
"""

import numpy as np

from widefit.data.schema import Column, FileFormat, Schema
from widefit.network.features import FEATURE_KINDS, LOOKUP, Features
from widefit.network.imputation import GaussianImputer
from widefit.network.input_map import AnyInputMap, InputMap, Standardizer
from widefit.network.link import Link
from widefit.network.network import Bank, Network
from widefit.network.sketches import DISTRIBUTIONS, CountSketch, DenseSketch, Sketch
from widefit.network.units import UNIT_TYPES
from widefit.utils.arrays import Array
from widefit.utils.saved_tree import Tree, read_array, require_valid


def _write_column(column: Column) -> Tree:
    tree = {"name": column.name, "kind": column.kind, "levels": column.redact_categories()}
    flags = {"is_legacy": column.is_legacy, "is_case_sensitive": column.is_case_sensitive}
    return tree | {"origin": column.integer_offset, "zone": column.time_zone} | flags


def _read_column(tree: Tree) -> Column:
    categories, zone = tuple(map(str, tree["levels"])), str(tree["zone"]) if tree["zone"] else None
    flags = bool(tree.get("is_legacy", True)), bool(tree.get("is_case_sensitive", False))
    return Column(str(tree["name"]), tree["kind"], categories, int(tree["origin"]), zone, frozenset(categories), *flags)


def write_schema(schema: Schema) -> Tree:
    file_format = schema.file_format
    return {
        "columns": list(map(_write_column, schema.columns)),
        "named": schema.has_names,
        "has_integer_labels": schema.has_integer_labels,
        "habits": {
            "missing": file_format.missing_markers,
            "ways": file_format.column_formats,
            "separator": file_format.separator,
            "units": file_format.units,
        },
    }


def read_schema(tree: Tree) -> Schema:
    columns = tuple(map(_read_column, tree["columns"]))
    require_valid(columns and all(column.kind in ("number", "category", "date") for column in columns), "columns")
    require_valid(all(-(2**63) <= column.integer_offset < 2**64 for column in columns), "origin")
    saved_format = tree["habits"]
    file_format = FileFormat(
        tuple(map(str, saved_format["missing"])),
        {name: str(column_format) for name, column_format in saved_format["ways"].items()},
        None if saved_format["separator"] is None else str(saved_format["separator"]),
        {name: str(unit) for name, unit in saved_format.get("units", {}).items()},
    )
    return Schema(columns, bool(tree["named"]), file_format, bool(tree.get("has_integer_labels", False)))


def write_labels(labels: Array) -> Tree:
    values = labels.astype(str) if labels.dtype.kind in "MmS" else labels
    return {"values": values.tolist(), "type": labels.dtype.str}


def read_labels(tree: Tree) -> Array:
    labels = np.array(tree["values"], str if "U" in tree["type"] else tree["type"])
    require_valid(labels.ndim == 1, "labels")
    return labels


def _write_imputer(imputer: GaussianImputer) -> Tree:
    return {"columns": imputer.columns, "mean": imputer.mean, "scale": imputer.scale, "precision": imputer.precision}


def _read_imputer(tree: Tree, column_count: int) -> GaussianImputer:
    columns = read_array(tree, "columns", None, dtype=np.int64)
    mean, scale = (read_array(tree, key, len(columns)) for key in ("mean", "scale"))
    require_valid(((columns >= 0) & (columns < column_count) & (scale > 0)).all(), "imputer")
    return GaussianImputer(columns, mean, scale, read_array(tree, "precision", len(columns), len(columns)))


def _write_features(features: Features) -> Tree:
    return {
        "column": features.column_indices,
        "kind": features.kinds,
        "setting": features.feature_parameter,
        "fill": features.fill_values,
        "starts": features.lookup_offsets,
        "keys": features.lookup_keys,
        "table": features.lookup_values,
        "imputer": features.imputer and _write_imputer(features.imputer),
    }


def _read_features(tree: Tree, column_count: int) -> Features:
    columns = read_array(tree, "column", None, dtype=np.int64)
    kinds = read_array(tree, "kind", len(columns), dtype=np.int64)
    require_valid(len(columns) and columns.min() >= 0 and columns.max() < column_count, "features")
    require_valid(np.isin(kinds, FEATURE_KINDS).all(), "features")
    parameters, fill_values = (read_array(tree, key, len(columns)) for key in ("setting", "fill"))
    offsets, values = read_array(tree, "starts", None, dtype=np.int64), read_array(tree, "table", None)
    require_valid(offsets[0] == 0 and (offsets[1:] > offsets[:-1]).all() and offsets[-1] == len(values), "starts")
    require_valid(np.isin(parameters[kinds == LOOKUP], np.arange(len(offsets) - 1)).all(), "lookups")
    keys = read_array(tree, "keys", len(values))
    imputer = _read_imputer(tree["imputer"], column_count) if tree.get("imputer") else None
    return Features(columns, kinds, parameters, fill_values, offsets, keys, values, imputer)


def write_input_map(input_map: AnyInputMap) -> Tree:
    tree = _write_features(input_map.features)
    if isinstance(input_map, Standardizer):
        return tree | {"centre": input_map.center, "scale": input_map.scale}
    tree |= {"knots": input_map.knots, "heights": input_map.control_points}
    return tree | {"mixing": input_map.mixing, "directions": input_map.directions}


def read_input_map(tree: Tree, column_count: int) -> AnyInputMap:
    features = _read_features(tree, column_count)
    feature_count = len(features)
    if "centre" in tree:
        center, scale = (read_array(tree, key, feature_count) for key in ("centre", "scale"))
        require_valid((scale > 0).all(), "scale")
        return Standardizer(features, center, scale)
    knots, mixing = (read_array(tree, key, feature_count, None) for key in ("knots", "mixing"))
    require_valid((knots[:, 1:] >= knots[:, :-1]).all() and (knots[:, 1] > knots[:, 0]).all(), "knots")
    control_points = read_array(tree, "heights", feature_count, 3 * knots.shape[1] - 2)
    directions = read_array(tree, "directions", mixing.shape[1], None)
    rank, coordinate_count = directions.shape
    require_valid(0 < coordinate_count <= feature_count and (rank or coordinate_count == feature_count), "directions")
    return InputMap(features, knots, control_points, mixing, directions)


def _write_bank(bank: Bank) -> Tree:
    units = {"family": bank.units.tag} | bank.units.to_tree()
    return {"map": write_input_map(bank.input_map), "units": units, "weights": bank.weights}


def _read_bank(tree: Tree, column_count: int, target_count: int) -> Bank:
    input_map, tag = read_input_map(tree["map"], column_count), tree["units"]["family"]
    require_valid(tag in UNIT_TYPES, f"unit type {tag!r}")
    units = UNIT_TYPES[tag].from_tree(tree["units"], input_map.coordinate_count)
    require_valid(len(units), "unit count")
    return Bank(input_map, units, read_array(tree, "weights", len(units), target_count))


def write_link(link: Link) -> Tree:
    tree = {"knots": link.knots, "slopes": link.slopes, "offsets": link.offsets}
    return tree | {"log_class_weights": link.log_class_weights}


def read_link(tree: Tree, score_count: int) -> Link:
    knots, offsets = read_array(tree, "knots", None), read_array(tree, "offsets", None)
    require_valid(len(knots) > 1 and score_count == (1 if len(offsets) == 2 else len(offsets)), "link")
    has_weights = tree.get("log_class_weights") is not None
    log_class_weights = read_array(tree, "log_class_weights", len(offsets)) if has_weights else None
    return Link(knots, read_array(tree, "slopes", len(knots) - 1), offsets, log_class_weights)


def write_network(network: Network) -> Tree:
    banks = list(map(_write_bank, network.banks))
    return {"banks": banks, "bias": network.bias, "link": network.link and write_link(network.link)}


def read_network(tree: Tree, column_count: int) -> Network:
    bias = read_array(tree, "bias", None)
    require_valid(len(bias), "bias")
    banks = tuple(_read_bank(bank, column_count, len(bias)) for bank in tree["banks"])
    return Network(banks, bias, read_link(tree["link"], len(bias)) if tree["link"] else None)


def write_sketch(sketch: Sketch) -> Tree:
    if isinstance(sketch, CountSketch):
        return {"components": sketch.component_count, "signs": sketch.signs}
    return {"components": sketch.component_count, "law": sketch.distribution, "seed": sketch.seed}


def read_sketch(tree: Tree, network: Network) -> Sketch:
    """Read the sketch of `network`, which must be a single bank of random units."""
    (bank,), k = network.banks, int(tree["components"])
    require_valid(isinstance(bank.input_map, Standardizer) and 0 < k <= network.unit_count, "sketch")
    if "signs" in tree:
        require_valid(k <= len(read_array(tree, "signs", None)) <= network.unit_count, "signs")
        return CountSketch(k, tree["signs"])
    require_valid(tree["law"] in DISTRIBUTIONS and tree["seed"] >= 0, "sketch")
    return DenseSketch(tree["law"], k, network.unit_count, int(tree["seed"]))
