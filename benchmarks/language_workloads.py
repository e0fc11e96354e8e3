"""The twins of language_worker.cpp: transformers and PEFT to train, and llama.cpp to generate."""

from collections.abc import Iterator
from pydoc_data.topics import topics

import peft
import torch
import transformers as hf
from huggingface_hub import snapshot_download
from torch import Tensor
from workloads import Data, Spec, Step

hf.logging.set_verbosity_error()
hf.logging.disable_progress_bar()


def load(spec: Spec, attention: str = "sdpa") -> torch.nn.Module:
    model = hf.AutoModelForCausalLM.from_pretrained(spec["model"], dtype=torch.float32, attn_implementation=attention)
    if spec.get("lora"):
        peft.inject_adapter_in_model(peft.LoraConfig(r=8, lora_alpha=16, target_modules="all-linear"), model)
    return model


def draw(spec: Spec) -> Data:
    """Tokens of Python's own manual. A chat has a quarter to all of the length, of which the last half is its reply."""
    torch.manual_seed(0)
    snapshot_download(spec["model"], allow_patterns=["*config.json", "tokenizer.json", "model.safetensors"])
    rows, length = spec["shape"]
    text = " ".join(" ".join(topics[name] for name in ("execmodel", "objects", "types", "specialnames")).split())
    tokens = torch.tensor(hf.AutoTokenizer.from_pretrained(spec["model"]).encode(text)[: rows * length]).view(rows, -1)
    lengths = torch.linspace(length / 4 if spec.get("chats") else length, length, rows).long()[:, None]
    count = torch.arange(length).expand(rows, -1)
    trained = (count < lengths) & (count >= lengths // 2 * bool(spec.get("chats")))
    data = {"tokens": tokens, "labels": tokens.where(trained, -100), "positions": count.where(count < lengths, -1)}
    if spec.get("lora"):
        weights = load(spec).state_dict()
        data |= {f"model.{key.replace('.default', '')}": weights[key] for key in weights if "lora_" in key}
    return data


def finetune(spec: Spec, data: Data, attention: str) -> Step:
    model = load(spec, attention)
    adapters = {key[6:].replace(".weight", ".default.weight"): data[key] for key in data if key.startswith("model.")}
    model.load_state_dict(adapters, strict=False)
    layer = model.get_submodule("model.layers.0.self_attn.q_proj" + ".lora_B.default" * bool(adapters))
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    opt = torch.optim.AdamW(trained, lr=1e-5, fused=True)

    def step() -> list[Tensor]:
        opt.zero_grad()
        # Padding is on the right, so the causal mask hides it, which is quicker than a mask of its own.
        loss = model(input_ids=data["tokens"], labels=data["labels"], use_cache=False).loss
        loss.backward()
        gradient = layer.weight.grad.clone()
        torch.nn.utils.clip_grad_norm_(trained, 1, foreach=True)
        opt.step()
        return [loss, gradient]

    return step


def modes(spec: Spec, data: Data, compile_all: bool) -> Iterator[tuple[str, Step]]:
    if spec["kind"] == "finetune":
        yield "sdpa, fused", finetune(spec, data, "sdpa")
        return
    from llama_peer import llama_step

    for name, flash in (("llama.cpp, flash attention", True), ("llama.cpp", False)):
        yield name, llama_step(spec, data["tokens"], flash)
