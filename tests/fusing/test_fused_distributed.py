"""A fused model on two local processes, whose gradients must be the stock model's."""

import json
import sys
from pathlib import Path

import pytest
from fresh_process import finish, start

# A second run recomputes the product, which is not done for a projection that wraps its input in a DTensor.
RUNS_OF_A_GATE = {"ddp": 2, "fsdp": 2, "tensor parallel": 1, "dtensors throughout": 0}
SCRIPT = """
    import copy, json, logging, os, sys, warnings
    warnings.simplefilter("ignore"), logging.disable(logging.WARNING)
    sys.path.insert(0, os.environ["SUPPORT"])

    import torch
    from torch import distributed
    from torch.distributed.fsdp import fully_shard
    from torch.distributed.tensor import DTensor, init_device_mesh
    from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

    from numba_act._fusing import operands
    from numba_act._fusing.rewriting import binding
    from numba_act.torch import fuse, restore
    from small_models import small_model

    rank = int(os.environ["RANK"])
    distributed.init_process_group("gloo", store=distributed.FileStore(os.environ["STORE"], 2), rank=rank, world_size=2)
    mesh, runs, run = init_device_mesh("cpu", (2,)), [], binding.run
    binding.run = lambda signature, op, *call: runs.append(op.name) or run(signature, op, *call)
    operands.LEAST_ELEMENTS["cpu"] = 0

    class Moody(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.gate, self.up, self.down = (torch.nn.Linear(4, 4) for _ in range(3))

        def forward(self, x):
            y = self.down(torch.nn.functional.silu(self.gate(x)) * self.up(x))
            return y if self.training else -y

    def fsdp(model):
        for module in (model.inner.model.layers[0].mlp, *model.inner.model.layers):
            fully_shard(module, mesh=mesh)
        return fully_shard(model, mesh=mesh)

    def tensor_parallel(model, local=True):
        columns = ColwiseParallel(use_local_output=local)
        plan = {"gate_proj": columns, "up_proj": columns, "down_proj": RowwiseParallel()}
        for layer in model.inner.model.layers:
            parallelize_module(layer.mlp, mesh, plan)
        return model

    WAYS = {
        "ddp": torch.nn.parallel.DistributedDataParallel,
        "fsdp": fsdp,
        "tensor parallel": tensor_parallel,
        "dtensors throughout": lambda model: tensor_parallel(model, local=False),
    }

    def gradients(model, tokens):
        model.zero_grad()
        model(tokens).square().mean().backward()
        found = [p.grad for p in model.parameters()]
        return torch.cat([(g.full_tensor() if isinstance(g, DTensor) else g).flatten() for g in found])

    results, expected = {}, gradients(*small_model("llama"))
    for name, spread in WAYS.items():
        for when in ("before", "after"):
            model, tokens = small_model("llama")
            changes = len(fuse(model)) if when == "before" else 0
            model = spread(model)
            changes += len(fuse(model))
            runs.clear()
            tokens = tokens[rank : rank + 1] if name in ("ddp", "fsdp") else tokens
            errors, restored = [(gradients(model, tokens) - expected).norm() / expected.norm()], restore(model)
            errors.append((gradients(model, tokens) - expected).norm() / expected.norm())
            counts = [runs.count("silu"), runs.count("formula")]
            results[f"{name}, {when}"] = [changes, restored, *counts, max(errors).item()]

    torch.manual_seed(0)
    model, x = Moody().eval(), torch.randn(2, 4)
    expected = copy.deepcopy(model).train()(x)
    changes = len(fuse(model))
    fully_shard(model, mesh=mesh).train()
    runs.clear()
    (y := model(x)).sum().backward()
    results["fsdp in a new mode"] = [changes, restore(model), len(runs), (y - expected).abs().max().item()]
    print(json.dumps(results))
    distributed.destroy_process_group()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the loopback interface has another name")
def test_ddp_fsdp_and_tensor_parallelism(tmp_path):
    pytest.importorskip("transformers")
    shared = {"STORE": tmp_path / "store", "SUPPORT": Path(__file__).parents[1] / "support", "OMP_NUM_THREADS": 1}
    processes = [start(SCRIPT, RANK=rank, GLOO_SOCKET_IFNAME="lo", **shared) for rank in range(2)]
    try:
        results = [json.loads(finish(process)) for process in processes]
    finally:
        processes[1].kill()
    for result in results:
        assert result.pop("fsdp in a new mode") == [1, 1, 2, pytest.approx(0, abs=1e-5)]
    assert len(results[0]) == 8
    for case, (changes, restored, gates, norms, error) in (item for result in results for item in result.items()):
        assert changes >= restored == 12, case
        assert gates == 2 * RUNS_OF_A_GATE[case.partition(",")[0]] and norms >= 5, case
        assert error < 1e-5, case
