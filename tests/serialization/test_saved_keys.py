"""The keys of a model file. A key may be added, with a default for older files, but never renamed or removed."""

import numpy as np
import pytest
from conftest import wave
from frozen_results import MODEL_DIRECTORY, save_again

import widefit as wf
from widefit.serialization.container import read_tree, write_tree

# For each key, the key sets of the objects stored under it.
LABELS, INSTANCE, NETWORK = "type values", "fields object", "banks bias link"
LEARNER = "arrays centre layer scale"
INPUT_MAPS = [
    "centre column fill imputer keys kind scale setting starts table",
    "column directions fill heights imputer keys kind knots mixing setting starts table",
]
KEY_SETS = {
    "members": [
        "certificate estimator fitted network parameters schema state",
        "certificate class_indices class_metrics classes estimator flat group_hashes held_out imputer members "
        "parameters scores spreads",
        "estimator members parameters state",
    ],
    # Parameters
    "parameters": [
        "algorithm n_jobs n_units random_state units",
        "alpha class_weight effort n_components n_jobs n_units random_state sketch units verbose",
        "alpha effort n_components n_jobs n_units penalty random_state sketch units verbose",
        "clip confidence coverage measure until",
        "confidence coverage method n_jobs random_state",
        "effort n_components n_jobs n_units random_state sketch units verbose",
    ],
    "algorithm": [INSTANCE],
    "penalty": [INSTANCE],
    "class_weight": ["pairs"],
    "fields": [
        "",
        "B centres",
        "average decay frozen loss perturbation radius step",
        "average decay frozen loss radius step",
        "biases scale weights",
        "box cells",
        "centres dilations",
        "decay lambdas step",
        "groups",
        "intercept radius",
        "lambdas step",
        "radius",
    ],
    # Schema and network
    "schema": ["columns habits has_integer_labels named"],
    "columns": ["is_case_sensitive is_legacy kind levels name origin zone"],
    "habits": ["missing separator units ways"],
    "network": [NETWORK],
    "link": ["knots log_class_weights offsets slopes"],
    "banks": ["map units weights"],
    "map": INPUT_MAPS,
    "imputer": ["category_counts imputes_missing schema values", "columns mean precision scale"],
    "units": [
        INSTANCE,
        "B centres family",
        "biases family float32 weights",
        "cells family",
        "centres dilations family",
        "centres family float32 profile",
        "family",
    ],
    # Fitted attributes
    "fitted": [
        "bookmark classes link log_class_weights seen targets",
        "bookmark flat seen targets",
        "classes details error flat importances inputs near pruning rows seen solver stack synthetic_centers targets",
        "details error flat importances inputs near pruning rows seen solver stack synthetic_centers targets",
        "sketch",
    ],
    "classes": [LABELS],
    "inputs": [
        "control_means factors is_discrete is_integer means missing_fractions quantiles ranges residuals weights"
    ],
    "stack": ["loss name targets weight"],
    "near": ["cells chance seen"],
    "seen": ["float32_repeats group_hashes hashes highest repeats"],
    "pruning": ["changed deviation error_growth units_after units_before"],
    "sketch": ["components law seed", "components signs"],
    # Online state
    "state": [
        "calendar has_logit_scores learner levels memory recipe rows spare start window",
        "imputes running trial",
    ],
    "recipe": ["classes family n_units rule seed"],
    "rule": [INSTANCE],
    "learner": [LEARNER],
    "spare": [LEARNER],
    "layer": [NETWORK],
    "start": [NETWORK],
    "arrays": [
        "D U counts moments offsets potentials prior shares theta tiles usual",
        "average counts pace weights",
        "counts heights masses nodes",
    ],
    "window": ["X Y predicted start"],
    "calendar": ["credit due origin rested spare_origin varying watched"],
    "memory": ["belief names"],
    # Certified and Monitored
    "certificate": [
        "assumptions class_coverage classes clip clipped_share confidence coverage coverage_floor error_bound estimate "
        "guaranteed is_grouped method rmse_bound rows rows_needed targets"
    ],
    "class_coverage": ["label min_coverage rows"],
    "class_metrics": ["class_auc constant_log_loss is_weighted log_loss recall row_counts"],
    "spreads": ["errors knots maps points ranges reach schema targets unit weights"],
    "maps": INPUT_MAPS,
    "held_out": [
        "actual baseline confidence predictions rows",
        "actual baseline predictions reach rows",
        "actual baseline predictions reach rows weights",
    ],
    "rows": [LABELS],
    "predictions": [LABELS],
    "actual": [LABELS],
    "baseline": [LABELS],
    "running": ["classes clip confidence coverage cut pilot rows start sums totals widths"],
    "widths": ["arrived counts ordered"],
    "trial": ["due goal j rows totals"],
    "goal": ["classes clip confidence coverage rmse until"],
}
# Absent in format 1, except for "baseline", which is omitted when None, and a batch model's "state", which is null.
OPTIONAL_KEYS = {
    "certificate": "class_coverage is_grouped",
    "columns": "is_case_sensitive is_legacy",
    "fitted": "log_class_weights solver stack synthetic_centers",
    "habits": "units",
    "held_out": "baseline weights",
    "link": "log_class_weights",
    "map": "imputer",
    "maps": "imputer",
    "members": "class_indices class_metrics group_hashes imputer state",
    "schema": "has_integer_labels",
    "seen": "float32_repeats group_hashes",
    "state": "has_logit_scores imputes",
}
# Dictionaries whose keys are data, such as column names, as (parent key, key).
FREE_FORM_NODES = {("habits", "ways"), ("habits", "units"), ("fitted", "bookmark"), ("fitted", "details")}


def fit_format_2_model():
    """Return a model with the objects that format 1 lacks: both imputers, group hashes and calibration weights."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(100, 1)) + 0.01 * rng.normal(size=(100, 3))
    model = wf.Certified(wf.WideRegressor(effort="fast", units="sigmoid", n_units=8), method="holdout")
    return model.fit(X, X[:, 0], groups=np.arange(100) // 2, sample_weight=1 + np.arange(100) % 2)


def fit_format_2_classifier():
    """Return a model with class-conditional sets and class metrics."""
    X = np.random.default_rng(0).normal(size=(40, 1))
    return wf.Certified(wf.WideClassifier(units="sigmoid", n_units=4), method="holdout").fit(X, X[:, 0] > 0)


def walk_nodes(node, key="members", parent_key=None):
    """Yield each dictionary with the key that it is stored under. The root is treated as a member."""
    if isinstance(node, list):
        for item in node:
            yield from walk_nodes(item, key, parent_key)
    elif isinstance(node, dict) and (parent_key, key) not in FREE_FORM_NODES:
        yield key, node
        for child_key, child in node.items():
            if not (child_key == "network" and node["state"]):  # an online model rebuilds its network from `state`
                yield from walk_nodes(child, child_key, key)


@pytest.fixture(scope="module")
def examples(tmp_path_factory):
    """For each (key, key set) that is written, a node of a small file that has it, with that file's tree."""
    path, examples = tmp_path_factory.mktemp("keys") / "model.wf", {}
    frozen_paths = sorted(MODEL_DIRECTORY.glob("*.wf"), key=lambda path: (path.stat().st_size, path.name))
    fit_format_2_model().save(path)
    fit_format_2_classifier().save(classifier_path := path.with_name("classifier.wf"))
    wf.WideRegressor(effort="fast").fit(*wave(70, noise=0)).save(stack_path := path.with_name("stack.wf"))
    for model_path in [path, classifier_path, stack_path, *map(save_again, frozen_paths)]:
        for key, node in walk_nodes(tree := read_tree(model_path)):
            examples.setdefault((key, " ".join(sorted(node))), (node, tree))
    return examples


def test_written_keys_equal_the_format(examples):
    assert set(examples) == {(key, key_set) for key, key_sets in KEY_SETS.items() for key_set in key_sets}


@pytest.mark.parametrize("node_key", KEY_SETS)
def test_load_rejects_file_without_required_key(node_key, examples, tmp_path):
    accepted_keys = set()
    for key_set in KEY_SETS[node_key]:
        node, tree = examples[node_key, key_set]
        for key in key_set.split():
            value = node.pop(key)
            write_tree(tmp_path / "model.wf", tree)
            node[key] = value
            try:
                wf.load(tmp_path / "model.wf")
            except wf.ModelFileError:
                continue
            accepted_keys.add(key)
    assert accepted_keys == set(OPTIONAL_KEYS.get(node_key, "").split())
