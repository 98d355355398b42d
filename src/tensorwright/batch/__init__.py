"""Scoring tables by columns. The `tensorwright batch` command does it for whole files."""

from tensorwright.batch._predictor import Predictor

__all__ = ["Predictor"]
