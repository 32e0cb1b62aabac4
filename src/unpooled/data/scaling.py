"""From encoded columns in their original units to the numbers that the weights apply to."""

import numpy as np

from unpooled.arrays import Features
from unpooled.schema import Schema


def finish(features: Features, schema: Schema) -> Features:
    """Fill, standardise and map the unscaled columns. The input is left as it is."""
    mean, centre, scale = schema.scaling()
    if not isinstance(features, np.ndarray):
        if centre.any():
            return finish(features.toarray(), schema)
        if (scale != 1).any():
            features = features.copy()
            features.data /= scale[features.indices]
    elif (gaps := has_gaps(features)) or centre.any() or (scale != 1).any():
        features = features - centre
        features /= scale
        if gaps:
            np.copyto(features, (mean - centre) / scale, where=np.isnan(features))
    if schema.fourier is None:
        return features
    frequencies, phases = schema.fourier.waves(schema.width)
    waves = features @ frequencies
    waves += phases
    np.cos(waves, out=waves)
    waves *= schema.fourier.amplitude
    return waves


def has_gaps(features: Features) -> bool:
    return isinstance(features, np.ndarray) and bool(np.isnan(features.min(initial=0.0)))
