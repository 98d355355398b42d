"""The records of 64-bit words through which Python, the driver and the kernels talk.

A *request* runs a list of *steps*, one for each kernel, over a batch of *rows*. Consecutive rows
form *chunks*, which are independent of each other and small enough to stay in the cache. Each step
of a chunk is cut into *tasks*, which threads claim.
"""

from enum import IntEnum
from typing import NamedTuple

from tensorwright._primitives.sizes import Size

WORD = 8
WORDS_IN_A_LINE = 8
SCRATCH_BYTES = 1 << 17
"""The memory that each thread has to itself, unless a kernel asks for more."""
CANCELLED = -1


class Request(IntEnum):
    NEXT_CHUNK = 0
    NEXT_ARENA = 1
    NEXT_THREAD = 2
    STOP = 3
    """0 while all is well; then `CANCELLED`, or the number of a failed check."""
    STEPS = 4
    STEP_COUNT = 5
    STEP_BYTES = 6
    CHUNKS = 7
    """Like `ARENAS` and `SCRATCH`, an offset from the request."""
    CHUNK_COUNT = 8
    CHUNK_BYTES = 9
    ROWS = 10
    ROW_BYTES = 11
    THREADS = 12
    ARENAS = 13
    ARENA_BYTES = 14
    SCRATCH = 15
    SCRATCH_BYTES = 16
    TABLES = 17
    """From here on are the words that the kernels define."""


class Step(IntEnum):
    KERNEL = 0
    """Called as `kernel(step, chunk, first unit, end unit, part, end part, scratch)`."""
    EXTENT = 1
    """The offset in a row's record of the running total that the units of work scale with."""
    UNITS = 2
    """How many units of work there are for each unit of that extent."""
    GRANULE = 3
    """Tasks start at multiples of this many units."""
    MOST_GRANULES = 4
    PARTS = 5
    """Into how many parts the work on a unit can be cut, such as panels of weights."""
    MOST_PARTS = 6
    """A task takes up to this many, or fewer if there would be too few tasks for the threads."""
    ARGUMENTS = 7


class Chunk(IntEnum):
    FIRST_ROW = 0
    """The offset of a row's record from `Request.ROWS`, until the chunk opens; then its address."""
    END_ROW = 1
    REQUEST = 2
    ARENA = 3
    """0 until a thread opens the chunk."""
    FINISHED = 4
    TASKS_DONE = WORDS_IN_A_LINE
    CLAIMS = 2 * WORDS_IN_A_LINE
    """From here on, a cache line for each thread's share of the tasks."""


class Tables(NamedTuple):
    """The order of a network's own words.

    A row's record holds its symbols, and then for each extent the total of all earlier rows. The
    request ends with the padded symbols, each region's start, each region's capacity, the
    address of the rows' values for each `placed` symbol, and those of the caller's arrays.
    """

    symbols: tuple[str, ...]
    extents: tuple[Size, ...]
    placed: tuple[str, ...]
    """The symbols of the inputs' placements."""

    def total_column(self, extent: Size) -> int:
        return len(self.symbols) + self.extents.index(extent)

    def region_start(self, extent: Size) -> int:
        return Request.TABLES + self.total_column(extent)

    def region_capacity(self, extent: Size) -> int:
        return self.region_start(extent) + len(self.extents)

    @property
    def first_placed(self) -> int:
        return Request.TABLES + len(self.symbols) + 2 * len(self.extents)

    @property
    def first_array(self) -> int:
        return self.first_placed + len(self.placed)
