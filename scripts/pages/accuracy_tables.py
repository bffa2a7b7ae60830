"""The tables of the sweep's results, for the page of measured errors."""

import math
from collections import defaultdict
from collections.abc import Iterable
from itertools import product

import numpy as np
from sweeping.digests import differs_on_avx512
from sweeping.records import PATTERNS, Key, Record

import numba_act as na
from numba_act.testing._contract import FAST_TOLERANCE, PRECISIONS

DEVICES = {"cpu": "CPU", "cuda": "GPU"}
PLACES = {"cpu": "the CPU", "avx512": "AVX-512", "cuda": "the GPU"}
DIRECTIONS = {False: "value", True: "slope"}


def table(header: list[str], rows: Iterable[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def cell(error: float, x: np.floating, passed: bool) -> str:
    """The error, rounded up so that it stays a bound, and the shortest decimal that names its input."""
    shown = math.ceil(round(error * 1000, 3)) / 1000 if math.isfinite(error) else error
    text = f"{shown:.4g} at `{x!s}`" if error else "0"
    return text if passed else f"**{text}: fails**"


def sweep_cell(record: Record | None) -> str:
    if record is None or not record.inputs:
        return "not swept"
    text = cell(record.worst_error, np.float32(record.worst_input), record.passed)
    return text if record.inputs == PATTERNS else f"{text} †"


def coverage(records: dict[Key, Record]) -> str:
    """Exactly which inputs each result has seen, and on what."""
    groups = defaultdict(list)
    for record in records.values():
        if record.inputs == PATTERNS:
            inputs = "all 2³² bit patterns"
        else:
            ranges = ", ".join(f"`{start:#010x}` to `{stop - 1:#010x}`" for start, stop in record.swept)
            inputs = f"† only {record.inputs:,} bit patterns: one in {record.stride:,} of {ranges or 'none'}"
        groups[PLACES[record.device].removeprefix("the "), record.hardware, inputs].append(record)
    rows = []
    for setting, members in sorted(groups.items()):
        ops = {record.op for record in members}
        which = f"{len(ops)} ops" if len(ops) > 5 else ", ".join(sorted(ops))
        faults = sum(record.wrong_specials for record in members), sum(record.out_of_range for record in members)
        rows.append([*setting, f"{len(members)} ({which})", *(f"{count:,}" for count in faults)])
    return table(["Device", "Hardware", "Inputs", "Sweeps", "Wrong special values", "Outside the simple bounds"], rows)


def caveats(records: dict[Key, Record]) -> list[str]:
    """A sentence for each device on which some op's bound rests on less than every input."""
    names, sentences = [op.name for op in na.activations()], []
    for device, shown in PLACES.items():
        sampled, unswept = [], []
        for name in names:
            keys = product([name], DIRECTIONS, [device], PRECISIONS)
            found = [records.get(key) for key in keys if device != "avx512" or differs_on_avx512(name, key[1], key[3])]
            if (fewest := min((record.inputs if record else 0 for record in found), default=PATTERNS)) < PATTERNS:
                (sampled if fewest else unswept).append(f"`{name}`")
        for what, ops in (("Only sampled (†)", sampled), ("Not swept", unswept)):
            if ops:
                which = "any op" if len(ops) == len(names) else ", ".join(ops)
                sentences.append(f"**{what} on {shown}**, so some float32 bounds are not proven there for {which}.")
    return sentences


def float32_section(records: dict[Key, Record]) -> str:
    columns = list(product(DEVICES, PRECISIONS))
    parts = [
        *caveats(records),
        coverage(records),
        f'Each cell has the worst error and an input that causes it. Errors are in ULP, except that those of `"fast"` '
        f"are a share of its tolerance, {FAST_TOLERANCE} · max(1, |exact|).",
    ]
    for backward, direction in DIRECTIONS.items():
        rows = (
            [f"`{op.name}`", *(sweep_cell(records.get((op.name, backward, *column))) for column in columns)]
            for op in na.activations()
        )
        header = ["Op", *(f"{DEVICES[device]}, {precision}" for device, precision in columns)]
        parts += [f"### float32 {direction}s", table(header, rows)]
    return "\n\n".join([*parts, *avx512_section(records)])


def avx512_section(records: dict[Key, Record]) -> list[str]:
    rows = (
        [f"`{op.name}`", *(sweep_cell(records.get((op.name, each, "avx512", "default"))) for each in DIRECTIONS)]
        for op in na.activations()
        if any(differs_on_avx512(op.name, backward, "default") for backward in DIRECTIONS)
    )
    return [
        "### float32 on AVX-512",
        "On AVX-512, the default precision of these ops takes inputs near zero from tables, so it has its own sweep. "
        "The CPU's columns above hold for them on every other processor.",
        table(["Op", *(direction.title() for direction in DIRECTIONS.values())], rows),
    ]
