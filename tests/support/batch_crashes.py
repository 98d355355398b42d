"""Stops batch jobs violently, resumes them, and compares their files with an undisturbed run's.

It is a program, because it forks each job from a process that has imported everything and has
started no threads. Usage: `python -m tests.support.batch_crashes HOW SUFFIX`, beside model.onnx.
"""

import itertools
import json
import os
import random
import resource
import signal
import subprocess
import sys
import tempfile
from collections import Counter
from functools import partial
from pathlib import Path

import onnxruntime  # noqa: F401

from tensorwright._convert import importing  # noqa: F401
from tensorwright._runtime import programs  # noqa: F401
from tensorwright.batch import _job, _recorder  # noqa: F401
from tests.support.cli import tensorwright

KILLED = -signal.SIGKILL


class Trials:
    def __init__(self, suffix, rows):
        lines = (f"{n:07},{'x' if n % 997 == 5 else n % 3}\n" for n in range(rows))
        Path("in.csv").write_text("id,key\n" + "".join(lines))
        self.files = Path(f"disk/out.{suffix}"), Path(f"disk/bad.{suffix}")
        self.counts = Counter(stopped=0, resumed=0)
        Path("disk").mkdir()
        assert self.run() == 0, self.said
        self.expected = [path.read_bytes() for path in self.files]
        self.check()

    def run(self, prepare=lambda: None):
        """Run the job in a child, and return its exit status."""
        reading, writing = os.pipe()
        if not (child := os.fork()):
            try:
                prepare()
                flags = "--errors", self.files[1], "--keep", "id", "--chunk-rows", 500
                done = tensorwright("batch", "model.onnx", "in.csv", "-o", self.files[0], *flags)
                os.write(writing, (done.out + done.err).encode())
                os._exit(done.status)
            finally:
                os._exit(70)
        os.close(writing)
        with os.fdopen(reading) as pipe:
            self.said = pipe.read()
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        self.counts.update(stopped=int(status != 0), resumed=int("Resumed" in self.said))
        return status

    def is_done(self):
        """Whether the output is there. If it is, it must be whole."""
        if not self.files[0].exists():
            return False
        assert [path.read_bytes() for path in self.files] == self.expected
        return True

    def finish(self):
        """A job that was killed after its last step has nothing left to do, and says so."""
        was_done = self.is_done()
        assert self.run() == 0 or (was_done and "exists" in self.said), self.said
        self.check()

    def check(self):
        assert self.is_done()
        assert {*Path("disk").iterdir()} == {*self.files}
        assert not [*Path(tempfile.gettempdir()).iterdir()]
        for path in self.files:
            path.unlink()


def die_soon_after(saves, seconds):
    """The timer counts CPU time, so load does not move it. Its signal kills as SIGKILL does."""
    counted = itertools.count()

    def audit(event, arguments):
        if event == "os.rename" and next(counted) == saves:
            signal.setitimer(signal.ITIMER_PROF, seconds)

    sys.addaudithook(audit)


def at_random_times(suffix):
    trials, chance = Trials(suffix, 60_000), random.Random(suffix)
    for _ in range(2):
        for _ in range(3):
            if not trials.is_done():
                moment = chance.randint(2, 30), chance.uniform(1e-4, 5e-3)  # Of 120 chunks.
                status = trials.run(partial(die_soon_after, *moment))
                assert status in (0, -signal.SIGPROF), trials.said
        trials.finish()
    return trials


def die_at_step(step):
    steps = itertools.count()

    def audit(event, arguments):
        changes = event in ("open", "os.rename", "os.remove", "os.rmdir", "os.mkdir")
        if changes and "disk/" in str(arguments[0]) and next(steps) == step:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(audit)


def stepwise(suffix):
    trials = Trials(suffix, 700)
    steps = itertools.count(0, 23 if suffix == "xlsx" else 1)  # It has many temporary files.
    while trials.run(partial(die_at_step, next(steps))) == KILLED:
        trials.finish()
    trials.check()
    return trials


def run_out_of_room(trials, shrink, restore):
    for share in (0.2, 0.6, 0.99):
        assert trials.run(partial(shrink, int(share * len(trials.expected[0])))) == 1, trials.said
        assert "Make room" in trials.said, trials.said
        assert "Traceback" not in trials.said, trials.said
        assert not trials.is_done()
    restore()
    trials.finish()
    return trials


def under_a_size_limit(suffix):
    def limit(size):
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))

    return run_out_of_room(Trials(suffix, 20_000), limit, lambda: None)


def on_a_full_disk(suffix):
    def mount(options):
        subprocess.run(["mount", "-t", "tmpfs", "-o", options, "tmpfs", "disk"], check=True)

    def resize(size):
        mount(f"remount,size={size}")

    trials = Trials(suffix, 40_000)
    mount("size=1m")
    return run_out_of_room(trials, resize, partial(resize, 1 << 24))


if __name__ == "__main__":
    _recorder.SAVE_SECONDS = 0
    tempfile.tempdir = tempfile.mkdtemp(dir=".")
    ways = {
        "random": at_random_times,
        "stepwise": stepwise,
        "limited": under_a_size_limit,
        "full": on_a_full_disk,
    }
    print(json.dumps(ways[sys.argv[1]](sys.argv[2]).counts))
