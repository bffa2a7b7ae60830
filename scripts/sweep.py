"""Try all 2**32 float32 inputs on every op, value and slope, against the accuracy contract.

With a GPU (and CuPy), the float64 reference and the comparison run there, for the CPU's results too. Without one they
take minutes for each op if Numba compiles them, and several times longer in NumPy, which suits a large --stride.
Results are saved after every block of 2**24 bit patterns, each with the digest of the graph that was swept. The exit
status is 1 if any selected result breaks the contract.

A few formulas differ on AVX-512, and a sweep vouches for the one that this processor runs. To sweep the other there,
set NUMBA_CPU_NAME=znver3 and NUMBA_CPU_FEATURES=+avx,+avx2,+fma,+f16c.
"""

import argparse
import platform
import re
import resource
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import product
from multiprocessing import get_context
from pathlib import Path

import numpy as np
from sweeping.compiled_oracle import CompiledOracle
from sweeping.digests import device_swept, graph_digest
from sweeping.judges import CupyJudge, HostJudge
from sweeping.records import PATTERNS, RESULTS, Column, Key, Record, load, multiples, save
from tqdm import tqdm

import numba_act as na
from numba_act.testing._contract import PRECISIONS, Contract

BLOCK = 2**24
BLOCKS = PATTERNS // BLOCK
JUDGES = ["cupy", "numba", "numpy"]


def parse(arguments: list[str] | None) -> argparse.Namespace:
    names, gpu = [op.name for op in na.activations()], na.cuda_available()
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--ops", nargs="+", choices=names, default=names, metavar="OP", help="default: all")
    add("--precisions", nargs="+", choices=PRECISIONS, default=PRECISIONS, help="default: all")
    add("--devices", nargs="+", choices=["cpu", "cuda"], default=["cpu", "cuda"][: 1 + gpu], help="default: all found")
    add("--judge", choices=JUDGES, default="cupy" if gpu else "numpy", help="what computes the reference")
    add("--stride", type=int, default=1, metavar="N", help="only sample every Nth bit pattern; choose an odd N")
    add("--part", type=int, nargs=2, default=[1, 1], metavar=("K", "N"), help="sweep only the Kth of N equal ranges")
    add("--resume", action="store_true", help="continue the selected results instead of starting them again")
    add("--stale", action="store_true", help="only results that are missing, out of date, unfinished or thinner")
    add("--merge", type=Path, nargs="+", metavar="FILE", help="sweep nothing: join these parts into --results")
    add("--results", type=Path, default=RESULTS, metavar="FILE", help="default: docs/data/sweep.json")
    add("--compile-jobs", type=int, default=0, metavar="N", help="first compile in N processes (more host memory)")
    options = parser.parse_args(arguments)
    if not 1 <= options.stride <= BLOCK:
        parser.error(f"--stride must be from 1 to {BLOCK}, got {options.stride}")
    if not 1 <= options.part[0] <= options.part[1] <= BLOCKS:
        parser.error(f"--part K N needs 1 <= K <= N <= {BLOCKS}, got {options.part}")
    if options.compile_jobs < 0:
        parser.error(f"--compile-jobs must be 0 or more, got {options.compile_jobs}")
    if options.stale and options.merge:
        parser.error("--merge sweeps nothing, so it cannot go with --stale")
    if not gpu and ("cuda" in options.devices or options.judge == "cupy"):
        parser.error("--devices cuda and --judge cupy need a working GPU, and none was found")
    return options


def hardware(device: str) -> str:
    if device == "cuda":
        import cupy

        return cupy.cuda.runtime.getDeviceProperties(cupy.cuda.Device().id)["name"].decode()
    from llvmlite.binding import get_host_cpu_name

    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (?!unknown)(.+)", cpuinfo.read_text() if cpuinfo.exists() else "")
    return f"{model[1] if model else platform.machine()} ({get_host_cpu_name()})"


def make_judge(kind: str, columns: list[Column], capacity: int) -> CupyJudge | HostJudge:
    if kind == "cupy":
        return CupyJudge(columns, capacity)
    return HostJudge(columns, CompiledOracle) if kind == "numba" else HostJudge(columns)


def compile_kernels(kind: str, columns: list[Column], contract: Contract) -> None:
    """Fill the disk caches, ours and CuPy's."""
    make_judge(kind, columns, 1024)([contract], np.ones(1024, np.float32))


def select(
    records: dict[Key, Record], contracts: list[Contract], columns: list[Column], options: argparse.Namespace
) -> dict[Contract, dict[Column, Record]]:
    """The records to add to, started afresh unless resuming. Other records stay as they are."""
    names = {column.device: hardware(column.device) for column in columns}
    selected: dict[Contract, dict[Column, Record]] = {}
    for contract, column in product(contracts, columns):
        function = contract.name, contract.backward
        key = (*function, device_swept(*function, *column), column.precision)
        fresh = Record(*key, names[column.device], options.stride, digest=graph_digest(*key))
        earlier = records.get(key)
        if options.stale and earlier:
            if earlier.current and earlier.finished and earlier.stride <= options.stride:
                continue
            if earlier.finished or not earlier.current:
                earlier = None  # nothing that --resume could carry on
        if options.resume and earlier:
            earlier.require_same_setting(fresh)
        else:
            records[key] = fresh
        selected.setdefault(contract, {})[column] = records[key]
    return selected


def drop_unrenewable(records: dict[Key, Record], options: argparse.Namespace) -> None:
    """A run without a GPU, or without AVX-512, can only withdraw what no longer vouches for that graph."""
    existing = {op.name for op in na.activations()}
    dropped = [key for key, record in records.items() if record.op not in existing]
    for key, record in records.items():
        if record.op in options.ops and record.device != "cpu" and not (record.current and record.finished):
            here = {device_swept(record.op, record.backward, device, record.precision) for device in options.devices}
            dropped += [key] * (record.device not in here)
    for key in dropped:
        del records[key]
    if dropped:
        print(f"Dropped {len(dropped)} results that are out of date or unfinished, and that this run cannot redo.")


def sweep(options: argparse.Namespace) -> list[Record]:
    float32 = np.dtype(np.float32)
    wanted = [Contract(name, backward, float32) for name in dict.fromkeys(options.ops) for backward in (False, True)]
    # The CPU's columns come first, so that their copies start early.
    columns = [Column(*pair) for pair in sorted(set(product(options.devices, options.precisions)))]
    records = load(options.results) if options.results.exists() else {}
    selected = select(records, wanted, columns, options)
    contracts = list(selected)
    drop_unrenewable(records, options)

    if options.compile_jobs:
        with ProcessPoolExecutor(options.compile_jobs, get_context("spawn")) as pool:
            jobs = pool.map(partial(compile_kernels, options.judge, columns), contracts)
            list(tqdm(jobs, "compiling", len(contracts), unit="function", mininterval=1))

    judge = make_judge(options.judge, columns, len(multiples(0, BLOCK, options.stride)))
    part, parts = options.part
    blocks = range((part - 1) * BLOCKS // parts, part * BLOCKS // parts)
    for block in tqdm(blocks, "sweeping", unit="block", mininterval=1):
        start, stop = block * BLOCK, (block + 1) * BLOCK
        due = [each for each in contracts if not all(record.touches(start, stop) for record in selected[each].values())]
        if not due:
            continue
        patterns = multiples(start, stop, options.stride)
        bits = np.arange(0, stop - patterns.start, patterns.step, dtype=np.uint32)
        bits += patterns.start
        for contract, tallies in zip(due, judge(due, bits.view(np.float32)), strict=True):
            for column, tally in zip(columns, tallies, strict=True):
                if (record := selected[contract].get(column)) and not record.touches(start, stop):
                    record.add(tally, [[start, stop]])
        save(options.results, records)
    save(options.results, records)  # some may have been dropped, with nothing to sweep
    return [record for contract in contracts for record in selected[contract].values()]


def merge(parts: list[Path], results: Path) -> list[Record]:
    """Join the parts. What they hold replaces the same records in `results`."""
    joined: dict[Key, Record] = {}
    for part in parts:
        for key, record in load(part).items():
            if key in joined:
                joined[key].merge(record)
            else:
                joined[key] = record
    save(results, (load(results) if results.exists() else {}) | joined)
    return list(joined.values())


def main(arguments: list[str] | None = None) -> int:
    options = parse(arguments)
    records = merge(options.merge, options.results) if options.merge else sweep(options)
    if not records:
        print("There is nothing to sweep.")
        return 0
    failures = [record for record in records if not record.passed]
    for record in failures:
        unit = "of the tolerance" if record.precision == "fast" else "ULP"
        print(
            f"FAILED {record.label}: {record.worst_error:.4g} {unit} at {record.worst_input:.9g}, "
            f"{record.wrong_specials} wrong special values, {record.out_of_range} out of range"
        )
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(
        f"{len(records) - len(failures)} of {len(records)} results keep the contract, on at least "
        f"{min(record.inputs for record in records):,} inputs each. Peak host memory: {peak / 1e9:.2f} GB."
    )
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
