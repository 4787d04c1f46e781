#!/usr/bin/env bash
# two_hosts.sh MPIEXEC COMMAND...: runs two ranks, each in a network namespace of its own, over TCP.
# Start it in a fresh namespace. That is the first host, and a veth pair joins it to the second.
set -eu
mpiexec=$1
shift
coproc unshare --net sh -c 'echo ready; exec cat'
read -r -u "${COPROC[0]}"
second=(nsenter "--net=/proc/$COPROC_PID/ns/net")
ip link add link0 type veth peer name link0 netns "$COPROC_PID"
# Without an IPv6 address, which MPI would prefer and which takes a second to become usable.
join='ip link set lo up && ip address add "$0" dev link0 && ip link set link0 addrgenmode none &&
    ip link set link0 up && until ip link show link0 | grep -q "state UP"; do sleep 0.05; done'
sh -c "$join" 10.0.0.1/24 &
"${second[@]}" sh -c "$join" 10.0.0.2/24
wait $!
export MPIR_CVAR_NOLOCAL=1 MPIR_CVAR_CH4_NETMOD=ofi FI_PROVIDER=tcp FI_TCP_IFACE=link0
"$mpiexec" -n 1 "$@" : -n 1 "${second[@]}" "$@"
