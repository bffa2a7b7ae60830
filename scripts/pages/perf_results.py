"""The medians of one machine: read from pytest-benchmark's JSON, kept in a small file of their own."""

import json
import re
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import median_low
from typing import Any, Self

Case = dict[str, float]  # each contender's median in seconds, and notes under "name (unit)"


@dataclass
class Results:
    machine: dict[str, Any]
    titles: dict[str, str] = field(default_factory=dict)
    groups: dict[str, dict[str, Case]] = field(default_factory=dict)

    @classmethod
    def from_run(cls, path: Path) -> Self:
        run = json.loads(path.read_text(encoding="utf-8"))
        results = cls(run["machine_info"]["summary"])
        for benchmark in run["benchmarks"]:
            group, labels = benchmark["group"], benchmark["extra_info"]
            figures = {labels["who"]: benchmark["stats"]["median"], **labels["notes"]}
            results.titles[group] = labels["title"]
            case = results.groups.setdefault(group, {}).setdefault(labels["case"], {})
            case.update({name: float(f"{figure:.4g}") for name, figure in figures.items()})
        return results

    @classmethod
    def middle_of(cls, runs: list[Self]) -> Self:
        """Each figure's median over one machine's runs. A shared machine slows down for seconds at a time."""
        results = cls(runs[-1].machine)
        for run in runs:
            results.update(run)
        for group, cases in results.groups.items():
            for name, case in cases.items():
                repeats = [run.groups.get(group, {}).get(name, {}) for run in runs]
                cases[name] = {who: median_low(repeat[who] for repeat in repeats if who in repeat) for who in case}
        return results

    @classmethod
    def load(cls, path: Path) -> Self:
        return cls(**json.loads(path.read_text(encoding="utf-8")))

    def save(self, path: Path) -> None:
        text = json.dumps(asdict(self), indent=1, ensure_ascii=False)
        one_case_a_line = re.sub(r"\n {4}|\n {3}(?=})", "", text)
        path.write_text(one_case_a_line + "\n", encoding="utf-8")

    def update(self, later: Self) -> None:
        """Take later cases whole, so that a ratio never mixes old figures with new."""
        self.machine = later.machine
        self.titles |= later.titles
        for group, cases in later.groups.items():
            self.groups.setdefault(group, {}).update(cases)

    def case(self, name: str) -> Case:
        """The figures of "group: case", if it was measured."""
        group, _, case = name.partition(": ")
        return self.groups.get(group, {}).get(case, {})

    def name_of(self, device: str) -> str:
        return self.cpu if device == "cpu" else self.machine["gpu"] or "No GPU"

    @property
    def cpu(self) -> str:
        model = " ".join(re.sub(r"\((R|TM)\)|CPU|Processor", "", self.machine["cpu"]).split())
        return f"{model}, {self.machine['isa']}, {self.machine['threads']} threads"

    @property
    def hardware(self) -> str:
        return f"{self.cpu}, with {self.machine['gpu']}" if self.machine["gpu"] else self.cpu

    @property
    def stem(self) -> str:
        """The hardware, as the name of a file."""
        return "-".join(re.findall("[a-z0-9]+", self.hardware.lower()))
