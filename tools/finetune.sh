#!/usr/bin/env bash
# Builds examples/finetune_lm.cpp, fetches SmolLM2-135M-Instruct (270 MB), and teaches it to take orders at a café.
# Arguments go to finetune_lm (see --help). Everything is kept under build/.
set -euo pipefail
source "$(dirname "$0")/setup.sh"
need "${library_packages[@]}" "${text_packages[@]}" libcli11-dev curl ca-certificates

build=${BUILD_DIR:-$root/build/examples}
model=$build/SmolLM2-135M-Instruct
mkdir -p "$model"
for file in config.json generation_config.json tokenizer.json tokenizer_config.json model.safetensors; do
  [[ ! -f $model/$file ]] || continue
  curl --fail --location --silent --show-error --retry 3 --output "$model/$file.partial" \
    "${HF_ENDPOINT:-https://huggingface.co}/HuggingFaceTB/SmolLM2-135M-Instruct/resolve/main/$file"
  mv "$model/$file.partial" "$model/$file"
done
"$root/tools/make_orders.sh" >"$build/orders.jsonl"

configure "$build" -DCMAKE_BUILD_TYPE=Release -DSAMEGRAD_EXAMPLES=ON -DSAMEGRAD_CUDA=OFF
cmake --build "$build" --parallel "$jobs" --target finetune_lm chat
[[ " $* " == *" --out"[\ =]* ]] || set -- --out "$build/orders" --overwrite "$@"
"$build/examples/finetune_lm" "$model" "$build/orders.jsonl" "$@"
echo "To talk with it: $build/examples/chat $model --adapter FOLDER"
