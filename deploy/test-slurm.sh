#!/usr/bin/env bash
# Runs a command beside a real one-machine SLURM that listens on loopback only:
#
#   deploy/test-slurm.sh pytest tests/test_slurm.py
#
# Needs root and Debian's slurmctld, slurmd, slurm-client and munge. It touches no system
# configuration, and stops its daemons when the command ends.
set -euo pipefail

host=$(hostname -s)
# SLURM binds to the host name's address, so the daemons get a host name of their own.
if [ "$host" != localhost ]; then
    exec unshare --uts bash -c 'hostname localhost && exec "$@"' - "$0" "$@"
fi

state=$(mktemp -d)
chmod 755 "$state"
export SLURM_CONF="$state/slurm.conf" # Before anything can reach a real cluster.
: >"$SLURM_CONF"
daemons=()
stop() {
    [ ${#daemons[@]} -lt 3 ] || scancel --user="$(id -u)" 2>/dev/null || true
    kill "${daemons[@]}" 2>/dev/null || true
    wait
    rm -rf "$state"
}
trap stop EXIT

mkdir "$state/state" "$state/spool"
(umask 377 && head -c 1024 /dev/urandom >"$state/key")
read -r controller_port node_port < <(python3 -c '
import socket
sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(2)]
print(*(s.getsockname()[1] for s in sockets))')

cat >"$SLURM_CONF" <<CONF
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort=$controller_port
SlurmdPort=$node_port
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthInfo=socket=$state/munge.sock
StateSaveLocation=$state/state
SlurmdSpoolDir=$state/spool
SlurmctldPidFile=$state/slurmctld.pid
SlurmdPidFile=$state/slurmd.pid
ProctrackType=proctrack/linuxproc
KillWait=5
# Several jobs share the node, which claims more cores and memory than it may have.
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
SchedulerParameters=batch_sched_delay=0
SlurmdParameters=config_overrides
NodeName=localhost NodeAddr=127.0.0.1 CPUs=6 RealMemory=16000
PartitionName=debug Nodes=ALL Default=YES State=UP
CONF

start() {
    "$@" >>"$state/daemons.log" 2>&1 &
    daemons+=($!)
}
within_30s() {
    for _ in $(seq 150); do
        "$@" && return
        sleep 0.2
    done
    cat "$state/daemons.log" >&2
    return 1
}
is_idle() { [ "$(sinfo --noheader --format=%T 2>/dev/null)" = idle ]; }

start munged --foreground --socket="$state/munge.sock" --key-file="$state/key" \
    --pid-file="$state/munged.pid" --seed-file="$state/seed"
within_30s test -S "$state/munge.sock"
start slurmctld -D
start slurmd -D
within_30s is_idle

ECOTYPER_DASK_TEST_SLURM=1 "$@"
