#!/usr/bin/env bash
# tests/cluster/slurm.sh [COMMAND...]
#
# As root on Debian: install Slurm, start it with two nodes on loopback, run COMMAND (by default the
# tests of slurm_checks.py), and stop it again. It touches no other Slurm on this machine.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."
((EUID == 0)) || { echo "slurm.sh: Slurm's daemons need root" >&2 && exit 2; }
(($#)) || set -- ./run.sh test -n 0 tests/cluster/slurm_checks.py
tests/cluster/install.sh slurmctld slurmd slurm-client munge

state=$(mktemp -d /tmp/slurm-XXXXXX) # a socket's path must be short
export SLURM_CONF=$state/slurm.conf
daemons=()

stop() {
    local code=$?
    if ((${#daemons[@]})); then
        timeout 20 scancel --user=root || true
        for _ in {1..60}; do
            [[ -n $(timeout 5 squeue --noheader) ]] || break
            sleep 1
        done
        kill "${daemons[@]}" || true
        wait "${daemons[@]}" || true
    fi
    ((code == 0)) || tail -n 30 "$state"/*.log >&2
    rm -rf "$state"
}
trap stop EXIT

start() {
    "${@:2}" >"$state/$1.log" 2>&1 </dev/null &
    daemons+=("$!")
}

await() {
    for _ in {1..300}; do
        if "$@" 2>/dev/null; then return; fi
        sleep 0.2
    done
    echo "slurm.sh: gave up waiting for: $*" >&2
    exit 1
}

both_idle() {
    [[ $(sinfo --noheader --partition=batch --states=idle --format=%D) == 2 ]]
}

chmod 755 "$state"
mkdir "$state"/{state,n1,n2}
touch "$state"/gpu{0,1} # stand-ins: Slurm only counts them
echo "Name=gpu File=$state/gpu[0-1]" >"$state/gres.conf"
cat >"$SLURM_CONF" <<END
ClusterName=test
SlurmctldHost=localhost
SlurmctldPort=17000
SlurmUser=root
AuthInfo=socket=$state/munge.sock,cred_expire=5
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
MessageTimeout=60
StateSaveLocation=$state/state
SlurmdSpoolDir=$state/%n
TmpFS=$state/%n
SlurmctldPidFile=$state/slurmctld.pid
SlurmdPidFile=$state/%n.pid
FirstJobId=$((1 + RANDOM * 100))
MailProg=/bin/true
MinJobAge=3600
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
SchedulerParameters=batch_sched_delay=0,sched_interval=1,bf_interval=1
SlurmdParameters=config_overrides
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
GresTypes=gpu
NodeName=DEFAULT CPUs=2 RealMemory=16000 Gres=gpu:2
NodeName=n1 NodeHostname=localhost NodeAddr=127.0.0.1 Port=17001
NodeName=n2 NodeHostname=localhost NodeAddr=127.0.0.1 Port=17002
PartitionName=batch Nodes=ALL Default=YES GraceTime=60
PartitionName=gpu Nodes=ALL
PartitionName=urgent Nodes=ALL PriorityTier=2 PreemptMode=OFF
END

mungekey --create --keyfile="$state/munge.key"
start munged munged --foreground --force --key-file="$state/munge.key" --socket="$state/munge.sock" \
    --pid-file="$state/munged.pid" --seed-file="$state/munged.seed"
await test -S "$state/munge.sock"
start slurmctld slurmctld -D
start n1 slurmd -D -N n1
start n2 slurmd -D -N n2
await both_idle
"$@"
