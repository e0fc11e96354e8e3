"""Checks that files and tensors pass between samegrad and Python's libraries unchanged. check.sh runs this."""

import ctypes
import itertools
import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

DTYPES = ["float32", "float64", "float16", "bfloat16", "int64", "int32", "uint8", "bool"]  # as in samegrad::Dtype
WIDENED = {"int8": "int32", "int16": "int32", "uint16": "int32", "uint32": "int64", "uint64": "int64"}
SHAPES = [(), (0,), (5,), (3, 0, 2), (4, 3), (2, 1, 3, 4)]
BRIDGE = ctypes.PyDLL(sys.argv[1])


def call(name: str, *arguments: object) -> None:
    function = getattr(BRIDGE, name)
    function.restype = ctypes.c_char_p
    if message := function(*(bytes(value) if isinstance(value, Path) else value for value in arguments)):
        raise RuntimeError(message.decode())


def sample(dtype: str, shape: tuple[int, ...]) -> torch.Tensor:
    values = torch.randint(0 if dtype.startswith("u") else -3, 4, shape)
    if "float" in dtype:
        values = torch.randn(shape, dtype=torch.float64) / values  # some are infinite
    return values.to(getattr(torch, dtype))


def check_equal(actual: torch.Tensor, expected: torch.Tensor) -> None:
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)


def check_safetensors(folder: Path) -> int:
    cases = {f'層 😀 "{dtype}"\\\n{shape}': (dtype, shape) for dtype in [*DTYPES, *WIDENED] for shape in SHAPES}
    tensors = {name: sample(*case) for name, case in cases.items()}
    metadata = {"ключ": '"é"\0'}
    save_file(tensors, folder / "whole", metadata)
    shard_of = {name: f"część-{i % 3}" for i, name in enumerate(tensors)}
    for shard in set(shard_of.values()):
        save_file({name: tensors[name] for name in tensors if shard_of[name] == shard}, folder / shard, metadata)
    (folder / "index.json").write_text(json.dumps({"weight_map": shard_of}))

    for source in ("whole", "index.json"):
        call("copy_state", folder / source, folder / "copy")
        copy = load_file(folder / "copy")
        assert copy.keys() == tensors.keys()
        for name, (dtype, _) in cases.items():
            check_equal(copy[name], tensors[name].to(getattr(torch, WIDENED.get(dtype, dtype))))
        with safe_open(folder / "copy", "pt") as file:
            assert file.metadata() == metadata
    return 2 * len(cases)


def check_npy(folder: Path) -> int:
    dtypes = [dtype for dtype in [*DTYPES, *WIDENED] if dtype != "bfloat16"]
    layouts = list(itertools.product([False, True], repeat=2))
    cases = list(itertools.product(dtypes, SHAPES, layouts, layouts))
    for dtype, shape, (fortran, big), layout_of_copy in cases:
        values = sample(dtype, shape).numpy()
        np.save(folder / "a.npy", values.astype(values.dtype.newbyteorder("<>"[big]), order="F" if fortran else "C"))
        loaded_as = WIDENED.get(dtype, dtype)
        call("copy_npy", folder / "a.npy", folder / "b.npy", DTYPES.index(loaded_as), *layout_of_copy)
        copy = np.load(folder / "b.npy")
        assert copy.dtype == np.dtype(loaded_as).newbyteorder("<>"[layout_of_copy[1]])
        assert copy.shape == shape
        assert copy.flags.f_contiguous if layout_of_copy[0] else copy.flags.c_contiguous
        np.testing.assert_array_equal(copy, values)
    return len(cases)


def transpose_through_dlpack(tensor: torch.Tensor, dtype: str, copy: bool) -> torch.Tensor:
    api = ctypes.pythonapi
    api.PyCapsule_GetPointer.restype = ctypes.c_void_p
    capsule = ctypes.py_object(torch.to_dlpack(tensor))
    managed = ctypes.c_void_p(api.PyCapsule_GetPointer(capsule, b"dltensor"))
    call("transpose", ctypes.byref(managed), DTYPES.index(dtype), copy)
    api.PyCapsule_SetPointer(capsule, managed)  # the bridge took over the old tensor, and the capsule the new one
    return torch.from_dlpack(capsule.value)


def check_dlpack() -> int:
    count = 0
    for dtype, copy in itertools.product(DTYPES, [False, True]):
        base = sample(dtype, (6, 5))
        for tensor in (base, base.t(), base[1::2, 2:], base[0].expand(3, 5), base[2, 3], base[:0]):
            result = transpose_through_dlpack(tensor, dtype, copy)
            check_equal(result, tensor.t())
            assert tensor.numel() == 0 or (result.data_ptr() == tensor.data_ptr()) != copy
            count += 1
    return count


if __name__ == "__main__":
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory(suffix=" données 数据") as name:
        print("safetensors:", check_safetensors(Path(name)), "tensors agree")
        print("npy:", check_npy(Path(name)), "arrays agree")
    print("DLPack:", check_dlpack(), "tensors agree")
