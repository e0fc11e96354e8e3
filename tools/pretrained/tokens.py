"""Compares tokenizers and chat templates with transformers', and their speed with the tokenizers package's.

`tokens.py PROGRAM [--texts N] [--speed] [--templates FILE...]`, where PROGRAM is tokens.cpp. check.sh runs it.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

os.environ |= {"TOKENIZERS_PARALLELISM": "false", "OMP_NUM_THREADS": "1"}
sys.path.insert(0, str(Path(__file__).parents[1] / "fixtures"))

from random_text import random_text
from tokenizer_kinds import write_kinds
from transformers import AutoTokenizer, logging

PUBLISHED = [
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "openai-community/gpt2",
    "google-bert/bert-base-uncased",
    "FacebookAI/roberta-base",
    "FacebookAI/xlm-roberta-base",
    "google-t5/t5-small",
]
TOOL = {"type": "function", "function": {"name": "add", "description": "Adds é", "parameters": {"a": [1, 2.5, None]}}}
CALL = {"id": "abcdefghi", "type": "function", "function": {"name": "add", "arguments": {"a": 1, "b": "x\n"}}}


def ask(program: str, name: str, requests: list[Any]) -> list[Any]:
    lines = "".join(json.dumps(request) + "\n" for request in requests)
    done = subprocess.run([program, name], input=lines.encode(), stdout=subprocess.PIPE, check=True)
    return [json.loads(line) for line in done.stdout.splitlines()]


def count_differences(title: str, requests: list[Any], ours: list[Any], theirs: list[Any]) -> int:
    wrong = [case for case in zip(requests, ours, theirs, strict=True) if case[1] != case[2]]
    print(f"{'FAIL' if wrong else 'ok  '} {title}: {len(wrong)} of {len(requests)} differ", flush=True)
    for case in sorted(wrong, key=lambda case: len(str(case)))[:3]:
        print(*(f"    {ascii(part)[-400:]}" for part in case), sep="\n")
    return len(wrong)


def compare_tokens(program: str, name: str, count: int) -> int:
    tokenizer = AutoTokenizer.from_pretrained(name)
    rng = random.Random(0)
    texts = [random_text(rng, list(tokenizer.get_added_vocab())) for _ in range(count)]
    requests: list[Any] = [{"text": text} for text in texts]
    expected = tokenizer(texts).input_ids
    for i in range(count // 10):
        ids = expected[i] if i % 2 else [rng.randrange(len(tokenizer)) for _ in range(rng.randint(0, 9))]
        requests.append({"ids": ids})
        expected.append([tokenizer.decode(ids), tokenizer.decode(ids, skip_special_tokens=True)])
        most = rng.randint(8, 200)
        pair = tokenizer([texts[i]], [texts[-i]], truncation=True, max_length=most, return_token_type_ids=True)
        requests.append({"text": texts[i], "pair": texts[-i], "most": most})
        expected.append([pair.input_ids[0], pair.token_type_ids[0]])
    return count_differences(Path(name).name, requests, ask(program, name, requests), expected)


def random_chat(rng: random.Random) -> dict[str, Any]:
    roles = ["system"] * rng.randint(0, 1) + (["user", "assistant"] * 3)[: rng.randint(1, 6)]
    messages: list[dict[str, Any]] = []
    for role in roles:
        if role == "assistant" and rng.random() < 0.3:
            messages.append({"role": role, "content": "", "tool_calls": [CALL]})
            messages.append({"role": "tool", "content": "3", "tool_call_id": CALL["id"]})
        thought = "<think>\nhm\n</think>\n\n" if role == "assistant" and rng.random() < 0.3 else ""
        messages.append({"role": role, "content": thought + random_text(rng, ["{{ 1 + 1 }}", "{% if %}"], 4)})
    variables = rng.choice([{}, {}, {"tools": [TOOL]}, {"enable_thinking": False}])
    return {"messages": messages, "prompt": rng.random() < 0.5, "variables": variables}


def compare_chats(program: str, template: Path | None) -> int:
    tokenizer = AutoTokenizer.from_pretrained(PUBLISHED[0])
    rng = random.Random(0)
    source = template.read_text() if template else ""
    requests = [random_chat(rng) | {"template": source} for _ in range(500)]
    expected: list[Any] = []
    for request in requests:
        options = {"add_generation_prompt": request["prompt"], "chat_template": source or None} | request["variables"]
        try:
            text = tokenizer.apply_chat_template(request["messages"], tokenize=False, **options)
            expected.append([text, tokenizer.encode(text, add_special_tokens=False)])
        except Exception:  # a template refuses a conversation with any of Python's errors
            expected.append("error")
    answers = ask(program, PUBLISHED[0], requests)
    ours = [e if e == "error" and "error" in answer else answer for answer, e in zip(answers, expected, strict=True)]
    chats = [request["messages"] for request in requests]
    return count_differences(f"template of {template.name if template else PUBLISHED[0]}", chats, ours, expected)


def compare_speed(program: str, name: str) -> None:
    peer = AutoTokenizer.from_pretrained(name).backend_tokenizer
    peer.no_truncation()
    peer.no_padding()
    rng = random.Random(0)
    prose = [page.read_text() for page in sorted((Path(__file__).parents[2] / "docs").glob("*.md"))]
    cells = []
    for texts in (prose * 4, [random_text(rng, []) for _ in range(10000)], ["a" * 1_000_000], [" " * 1_000_000]):
        ours, theirs = [], []
        for _ in range(3):
            ours += ask(program, name, [{"time": texts}])
            start = time.perf_counter()
            peer.encode_batch_fast(texts)
            theirs.append(time.perf_counter() - start)
        megabytes = sum(len(text.encode()) for text in texts) / 1e6
        cells.append(f"{megabytes / min(ours):.0f} MB/s, {min(theirs) / min(ours):.1f}x")
    print("|", name, "|", " | ".join(cells), "|", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program")
    parser.add_argument("--texts", type=int, default=100_000)
    parser.add_argument("--speed", action="store_true")
    parser.add_argument("--templates", type=Path, nargs="+")
    args = parser.parse_args()
    logging.set_verbosity_error()
    if args.speed:
        for name in PUBLISHED:
            compare_speed(args.program, name)
        return 0
    if args.templates:
        return int(sum(compare_chats(args.program, template) for template in args.templates) > 0)
    with tempfile.TemporaryDirectory() as folder:
        small = [str(kind) for kind in write_kinds(Path(folder), 2000)]
        wrong = sum(compare_tokens(args.program, name, args.texts // 5) for name in small)
    wrong += sum(compare_tokens(args.program, name, args.texts) for name in PUBLISHED)
    return int(wrong + compare_chats(args.program, None) > 0)


if __name__ == "__main__":
    sys.exit(main())
