"""The inputs to try when there are too many to try them all."""

import ml_dtypes
import numpy as np

# Kinks, and the places where a slope crosses zero.
LANDMARKS = (0, 1e-6, 0.5, 0.7518, 1, 1.1924, 1.2785, 1.5, 2, 3, 6)

# Where results turn subnormal and then vanish, or overflow: gelu_tanh, gelu, tanh's slope, faster_gelu, exp.
TAILS = {
    "float32": ((9.9, 11), (12.9, 14.6), (43, 53), (51, 64), (87, 110)),
    "float64": ((21, 21.7), (37.4, 38.8), (354, 374), (416, 443), (708, 753)),
}


def edge_cases(dtype: np.dtype, landmarks: tuple[float, ...] = LANDMARKS) -> np.ndarray:
    """NaN, the infinities, the ends of the number line and each landmark, with their neighbours, in both signs."""
    info = ml_dtypes.finfo(dtype)
    ends = [info.smallest_subnormal, info.smallest_normal, info.max]
    with np.errstate(all="ignore"):
        logs = np.log([float(end) for end in ends])
        points = np.array([*map(float, ends), *logs, float(info.max) ** 0.5, *landmarks]).astype(dtype)
        neighbours = [np.nextafter(points, np.full_like(points, towards)) for towards in (-np.inf, np.inf)]
        points = np.concatenate([points, *neighbours, np.array([np.nan], dtype)])
        return np.concatenate([points, -points])


def sample(dtype: np.dtype, count: int) -> np.ndarray:
    """Every value of a 16-bit type. For a wider one, the edge cases and about `count` seeded random values."""
    if dtype.itemsize == 2:
        return np.arange(2**16, dtype=np.uint16).view(dtype)
    random = np.random.default_rng(0)
    share = count // 8
    tails = TAILS[dtype.name]
    spreads = [
        2 ** random.uniform(-60, 10, share),
        random.uniform(0, 1.5, share),
        random.uniform(0, 6, share),
        random.uniform(0, tails[1][1], share),
        random.uniform(0, tails[-1][1], share),
        *(random.uniform(low, high, 2 * share // len(tails)) for low, high in tails),
    ]
    sizes = np.concatenate(spreads).astype(dtype)
    any_bits = np.frombuffer(random.bytes(share * dtype.itemsize), dtype)
    return np.concatenate([edge_cases(dtype), any_bits, np.where(random.random(sizes.size) < 0.5, -sizes, sizes)])
