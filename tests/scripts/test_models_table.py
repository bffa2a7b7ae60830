"""The table of whole models, on made-up timings."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[2] / "scripts"))

from pages.perf_models import models_tables
from pages.perf_results import Results


def test_each_contender_is_set_against_the_stock_model_that_ran_beside_it():
    machine = {"cpu": "Abacus", "isa": "AVX2", "threads": 2, "gpu": "Loom"}
    compiled = {"torch.compile": 2, "torch beside torch.compile": 3, "torch.compile's first call (s)": 41.2}
    cases = {
        "dac inference": {"ours": 1, "torch": 4} | compiled,
        "dac training": {"ours": 10, "torch": 9, "ours memory (%)": 40.2},
    }
    header, _, *lines = models_tables([Results(machine, {}, {"gpu_fuse": cases})]).replace(" ", "").split()
    assert header == "|Loom|With|Inference|Decodingatoken|Trainingstep|Peaktrainingmemory|"
    assert lines == ["|DAC'sdecoder|`fuse`|4.00x||0.90x|40%|", "|DAC'sdecoder|`torch.compile`|1.50x,after41s||||"]
