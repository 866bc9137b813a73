"""Finds labels that the most alike chips speak against."""

import numpy as np
from numpy.typing import NDArray
from sklearn.decomposition import PCA
from sklearn.neighbors import NearestNeighbors
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer, StandardScaler

NEIGHBOURS = 10
_DIMENSIONS = 64
_ROWS_AT_ONCE = 4000


def find_suspects(
    embeddings: NDArray[np.float32], labels: NDArray[np.int64]
) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
    """Each chip's suspicion, which is 0 for most, and its nearest others. Labels are 0 or 1.

    Suspicion is the share of neighbours with the other label. It counts only where it is a
    majority, and no less than is usual among chips of that other label: otherwise most chips of a
    rare label would be suspects.
    """
    sample = embeddings[:: -(-len(embeddings) // _ROWS_AT_ONCE)]
    narrow = PCA(min(_DIMENSIONS, *sample.shape), random_state=0)
    reduce = make_pipeline(StandardScaler(), narrow, Normalizer()).fit(sample)
    starts = range(0, len(embeddings), _ROWS_AT_ONCE)
    points = np.concatenate([reduce.transform(embeddings[s : s + _ROWS_AT_ONCE]) for s in starts])
    nearest = NearestNeighbors(n_neighbors=NEIGHBOURS).fit(points).kneighbors(return_distance=False)
    against = (labels[nearest] != labels[:, None]).mean(axis=1)
    usual = np.array([1 - against[labels == label].mean() for label in (0, 1)])
    return np.where((against > 0.5) & (against >= usual[1 - labels]), against, 0), nearest
