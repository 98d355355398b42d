"""The one batcher that `Session.map`, the servers and batch jobs share.

Given rows of 5, 9 and 5 tokens and a padding value, `intake` stacks them into two blocks by shape.
`packing` pads and joins blocks into batches of the size that `work` advises. The `batcher` runs
those, and `packing` cuts each row's results out again. `axis` says whether rows may share at all.
"""

from tensorwright._runtime.batching.axis import RowAxis, find_row_axis
from tensorwright._runtime.batching.batcher import Batcher, Outcome, Streams
from tensorwright._runtime.batching.work import WorkModel

__all__ = ["Batcher", "Outcome", "RowAxis", "Streams", "WorkModel", "find_row_axis"]
