"""NumPy's functions beyond the standard, written as NumPy code. Importing them registers them."""

from tensorwright.array_api._numpy import (
    binning,
    moments,
    nan,
    quantiles,
    selecting,
    signals,
    stacking,
)

__all__ = ["binning", "moments", "nan", "quantiles", "selecting", "signals", "stacking"]
