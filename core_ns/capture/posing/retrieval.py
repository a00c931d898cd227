"""Guesses which frames overlap, so that only a few of all pairs need matching."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from core_ns.capture.posing.features import Features

NUM_WORDS = 64
NUM_SAMPLES = 20_000
KMEANS_STEPS = 6


def similarities(features: Sequence[Features]) -> NDArray[np.float32]:
    """[N, N] cosines between the frames' VLAD vectors. The vocabulary is learnt from these frames themselves."""
    random = np.random.default_rng(0)
    share = NUM_SAMPLES // len(features)
    samples = np.concatenate([random.permutation(each.unit_descriptors())[:share] for each in features])
    words = random.permutation(samples)[:NUM_WORDS]
    for _ in range(KMEANS_STEPS):
        words = _unit(_assignments(samples, words) @ samples)

    def vlad(descriptors: NDArray[np.float32]) -> NDArray[np.float32]:
        assigned = _assignments(descriptors, words)
        return _unit(assigned @ descriptors - assigned.sum(axis=1, keepdims=True) * words).ravel()

    vectors = np.stack([vlad(each.unit_descriptors()) for each in features])
    vectors = _unit(vectors - vectors.mean(axis=0))
    return vectors @ vectors.T


def _assignments(descriptors: NDArray[np.float32], words: NDArray[np.float32]) -> NDArray[np.float32]:
    """[words, descriptors], with a one at each descriptor's nearest word."""
    return np.eye(len(words), dtype=np.float32)[:, (descriptors @ words.T).argmax(axis=1)]


def _unit(vectors: NDArray[np.float32]) -> NDArray[np.float32]:
    return vectors / (np.linalg.norm(vectors, axis=-1, keepdims=True) + np.float32(1e-9))
