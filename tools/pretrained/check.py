"""Compares the models with PyTorch at full size: on published weights, and over steps of training. check.sh runs it."""

import subprocess
import sys
import tempfile
from pathlib import Path

import torch
import torch.nn.functional as F
import torchvision
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file, save_file
from transformers import GPT2LMHeadModel, GPT2TokenizerFast

State = dict[str, torch.Tensor]
TEXT = "The same weights should give the same answer, whichever library reads them. "


def run(task: str, weights: str | State, inputs: State) -> State:
    """What run.cpp gives, for weights in a file or in memory."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if not isinstance(weights, str):
            save_file(weights, folder / "weights.safetensors")
            weights = str(folder / "weights.safetensors")
        save_file(inputs, folder / "in.safetensors")
        subprocess.run([sys.argv[1], task, weights, folder / "in.safetensors", folder / "out.safetensors"], check=True)
        return load_file(folder / "out.safetensors")


def logit_error(ours: torch.Tensor, theirs: torch.Tensor) -> float:
    assert ours.shape == theirs.shape, (ours.shape, theirs.shape)
    return float((ours - theirs).abs().max() / theirs.abs().max())


@torch.no_grad()
def resnet18() -> float:
    path = hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")
    net = torchvision.models.resnet18().eval()
    net.load_state_dict(load_file(path))
    # Noise at two scales, since white noise alone leaves most deep units silent.
    x = F.interpolate(torch.randn(4, 3, 14, 14), size=224, mode="bicubic") + torch.randn(4, 3, 224, 224) / 4
    return logit_error(run("resnet18", path, {"x": x})["logits"], net(x))


@torch.no_grad()
def gpt2() -> float:
    name = "openai-community/gpt2"
    x = GPT2TokenizerFast.from_pretrained(name)(TEXT * 20, return_tensors="pt").input_ids[:, :256]
    x = torch.cat([x, torch.randint(50257, x.shape)])
    expected = GPT2LMHeadModel.from_pretrained(name)(x).logits
    return logit_error(run("gpt2", hf_hub_download(name, "model.safetensors"), {"x": x})["logits"], expected)


def training() -> float:
    net = torchvision.models.resnet18(num_classes=10).double()
    x, labels = torch.randn(5, 16, 3, 64, 64, dtype=torch.float64), torch.randint(10, (5, 16))
    ours = run("train", net.state_dict(), {"x": x, "labels": labels})
    opt = torch.optim.SGD(net.parameters(), lr=0.01, momentum=0.9, weight_decay=5e-4)
    for images, targets in zip(x, labels, strict=True):
        opt.zero_grad()
        torch.autograd.backward(F.cross_entropy(net(images), targets))
        opt.step()
    theirs = net.state_dict()
    assert ours.keys() == theirs.keys()
    return float(torch.stack([(ours[key] - theirs[key]).abs().max().double() for key in theirs]).max())


def main() -> int:
    failures = 0
    for title, check, limit in (
        ("timm/resnet18.a1_in1k, error over the largest logit", resnet18, 1e-4),
        ("openai-community/gpt2, error over the largest logit", gpt2, 1e-4),
        ("ResNet-18 in double after 5 steps, largest error in its state", training, 1e-8),
    ):
        torch.manual_seed(0)
        error = check()
        passed = error <= limit
        failures += not passed
        print(f"{'ok  ' if passed else 'FAIL'} {title}: {error:.1e} (limit {limit:.0e})", flush=True)
    return failures


if __name__ == "__main__":
    sys.exit(main())
