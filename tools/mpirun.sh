#!/usr/bin/env bash
# Open MPI's mpirun for ranks on this machine alone: they talk through shared memory and loopback, and may outnumber
# the cores. Signals are not forwarded, since the benchmarks pause each process themselves.
exec mpirun --allow-run-as-root --oversubscribe --bind-to none --mca pml ob1 --mca btl self,vader \
  --mca btl_vader_single_copy_mechanism none --mca oob_tcp_if_include lo --mca plm isolated \
  --mca ess_base_forward_signals none "$@"
