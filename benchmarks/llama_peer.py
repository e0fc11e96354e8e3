"""llama.cpp, through the C interface of llama-cpp-python, on a file that is written from the same model."""

import ctypes
import functools
import json
import tempfile
from pathlib import Path
from typing import Any

import gguf
import llama_cpp as lc
import numpy as np
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import Tensor
from workloads import Spec, Step

FOLDER = tempfile.TemporaryDirectory()
TYPES = {"bf16": lc.LLAMA_FTYPE_MOSTLY_BF16, "int8": lc.LLAMA_FTYPE_MOSTLY_Q8_0, "int4": lc.LLAMA_FTYPE_MOSTLY_Q4_0}
SILENCE = lc.llama_log_callback(lambda *_: None)
lc.llama_log_set(SILENCE, ctypes.c_void_p())
lc.llama_backend_init()


def write_gguf(name: str, path: str) -> None:
    config = json.loads(Path(hf_hub_download(name, "config.json")).read_text())
    head = config["hidden_size"] // config["num_attention_heads"]
    out = gguf.GGUFWriter(path, "llama")
    out.add_context_length(config["max_position_embeddings"])
    out.add_embedding_length(config["hidden_size"])
    out.add_block_count(config["num_hidden_layers"])
    out.add_feed_forward_length(config["intermediate_size"])
    out.add_head_count(config["num_attention_heads"])
    out.add_head_count_kv(config["num_key_value_heads"])
    out.add_layer_norm_rms_eps(config["rms_norm_eps"])
    out.add_rope_freq_base(config["rope_theta"])
    out.add_rope_dimension_count(head)
    out.add_vocab_size(config["vocab_size"])
    out.add_tokenizer_model("none")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for key, weight in load_file(hf_hub_download(name, "model.safetensors")).items():
        if "q_proj" in key or "k_proj" in key:  # llama.cpp turns neighbours, and transformers the two halves
            weight = weight.view(-1, 2, head // 2, weight.shape[1]).transpose(1, 2).reshape(weight.shape)
        out.add_tensor(names.get_name(key, try_suffixes=[".weight"]), weight.float().numpy())
    out.write_header_to_file()
    out.write_kv_data_to_file()
    out.write_tensors_to_file()
    out.close()


@functools.cache
def load(name: str, weights: str) -> Any:
    source, path = (f"{FOLDER.name}/{kind}.gguf" for kind in ("float32", weights))
    if not Path(source).exists():
        write_gguf(name, source)
    if weights != "float32":
        options = lc.llama_model_quantize_default_params()
        options.ftype = TYPES[weights]
        if lc.llama_model_quantize(source.encode(), path.encode(), ctypes.byref(options)) != 0:
            raise RuntimeError(f"llama.cpp could not write {weights}")
    return lc.llama_model_load_from_file(path.encode(), lc.llama_model_default_params())


class Context:
    def __init__(self, spec: Spec, tokens: Tensor, flash: bool) -> None:
        model = load(spec["model"], spec["weights"])
        options = lc.llama_context_default_params()
        options.n_seq_max, options.n_batch = len(tokens), tokens.numel()
        options.n_ctx = len(tokens) * (tokens.shape[1] + 255) // 256 * 256
        options.n_threads = options.n_threads_batch = torch.get_num_threads()
        options.flash_attn_type = lc.LLAMA_FLASH_ATTN_TYPE_ENABLED if flash else lc.LLAMA_FLASH_ATTN_TYPE_DISABLED
        self.handle = lc.llama_init_from_model(model, options)
        self.batch = lc.llama_batch_init(tokens.numel(), 0, 1)
        self.vocabulary = lc.llama_vocab_n_tokens(lc.llama_model_get_vocab(model))
        self.tokens = tokens.tolist()

    def __del__(self) -> None:
        lc.llama_batch_free(self.batch)
        lc.llama_free(self.handle)

    def read(self, begin: int, end: int, all_logits: bool = False) -> Tensor:
        """The logits after the last of those tokens in each row, or after all."""
        places = [(row, i) for row in range(len(self.tokens)) for i in range(begin, end)]
        batch = self.batch
        batch.n_tokens = len(places)
        for at, (row, i) in enumerate(places):
            batch.token[at], batch.pos[at], batch.n_seq_id[at], batch.seq_id[at][0] = self.tokens[row][i], i, 1, row
            batch.logits[at] = all_logits or i == end - 1
        if lc.llama_decode(self.handle, batch) != 0:
            raise RuntimeError("llama.cpp could not decode")
        shape = len(places) if all_logits else len(self.tokens), self.vocabulary
        return torch.from_numpy(np.ctypeslib.as_array(lc.llama_get_logits(self.handle), shape))


def llama_step(spec: Spec, tokens: Tensor, flash: bool) -> Step:
    context, known, length = Context(spec, tokens, flash), spec["context"], tokens.shape[1]
    stride = 1 if spec["kind"] == "generate" else length
    if known > 0:
        context.read(0, known)

    def step() -> list[Tensor]:
        lc.llama_memory_seq_rm(lc.llama_get_memory(context.handle), -1, known, -1)
        if spec["kind"] == "perplexity":
            logits = context.read(0, length, all_logits=True).view(*tokens.shape, -1)
            return [torch.nn.functional.cross_entropy(logits[:, :-1].flatten(0, 1), tokens[:, 1:].flatten())]
        return [[context.read(i, i + stride) for i in range(known, length, stride)][-1]]

    return step
