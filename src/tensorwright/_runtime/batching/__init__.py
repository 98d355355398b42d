"""The one batcher that `Session.map`, the servers and batch jobs share."""

from tensorwright._runtime.batching.axis import RowAxis, find_row_axis
from tensorwright._runtime.batching.batcher import Batcher, Outcome, Streams
from tensorwright._runtime.batching.work import WorkModel

__all__ = ["Batcher", "Outcome", "RowAxis", "Streams", "WorkModel", "find_row_axis"]
