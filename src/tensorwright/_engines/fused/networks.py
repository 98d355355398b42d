"""Whole networks, as `_planning.networks` asks for them."""

from functools import partial

from tensorwright._base.precision import PrecisionOrMixed
from tensorwright._compiler.binary import Binary
from tensorwright._compiler.kernels.formats import choose_format
from tensorwright._compiler.launching import Launcher
from tensorwright._compiler.llvm import jit
from tensorwright._compiler.network import Network
from tensorwright._compiler.runtime.team import Team
from tensorwright._engines.fused.regions import RegionExecutable
from tensorwright._engines.fused.regions import compile_routines as compile_routines
from tensorwright._engines.protocol import Settings


class CompiledNetwork(Launcher):
    def __init__(self, network: Network, precision: PrecisionOrMixed, team: Team) -> None:
        binary = Binary(network, jit.host(), partial(choose_format, precision, jit.host()))
        binary.load()
        super().__init__(binary, team)
        self.notes = RegionExecutable(self, {}, Settings(precision=precision)).notes


NetworkExecutable = RegionExecutable
