"""How well each of some short texts fits a task."""

import math
import re
import threading
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from django.conf import settings

from sessions_app.tools.base import ToolUnavailable

MODEL = "Xenova/all-MiniLM-L6-v2"

# Parts snake_case and camelCase names into their words.
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+|\d+")
_ENDING = re.compile(r"(?<=...)(ing|ed|es|s|e)$")
_K1, _B = 1.2, 0.75

_one_at_a_time = threading.Lock()


def lexical(task: str, texts: Sequence[str]) -> list[float]:
    """Okapi BM25."""
    wanted, counts = set(_words(task)), [Counter(_words(text)) for text in texts]
    holders = Counter(word for count in counts for word in count.keys() & wanted)
    rarity = {word: math.log(1 + (len(texts) - held + 0.5) / (held + 0.5)) for word, held in holders.items()}
    average = sum(count.total() for count in counts) / max(len(counts), 1) or 1
    return [
        math.fsum(
            rarity[word]
            * count[word]
            * (_K1 + 1)
            / (count[word] + _K1 * (1 - _B + _B * count.total() / average))
            for word in count.keys() & wanted
        )
        for count in counts
    ]


def semantic(task: str, texts: Sequence[str], check: Callable[[], None]) -> list[float]:
    """The cosine of each text's embedding with the task's. `check` is called between texts, to stop early."""
    wanted, scores = _embedding(task), []
    for text in texts:
        check()
        scores.append(float(wanted @ _embedding(text)))
    return scores


def _words(text: str) -> list[str]:
    return [_ENDING.sub("", word.casefold()) for word in _WORD.findall(text)]


@lru_cache(maxsize=10_000)
def _embedding(text: str) -> Any:
    with _one_at_a_time:
        [vector] = _model().embed([text])
    return vector


@cache
def _model() -> Any:
    try:
        from fastembed import TextEmbedding
        from fastembed.common.model_description import ModelSource, PoolingType
    except ImportError as error:
        raise ToolUnavailable(
            "Semantic ranking needs the `embeddings` extra, which is not installed."
        ) from error
    if all(known["model"] != MODEL for known in TextEmbedding.list_supported_models()):
        TextEmbedding.add_custom_model(MODEL, PoolingType.MEAN, True, ModelSource(hf=MODEL), dim=384)
    try:
        return TextEmbedding(MODEL, cache_dir=str(Path(settings.CORREX_DATA_DIR, "models")), threads=1)
    except Exception as error:
        raise ToolUnavailable(f"The embedding model {MODEL} could not be loaded: {error}") from error
