"""Prints the seconds from a built model to the end of its first training step: `first_step.py qwen3 ours`."""

import sys
import time

from whole_models import build, torch, training, with_liger


def with_ours(model):
    from numba_act.torch import fuse

    fuse(model)
    return model


CHANGES = {"ours": with_ours, "torch.compile": torch.compile, "liger": with_liger}  # each pays for its own imports

if __name__ == "__main__":
    name, who = sys.argv[1:]
    model, x = build(name, "cuda")
    start = time.perf_counter()
    training(CHANGES[who](model), x[:1])()
    torch.cuda.synchronize()
    print(time.perf_counter() - start)
