"""Prints, as a JSON list, the compiler flags for the LibTorch inside this Python's PyTorch."""

import json

from torch.utils.cpp_extension import include_paths, library_paths

flags = [f"-I{path}" for path in include_paths()]
flags += [flag for path in library_paths() for flag in (f"-L{path}", f"-Wl,-rpath,{path}")]
print(json.dumps([*flags, "-Wl,--allow-shlib-undefined", "-ltorch", "-ltorch_cpu", "-lc10"]))
