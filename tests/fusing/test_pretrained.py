"""`swap` and `fuse` on pretrained models, which are downloaded from Hugging Face."""

import copy
from collections import Counter

import pytest
import torch

from numba_act.torch import fuse, swap

pytestmark = pytest.mark.models
transformers = pytest.importorskip("transformers")

TEXT = "The tide went out at dawn, and the boats in the harbour"


def load(kind, name):
    return kind.from_pretrained(name).eval(), transformers.AutoTokenizer.from_pretrained(name)(
        TEXT, return_tensors="pt"
    )


def logits_and_gradients(model, tokens):
    output = model(tokens.input_ids, labels=tokens.input_ids)
    return output.logits.detach(), torch.autograd.grad(output.loss, list(model.parameters()))


def assert_equal_to_rounding(after, before):
    assert (after[0] - before[0]).norm() < 1e-5 * before[0].norm()
    error = torch.stack([(new - old).norm() for new, old in zip(after[1], before[1], strict=True)]).norm()
    assert 0 < error < 1e-4 * torch.stack([old.norm() for old in before[1]]).norm()  # 0 if our kernels had not run


def test_distilgpt2():
    model, tokens = load(transformers.AutoModelForCausalLM, "distilbert/distilgpt2")

    def greedy():
        return model.generate(**tokens, max_new_tokens=16, do_sample=False).tolist()

    text, before = greedy(), logits_and_gradients(model, tokens)
    assert swap(model) == 6
    assert greedy() == text
    assert_equal_to_rounding(logits_and_gradients(model, tokens), before)


def test_distilbert():
    model, tokens = load(transformers.AutoModelForMaskedLM, "distilbert/distilbert-base-uncased")
    keys, before = list(model.state_dict()), logits_and_gradients(model, tokens)
    assert swap(model) == 7
    after = logits_and_gradients(model, tokens)
    assert list(model.state_dict()) == keys
    assert torch.equal(after[0].argmax(-1), before[0].argmax(-1))
    assert_equal_to_rounding(after, before)


@pytest.mark.parametrize("lora", [False, True], ids=["whole", "lora"])
def test_fine_tuning_smollm2_under_a_trainer_follows_the_stock_loss(lora, tmp_path, request):
    """Each step accumulates two batches, which have different numbers of padded labels."""
    stored, tokens = load(transformers.AutoModelForCausalLM, "HuggingFaceTB/SmolLM2-135M")
    request.addfinalizer(lambda: pytest.importorskip("accelerate").state.AcceleratorState._reset_state(True))
    (ids,) = tokens.input_ids
    examples = [{"input_ids": ids, "labels": ids.masked_fill(torch.arange(len(ids)) >= end, -100)} for end in (5, 12)]
    settings = {"max_steps": 3, "per_device_train_batch_size": 1, "gradient_accumulation_steps": 2, "optim": "sgd"}
    settings |= {"learning_rate": 0.05 if lora else 0.002, "lr_scheduler_type": "constant", "max_grad_norm": 0}
    settings |= {"logging_steps": 1, "save_strategy": "no", "use_cpu": True, "report_to": [], "disable_tqdm": True}

    def losses(fused):
        model = copy.deepcopy(stored).float()
        if fused:
            counts = {"swiglu": 30, "rotary": 30, "rms_norm": 61, "recomputed(rms_norm)": 30, "cross_entropy": 1}
            assert Counter(fuse(model).values()) == counts
        if lora:
            peft = pytest.importorskip("peft")
            torch.manual_seed(0)
            model = peft.get_peft_model(model, peft.LoraConfig(target_modules="all-linear", task_type="CAUSAL_LM"))
        trainer = transformers.Trainer(
            model, transformers.TrainingArguments(tmp_path, **settings), train_dataset=examples
        )
        trainer.train()
        return [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]

    ours, stock = losses(fused=True), losses(fused=False)
    assert len(stock) == 3 and stock[-1] < 0.95 * stock[0]
    assert ours == pytest.approx(stock, rel=1e-4) and ours != stock  # equal if our kernels had not run
