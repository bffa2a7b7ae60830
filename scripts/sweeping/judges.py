"""Two ways to run the ops on a block of float32 inputs and judge their results: the host's and the GPU's."""

from functools import cache
from typing import Any

import numpy as np

import numba_act as na
from numba_act.testing._contract import Contract
from numba_act.testing._oracle import Oracle, Tally

from .judge_source import THREADS, kernel_source
from .records import Column


def run(contract: Contract, precision: str, dy: Any, x: Any, out: Any = None) -> Any:
    op = na.get(contract.name)
    if contract.backward:
        return op.backward(dy, x, out=out, precision=precision)
    return op(x, out=out, precision=precision)


class HostJudge:
    """Needs no GPU, and takes minutes for each function."""

    PIECE = 2**16  # keeps the float64 temporaries in the cache

    def __init__(self, columns: list[Column], oracle: type[Oracle] = Oracle) -> None:
        self.columns, self.oracle = columns, oracle

    def __call__(self, contracts: list[Contract], x: np.ndarray) -> list[list[Tally]]:
        """A tally for each contract and column."""
        pieces = np.split(x, range(self.PIECE, x.size, self.PIECE))
        tallies = []
        for contract in contracts:
            by_piece = [self._judge(contract, piece) for piece in pieces]
            tallies.append([self._total(column) for column in zip(*by_piece, strict=True)])
        return tallies

    def _judge(self, contract: Contract, x: np.ndarray) -> list[Tally]:
        oracle, tallies = self.oracle(contract, x), []
        for device, precision in self.columns:
            operands = [
                na.to_device(each, device="cuda") if device == "cuda" else each for each in (np.ones_like(x), x)
            ]
            tallies.append(oracle.tally(na.to_host(run(contract, precision, *operands)), precision))
        return tallies

    @staticmethod
    def _total(tallies: tuple[Tally, ...]) -> Tally:
        return max(tallies, key=lambda tally: tally.worst_error)._replace(
            wrong_specials=sum(tally.wrong_specials for tally in tallies),
            out_of_range=sum(tally.out_of_range for tally in tallies),
        )


class CupyJudge:
    """Judges both devices' results on the GPU, in one kernel for each function.

    Sending the CPU's results over is the slow part. So functions take turns on two lanes, each a stream with buffers
    of its own, and the CPU fills one lane while the other is copied and judged.
    """

    BLOCKS = 1024  # of the judging kernel: enough to fill a GPU, and few enough for its closing atomics to be free

    def __init__(self, columns: list[Column], capacity: int) -> None:
        import cupy
        import cupyx

        self.cupy, self.columns = cupy, columns
        self.pitch = pitch = capacity + -capacity % 64  # every row starts on a vector boundary
        self.host_dy, self.dy = np.ones(pitch, np.float32), cupy.ones(pitch, np.float32)
        self.x = cupy.empty(pitch, np.float32)
        self.lanes = [
            (
                cupy.cuda.Stream(non_blocking=True),
                {column: cupyx.empty_pinned(pitch, np.float32) for column in columns if column.device == "cpu"},
                cupy.empty((len(columns), pitch), np.float32),
            )
            for _ in range(2)
        ]
        precisions = [column.precision for column in columns]
        self.kernel = cache(lambda contract: cupy.RawKernel(kernel_source(contract, precisions), "judge"))

    def __call__(self, contracts: list[Contract], x: np.ndarray) -> list[list[Tally]]:
        """A tally for each contract and column."""
        count = x.size
        device_x, dy, host_dy = self.x[:count], self.dy[:count], self.host_dy[:count]
        device_x.set(x)
        totals = self.cupy.zeros((len(contracts), len(self.columns), 3), np.uint64)
        self.cupy.cuda.Device().synchronize()  # the lanes do not wait for the default stream
        for index, contract in enumerate(contracts):
            stream, pinned, results = self.lanes[index % 2]
            stream.synchronize()  # its pinned buffers are free again
            with stream:
                for row, column in enumerate(self.columns):
                    if column.device == "cpu":
                        on_host = run(contract, column.precision, host_dy, x, pinned[column][:count])
                        results[row, :count].set(on_host, stream=stream)
                    else:
                        run(contract, column.precision, dy, device_x, results[row, :count])
                arguments = (device_x, results, np.int64(self.pitch), np.int64(count), totals[index])
                self.kernel(contract)((self.BLOCKS,), (THREADS,), arguments)
        self.cupy.cuda.Device().synchronize()
        return [[self._unpack(*total) for total in row] for row in totals.get().tolist()]

    @staticmethod
    def _unpack(worst: int, wrong_specials: int, out_of_range: int) -> Tally:
        error, x = np.array([worst >> 32, ~worst & 0xFFFFFFFF], np.uint32).view(np.float32).tolist()
        return Tally(error, x, wrong_specials, out_of_range)
