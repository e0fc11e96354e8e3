#!/usr/bin/env bash
# tests/examples/language_model.sh FOLDER: runs that folder's finetune_lm and chat on a tiny model.
set -euo pipefail
programs=$(cd "$1" && pwd)
root=$(cd "$(dirname "$0")/../.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

mkdir model
cp "$root"/tests/fixtures/{pretrained/chat/*,text/bytes/tokenizer*} model
cp "$root/tests/fixtures/templates/turns.jinja" model/chat_template.jinja
for i in 1 2 3 4; do
  echo '{"messages": [{"role": "user", "content": "'$i'?"}, {"role": "assistant", "content": "'$i$i'"}]}'
  echo '{"prompt": "and </s>'$i'", "completion": "no"}'
  echo '{"text": "the end '$i'"}'
done >clean.jsonl

fail() { echo "$*" >&2 && exit 1; }
flags=(--batch-size 3 --accumulate 2 --epochs 2 --held-out 2 --lr 0.02 --lora-dropout 0.1 --reproducible)
train() { "$programs/finetune_lm" model "$1" --out "$2" "${flags[@]}" "${@:3}"; }
same_as_first() { cmp {first,"$1"}/adapter_model.safetensors || fail "$1 gave another adapter"; }
# refuses PATTERN COMMAND...
refuses() { ! "${@:2}" >/dev/null 2>errors && grep -qE -- "$1" errors || fail "No error matches $1: $(cat errors)"; }

train clean.jsonl first | tee log
awk '/^held-out loss before/ { before = $NF } /^held-out loss after/ { exit !($NF < before) }' log
refuses 'holds a model already' train clean.jsonl first

printf '\xEF\xBB\xBF\r\n%s' "$(sed 's/^{/ {"id": 7, /; s/$/\r\n/' clean.jsonl)" >messy.jsonl
train messy.jsonl messy --devices 2 >/dev/null
same_as_first messy

# A folder in the result's place keeps the run from ending well, however late the kill comes.
mkdir -p killed/adapter_model.safetensors
"$programs/finetune_lm" model clean.jsonl --out killed "${flags[@]}" --save-every 1 >/dev/null 2>&1 &
until [[ -e killed/checkpoint.safetensors ]]; do
  kill -0 $! || [[ -e killed/checkpoint.safetensors ]] || fail "It saved no checkpoint"
  sleep 0.01
done
{ kill -KILL $! && wait $!; } 2>/dev/null || true
rmdir killed/adapter_model.safetensors
refuses 'another --seed' train clean.jsonl killed --seed 1
"$root/tools/mpirun.sh" -np 3 "$programs/finetune_lm" model clean.jsonl --out killed "${flags[@]}" >log
grep -q '^resuming after step' log || fail "It did not resume"
same_as_first killed

{ cat clean.jsonl && printf '\n{"text": "cut\n{"messages": [{"role": "user", "content": "alone"}]}\n'; } >bad.jsonl
refuses 'bad.jsonl:14: each line must be one JSON object' train bad.jsonl bad
refuses 'bad.jsonl:15: it has no reply' train bad.jsonl bad
refuses 'clean.jsonl:1: it has [0-9]+ tokens, over the limit of 12' train clean.jsonl bad --max-length 12
train clean.jsonl short --max-length 12 --too-long skip >log
grep -q '8 examples skipped' log || fail "It skipped in silence"

talk() { printf '1?\n\n2?\n' | "$programs/chat" "$@" --max-new-tokens 6; }
train clean.jsonl merged --merge >/dev/null
talk model --adapter first >adapted
talk merged | cmp - adapted || fail "The merged model talks otherwise"
! talk model | cmp -s - adapted || fail "The adapter changed nothing"
train clean.jsonl full --full >/dev/null
talk full --weights int4 >/dev/null
echo "finetune_lm and chat pass"
