"""Sends pixels down the trees of a forest. It is apart, as only forests need numba."""

from typing import Any

import numba
import numpy as np

_RUN = 4096  # pixels that go down one tree while it is in the cache


@numba.njit(nogil=True, cache=True)
def mean_shares(pixels: Any, roots: Any, nodes: Any, thresholds: Any, shares: Any) -> Any:
    found = np.zeros((len(pixels), shares.shape[1]), np.float32)
    for start in range(0, len(pixels), _RUN):
        for root in roots:
            for pixel in range(start, min(start + _RUN, len(pixels))):
                node = root
                while 0 <= nodes[node, 0] < pixels.shape[1]:
                    left = pixels[pixel, nodes[node, 0]] <= thresholds[node]
                    node = node + 1 if left else nodes[node, 1]
                for position in range(shares.shape[1]):
                    found[pixel, position] += shares[node, position]
    return found / np.float32(len(roots))
