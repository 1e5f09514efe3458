"""Default settings on classification tables."""

import numpy as np
from common import fill_missing_categories, generate_splits, make_catboost, read_datasets, time_call
from results import ResultTable
from sklearn.metrics import log_loss

import widefit as wf


def evaluate_classifier(model, X_train, y_train, X_test, y_test):
    """Fit the model, and return the test error rate, the log loss and the fit time in seconds."""
    seconds, probabilities = time_call(model.fit, X_train, y_train)[1], model.predict_proba(X_test)
    error_rate = np.mean(model.classes_[probabilities.argmax(axis=1)] != y_test)
    return error_rate, log_loss(y_test, probabilities, labels=model.classes_), seconds


def measure_tables(arguments):
    """Test error rate, log loss and fit time against default CatBoost."""
    columns = "error", "error / CatBoost", "log loss", "log loss / CatBoost", "fit (s)", "fit / CatBoost"
    table = ResultTable(*columns, has_summary=True)
    for name, X, y in read_datasets(arguments, "classification"):
        own = [
            evaluate_classifier(wf.WideClassifier(effort=arguments.effort), *split) for split in generate_splits(X, y)
        ]
        peer = [
            evaluate_classifier(make_catboost(X, is_classification=True), *split)
            for split in generate_splits(fill_missing_categories(X), y)
        ]
        own, peer = np.mean([own, peer], axis=1)
        table.add_row(name, *np.column_stack([own, own / peer]).ravel())
    return [table]
