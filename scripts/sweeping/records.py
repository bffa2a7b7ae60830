"""The sweep's results file: one record for each op, direction, device and precision."""

import json
from dataclasses import asdict, dataclass, field
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np

import numba_act as na
from numba_act.testing._contract import PRECISIONS, Contract
from numba_act.testing._oracle import Tally

from .digests import graph_digest

RESULTS = Path(__file__).resolve().parents[2] / "docs" / "data" / "sweep.json"
PATTERNS = 2**32


class Column(NamedTuple):
    """One of the results that share a reference."""

    device: str
    precision: str


Key = tuple[str, bool, str, str]  # op, backward, device, precision


@dataclass
class Record:
    op: str
    backward: bool
    device: str
    precision: str
    hardware: str
    stride: int  # the bit patterns tried are the multiples of `stride`...
    swept: list[list[int]] = field(default_factory=list)  # ...in these ranges, each [start, stop)
    worst_error: float = 0.0  # in ULP; for "fast", as a share of its tolerance
    worst_input: float = 0.0
    wrong_specials: int = 0
    out_of_range: int = 0
    digest: str | None = None  # of the graph that was swept

    @property
    def key(self) -> Key:
        return self.op, self.backward, self.device, self.precision

    @property
    def label(self) -> str:
        return label_of(self.key)

    @property
    def current(self) -> bool:
        """Whether the graph that was swept is the one that the package has now."""
        return any(op.name == self.op for op in na.activations()) and self.digest == graph_digest(*self.key)

    @property
    def finished(self) -> bool:
        return self.swept == [[0, PATTERNS]]

    @property
    def inputs(self) -> int:
        return sum(len(multiples(start, stop, self.stride)) for start, stop in self.swept)

    @property
    def passed(self) -> bool:
        bound = Contract(self.op, self.backward, np.dtype(np.float32)).bound(self.precision)
        return self.worst_error <= bound and not self.wrong_specials and not self.out_of_range

    def touches(self, start: int, stop: int) -> bool:
        return any(start < high and low < stop for low, high in self.swept)

    def add(self, tally: Tally, ranges: list[list[int]]) -> None:
        if tally.worst_error > self.worst_error:
            self.worst_error, self.worst_input = tally.worst_error, tally.worst_input
        self.wrong_specials += tally.wrong_specials
        self.out_of_range += tally.out_of_range
        joined: list[list[int]] = []
        for start, stop in sorted(self.swept + ranges):
            if joined and joined[-1][1] == start:
                start = joined.pop()[0]
            joined.append([start, stop])
        self.swept = joined

    def require_same_setting(self, other: "Record") -> None:
        if self.digest != other.digest:
            raise SystemExit(
                f"{self.label}: cannot add results for the formula with digest {other.digest} to those for "
                f"{self.digest}. Sweep every part with the same code, or start again with --stale."
            )
        if (self.hardware, self.stride) != (other.hardware, other.stride):
            raise SystemExit(
                f"{self.label}: cannot add stride {other.stride} on {other.hardware} to stride {self.stride} on "
                f"{self.hardware}. Use one stride and one kind of machine, or another --results file."
            )

    def merge(self, other: "Record") -> None:
        self.require_same_setting(other)
        if any(self.touches(start, stop) for start, stop in other.swept):
            raise SystemExit(f"{self.label}: the ranges {other.swept} and {self.swept} overlap. Merge each part once.")
        self.add(Tally(other.worst_error, other.worst_input, other.wrong_specials, other.out_of_range), other.swept)


def label_of(key: Key) -> str:
    op, backward, device, precision = key
    return f"{op} {'slope' if backward else 'value'}, {device}, {precision}"


def gaps(records: dict[Key, Record]) -> dict[Key, str]:
    """Where the records fail to vouch for the present code, and why. Those of a GPU or of AVX-512 may be absent."""
    required = product((op.name for op in na.activations()), (False, True), ["cpu"], PRECISIONS)
    found = {key: "not swept" for key in required if key not in records}
    for key, record in records.items():
        if not record.current:
            found[key] = "the formula has changed" if record.digest else "no digest"
        elif not record.finished:
            found[key] = "unfinished"
    return found


def multiples(start: int, stop: int, stride: int) -> range:
    return range(start + -start % stride, stop, stride)


def load(path: Path) -> dict[Key, Record]:
    try:
        records = [Record(**fields) for fields in json.loads(path.read_text())]
    except (OSError, ValueError, TypeError) as error:
        raise SystemExit(f"{path} is not a results file written by scripts/sweep.py: {error}") from error
    return {record.key: record for record in records}


def save(path: Path, records: dict[Key, Record]) -> None:
    """Replace the file in one step, so that an interrupted sweep loses only its last block."""
    lines = ",\n".join(json.dumps(asdict(records[key])) for key in sorted(records))
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(path.name + ".tmp")
    draft.write_text(f"[\n{lines}\n]\n")
    draft.replace(path)
