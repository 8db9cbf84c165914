"""Free text as the vectors of a sentence encoder, which the user names."""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, Self

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from evenhand.arrays import Floats
from evenhand.data.ids import Ids
from evenhand.errors import InputError
from evenhand.io.storage import stored


@stored("content-sentences")
@dataclass(frozen=True, eq=False)
class Sentences:
    """It keeps the vectors of the texts that it has read, so the encoder is needed only for later ones."""

    column: str
    encoder: str
    texts: pl.Series
    vectors: Floats
    centre: Floats
    """Of the warm items' vectors. All of an encoder's vectors share a direction, which says nothing."""

    @classmethod
    def fit(cls, column: pl.Series, encoder: str) -> Self:
        texts = _distinct(column)
        vectors = _encoded(encoder, tuple(texts))
        return cls(column.name, encoder, texts, vectors, vectors.mean(axis=0))

    def knowing(self, table: pl.DataFrame) -> Self:
        texts = _distinct(table[self.column])
        if (later := texts.filter(~texts.is_in(self.texts.implode()))).is_empty():
            return self
        vectors = np.vstack([self.vectors, _encoded(self.encoder, tuple(later))])
        return replace(self, texts=pl.concat([self.texts, later]), vectors=vectors)

    def describe(self) -> str:
        return f"{self.column} through {self.encoder}"

    def encode(self, table: pl.DataFrame) -> csr_array:
        known = self.knowing(table)
        rows = Ids(known.texts).codes(_texts(table[self.column]))
        return csr_array((known.vectors[rows] - self.centre) * (rows >= 0)[:, None])


def _texts(column: pl.Series) -> pl.Series:
    return column.cast(pl.String).str.strip_chars().fill_null("")


def _distinct(column: pl.Series) -> pl.Series:
    texts = _texts(column).unique().sort()
    return texts.filter(texts != "")


@lru_cache(8)
def _encoded(encoder: str, texts: tuple[str, ...]) -> Floats:
    return np.asarray(_loaded(encoder).encode(list(texts), normalize_embeddings=True, show_progress_bar=False))


@lru_cache(1)
def _loaded(encoder: str) -> Any:
    try:
        from sentence_transformers import SentenceTransformer
    except ImportError:
        raise InputError("A sentence encoder needs evenhand's extra `text`: pip install 'evenhand[text]'.") from None
    try:  # Weights in other formats are pickles.
        return SentenceTransformer(encoder, trust_remote_code=False, model_kwargs={"use_safetensors": True})
    except (OSError, ValueError) as error:
        reason = str(error).splitlines()[0]
        raise InputError(f"The encoder {encoder!r} is no folder or hub model with safetensors: {reason}") from None
