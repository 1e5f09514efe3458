"""Matching of values to categories, and selection of the categories that may be stored as text.

A category that may be an identifier is stored as a digest. A digest matches the same values as its text does, so
predictions do not depend on which of the two is stored.
"""

import re
import unicodedata
from collections.abc import Sequence
from itertools import compress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from sklearn.utils import murmurhash3_32

from widefit.utils.arrays import Array

SMALL_VOCABULARY_SIZE = 64
HASH_SEEDS = (1, 2)  # of the high and the low 32 bits
_DIGEST = re.compile(r"#([0-9a-f]{16})-([0-9a-f]{16})")
_EMAIL_ADDRESS = re.compile(r"\S@\S+\.\w")


def fold_category(text: str) -> str:
    """Return the lookup key of a category, which ignores case, character width and spacing.

    Values of one or two characters keep their case, because it distinguishes symbols such as `mW` and `MW`.
    """
    key = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
    return key if len(key) > 2 or key == "no" else text


def fold_categories(texts: Any) -> Any:
    """Apply `fold_category` to an Arrow array with no nulls. Arrow folds the values that need only lowercasing."""
    needs_python = pc.invert(pc.match_substring_regex(texts, r"^[!-~]( ?[!-~]){2,}$"))
    keys = pa.array(map(fold_category, texts.filter(needs_python).to_pylist()), texts.type)
    return pc.replace_with_mask(pc.ascii_lower(texts), needs_python, keys)


def check_case_sensitive(texts: Any, keys: Any) -> bool:
    """Return whether a text that shares its key has a capital inside a word, as genotypes and Base64 codes do."""
    distinct_keys, counts = pc.value_counts(keys).flatten()
    variants = texts.filter(pc.is_in(keys, distinct_keys.filter(pc.greater(counts, 1))))
    return bool(pc.any(pc.match_substring_regex(variants, r"\p{Ll}\p{Lu}|\p{Lu}\p{Lu}\p{Ll}")).as_py())


def hash_text(text: str) -> int:
    """Return 64 bits of MurmurHash3, the one string hash that ONNX Runtime can compute."""
    high, low = (int(murmurhash3_32(text, seed, True)) for seed in HASH_SEEDS)
    return high << 32 | low


def format_digest(text: str, key: str) -> str:
    """Return the hashes of a category's text, which ONNX graphs match, and of its key, which `predict` matches."""
    return f"#{hash_text(text):016x}-{hash_text(key):016x}"


def parse_digest(category: str) -> tuple[int, int] | None:
    """Return the hashes of the text and of the key, or None if `category` is not a digest."""
    match = _DIGEST.fullmatch(category)
    return (int(match[1], 16), int(match[2], 16)) if match else None


def select_public_categories(categories: Sequence[str] | Array, row_counts: Array) -> frozenset[str]:
    """Return the categories that repeat often enough not to be identifiers. E-mail addresses never do."""
    if len(categories) <= SMALL_VOCABULARY_SIZE and 2 * (row_counts >= 3).sum() >= len(categories):
        is_public = np.ones(len(categories), bool)
    else:
        is_public = row_counts >= max(5, row_counts.sum() / 100)
    return frozenset(text for text in compress(categories, is_public) if not _EMAIL_ADDRESS.search(text))
