"""Which engine runs which part of a model."""
