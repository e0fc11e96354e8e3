"""Compares models and adapters with transformers and PEFT: `models.py PROGRAM [PATTERN]`. check.sh runs it."""

import json
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import peft
import torch
import transformers as hf
from huggingface_hub import snapshot_download
from safetensors.torch import load_file, save_file

sys.path.insert(0, str(Path(__file__).parents[1] / "fixtures"))

import model_kinds

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROSE = (Path(__file__).parents[2] / "LICENSE").read_text()
TEXTS = ["The same weights should give the same answer.", "Short.", PROSE[:600]]
CLASSES = {
    "causal": hf.AutoModelForCausalLM,
    "classify": hf.AutoModelForSequenceClassification,
    "embed": hf.AutoModel,
    "image": hf.AutoModelForImageClassification,
}
Inputs = dict[str, torch.Tensor]


def run(task: str, folder: str | Path, inputs: Inputs, **options: Any) -> torch.Tensor:
    with tempfile.TemporaryDirectory() as work:
        save_file({key: value.contiguous() for key, value in inputs.items()}, f"{work}/in")
        subprocess.run([sys.argv[1], task, folder, json.dumps(options), f"{work}/in", f"{work}/out"], check=True)
        return load_file(f"{work}/out")["out"]


def error(ours: torch.Tensor, theirs: torch.Tensor) -> float:
    assert ours.shape == theirs.shape, (ours.shape, theirs.shape)
    return float((ours - theirs).abs().max() / theirs.abs().max())


@torch.no_grad()
def expected(task: str, model: Any, inputs: Inputs) -> torch.Tensor:
    out = model.double()(**{key: x.double() if x.is_floating_point() else x for key, x in inputs.items()})
    if task != "embed":
        return out.logits
    mask = inputs["attention_mask"][..., None]
    return (out.last_hidden_state * mask).sum(1) / mask.sum(1)


def published(task: str, name: str) -> float:
    if task == "image":
        inputs = {"pixel_values": torch.nn.functional.interpolate(torch.randn(2, 3, 14, 14), size=224, mode="bicubic")}
    elif task == "causal":
        inputs = {"input_ids": hf.AutoTokenizer.from_pretrained(name)(PROSE * 3, return_tensors="pt").input_ids}
    else:
        pairs = TEXTS[::-1] if task == "classify" else None
        inputs = dict(hf.AutoTokenizer.from_pretrained(name)(TEXTS, pairs, padding=True, return_tensors="pt"))
    if "sentence" in name:
        snapshot_download(name, allow_patterns=["modules.json", "1_Pooling/*"])
    theirs = expected(task, CLASSES[task].from_pretrained(name), inputs)
    return error(run(task, name, inputs), torch.nn.functional.normalize(theirs) if "sentence" in name else theirs)


def small(task: str, model: Any) -> float:
    """In shards; then with PEFT's adapter, with that adapter as we save it, and merged as we save it."""
    tokens = torch.randint(3, model_kinds.VOCAB, (2, 24 if task == "causal" else 9))
    inputs = {"pixel_values": torch.randn(2, 2, 6, 6)} if task == "image" else {"input_ids": tokens}
    with tempfile.TemporaryDirectory() as work:
        base, theirs, ours, merged = (f"{work}/{name}" for name in ("base", "theirs", "ours", "merged"))
        model.save_pretrained(base, max_shard_size=4000)
        load = partial(CLASSES[task].from_pretrained, base)
        errors = [error(run(task, base, inputs), expected(task, load(), inputs))]
        names = {name.split(".")[-1] for name, layer in load().named_modules() if hasattr(layer, "bias")}
        names -= {"classifier", "lm_head", "out_proj", "projection"}
        targets = sorted(name for name in names if not re.search("norm|ln_", name.lower()))
        config = peft.LoraConfig(r=3, lora_alpha=5, target_modules=targets, init_lora_weights=False, use_rslora=True)
        config.modules_to_save = None if task == "causal" else ["classifier"]
        config.rank_pattern, config.alpha_pattern = {targets[0]: 2}, {targets[-1]: 7}
        adapted = peft.get_peft_model(load(), config).eval()
        adapted.save_pretrained(theirs)
        wanted = expected(task, adapted, inputs)
        errors.append(error(run(task, base, inputs, adapter=theirs, save_adapter=ours, save=merged), wanted))
        errors.append(error(expected(task, peft.PeftModel.from_pretrained(load(), ours), inputs), wanted))
        errors.append(error(expected(task, CLASSES[task].from_pretrained(merged), inputs), wanted))
    return max(errors)


def generation(name: str) -> float:
    prompt = hf.AutoTokenizer.from_pretrained(name)(TEXTS[0], return_tensors="pt").input_ids
    model = hf.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    theirs = model.generate(prompt, max_new_tokens=40, repetition_penalty=1.2, do_sample=False)
    return float(not torch.equal(run("generate", name, {"input_ids": prompt}), theirs))


def loss_curve() -> float:
    """50 steps of AdamW with clipping from one adapter, on two rows of 48 tokens whose first third is not trained."""
    words = hf.AutoTokenizer.from_pretrained(SMOL)(PROSE, return_tensors="pt").input_ids[0]
    tokens = torch.stack([words[start : start + 48] for start in torch.randint(len(words) - 48, (100,))]).view(
        50, 2, 48
    )
    labels = tokens.masked_fill(torch.arange(48) < 16, -100)
    base = hf.AutoModelForCausalLM.from_pretrained(SMOL, dtype=torch.float32)
    model = peft.get_peft_model(base, peft.LoraConfig(r=8, lora_alpha=16, target_modules="all-linear"))
    with tempfile.TemporaryDirectory() as start:
        model.save_pretrained(start)
        ours = run("train", SMOL, {"tokens": tokens, "labels": labels}, adapter=start, lr=2e-4)
    opt = torch.optim.AdamW([weight for weight in model.parameters() if weight.requires_grad], lr=2e-4)
    theirs = []
    for x, y in zip(tokens, labels, strict=True):
        opt.zero_grad()
        loss = model(input_ids=x, labels=y).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        opt.step()
        theirs.append(loss.item())
    print(f"     the loss goes from {theirs[0]:.3f} to {theirs[-1]:.3f}")
    return error(ours, torch.tensor(theirs))


def checks() -> Iterator[tuple[str, Callable[[], float]]]:
    for name, model in model_kinds.decoders().items():
        yield f"small {name}", partial(small, "causal", model)
    for name, scaling in model_kinds.SCALINGS.items():
        model = model_kinds.randomised(model_kinds.llama(rope_parameters=scaling | {"rope_theta": 100.0}))
        yield f"small llama, {name}", partial(small, "causal", model)
    for name, model in model_kinds.encoders().items():
        yield f"small {name}", partial(small, "image" if name == "vit" else "classify", model)
    for task, name in (
        ("causal", SMOL),
        ("causal", "openai-community/gpt2"),
        ("embed", "sentence-transformers/all-MiniLM-L6-v2"),
        ("embed", "FacebookAI/roberta-base"),
        ("classify", "cross-encoder/ms-marco-MiniLM-L6-v2"),
        ("image", "google/vit-base-patch16-224"),
    ):
        yield name, partial(published, task, name)
    for name in (SMOL, "openai-community/gpt2"):
        yield f"greedy tokens of {name}", partial(generation, name)
    yield "loss curve of LoRA", loss_curve


def main() -> int:
    hf.logging.set_verbosity_error()
    hf.logging.disable_progress_bar()
    failures = 0
    torch.manual_seed(0)
    for title, check in checks():
        if re.search(sys.argv[2] if len(sys.argv) > 2 else "", title):
            worst = check()
            failures += not worst <= 1e-4
            print(f"{'ok  ' if worst <= 1e-4 else 'FAIL'} {title}: {worst:.1e} of the largest value", flush=True)
    return failures


if __name__ == "__main__":
    sys.exit(main())
