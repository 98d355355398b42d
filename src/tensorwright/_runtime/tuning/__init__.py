"""Measuring the correct ways to run a model, and remembering the fastest."""
