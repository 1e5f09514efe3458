"""A `ModelSummary` as JSON values. The keys are literals because scripts depend on them."""

import json
import math
from typing import Any

import widefit


def _serialize_number(value: float) -> float | None:
    """JSON has no NaN or infinity."""
    return float(value) if math.isfinite(value) else None


def _serialize_class_metrics(metrics: Any) -> dict[str, Any]:
    classes = zip(metrics.labels, metrics.row_counts.tolist(), metrics.recall, metrics.class_auc, strict=True)
    return {
        "auc": _serialize_number(metrics.mean_auc),
        "log_loss": _serialize_number(metrics.log_loss),
        "constant_log_loss": metrics.constant_log_loss,
        "is_weighted": metrics.is_weighted,
        "classes": [
            {"label": str(label), "rows": count, "recall": _serialize_number(recall), "auc": _serialize_number(auc)}
            for label, count, recall, auc in classes
        ],
    }


def serialize_members(summary: "widefit.ModelSummary") -> list[dict[str, Any]] | None:
    """Return the members of the stack, or None for a model without one."""
    if summary.members is None:
        return None
    return [
        {
            "name": member.name,
            "weight": member.weight,
            "validation_loss": _serialize_number(member.validation_loss),
            "targets": list(member.target_names),
        }
        for member in summary.members
    ]


def serialize_summary(summary: "widefit.ModelSummary") -> dict[str, Any]:
    """Return the keys that `fit` and `info` share."""
    columns = [
        {
            "name": column.name,
            "kind": column.kind,
            "levels": column.category_count,
            "spelling": column.column_format,
            "importance": column.importance,
        }
        for column in summary.columns
    ]
    comparison, certificate = summary.compare_with_constant(), summary.certificate
    result = {
        "columns": columns,
        "units": summary.unit_count,
        "comparison": comparison
        and {
            "model_error": comparison.model_error.tolist(),
            "constant_error": comparison.constant_error.tolist(),
            "is_better": comparison.is_better.tolist(),
            "is_classification": comparison.is_classification,
            "is_weighted": comparison.is_weighted,
        },
        "certificate": certificate and json.loads(certificate.to_json()),
    }
    if summary.task == "classification":
        result["class_metrics"] = summary.class_metrics and _serialize_class_metrics(summary.class_metrics)
    return result
