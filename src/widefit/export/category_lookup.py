"""The ONNX nodes that map a column of strings to category codes without holding an identifier as text."""

from typing import Any

import numpy as np

from widefit.data.categories import HASH_SEEDS, hash_text, parse_digest
from widefit.data.schema import Column
from widefit.export.onnx_graph import INT64, OnnxGraph, OnnxValue

HASH_DOMAIN = "com.microsoft"  # standard ONNX has no string hash


def _list_text_variants(column: Column, category: str) -> list[str]:
    """Return the common case variants that `predict` matches to `category`. A graph cannot fold case itself."""
    variants = category, category.lower(), category.upper(), category.title(), category.capitalize()
    matches = [text for text in dict.fromkeys(variants) if column.fold_text(text) == column.fold_text(category)]
    return [*matches, f"{category}.0"] if category.lstrip("-").isdecimal() else matches


def look_up_categories(graph: OnnxGraph, column: Column, strings: OnnxValue) -> OnnxValue:
    """Return each string's code: NaN for "", and -1 for an unseen category."""
    by_text: dict[str, Any] = {}
    by_hash: dict[int, int] = {}
    for code, category in enumerate(column.categories):
        digest = parse_digest(category)
        if category in column.public_categories and not digest:
            by_text |= dict.fromkeys(_list_text_variants(column, category), code)
        else:
            hashes = digest or map(hash_text, _list_text_variants(column, category))
            by_hash |= {value % 2**63: code for value in hashes}  # ONNX keys are signed
    by_text[""] = np.nan
    codes = graph.look_up_values(strings, np.array(list(by_text), object), list(by_text.values()), -1)
    if not by_hash:
        return codes
    high, low = (strings("MurmurHash3", domain=HASH_DOMAIN, seed=seed)("Cast", to=INT64) for seed in HASH_SEEDS)
    hashed = high("Mod", np.int64(2**31))("Mul", np.int64(2**32))("Add", low)
    hash_codes = graph.look_up_values(hashed, np.array(list(by_hash)), list(by_hash.values()), -1)
    return (codes < 0)("Where", hash_codes, codes)
