#!/usr/bin/env bash
# ranks.sh COUNT PROGRAM [ARGUMENT...] runs a test program as the ranks of an NCCL job on this machine.
set -euo pipefail
count=$1
shift

SG_EMULATOR_MAIL=$(mktemp -d)
trap 'rm -rf "$SG_EMULATOR_MAIL"' EXIT
export SG_EMULATOR_MAIL SG_TEST_RANKS=1 WORLD_SIZE=$count MASTER_ADDR=127.0.0.1 MASTER_PORT=$((20000 + $$ % 10000))

# NCCL refuses two ranks on one GPU unless they seem to be on different machines. They then talk over the loopback.
export NCCL_NET=Socket NCCL_SOCKET_IFNAME=lo NCCL_P2P_DISABLE=1 NCCL_SHM_DISABLE=1 NCCL_RAS_ENABLE=0

ranks=()
for ((rank = 0; rank < count; ++rank)); do
  RANK=$rank LOCAL_RANK=$rank NCCL_HOSTID=rank$rank "$@" &
  ranks+=($!)
done

status=0
for pid in "${ranks[@]}"; do wait "$pid" || status=$?; done
exit $status
