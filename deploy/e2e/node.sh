#!/bin/bash
# A node's process 1, under isolate.sh. Its configuration is in the working directory.
set -euo pipefail

# The kubelet insists on these, and they are machine-wide. It is shown files that say what it wants.
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
  kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
  stand_in=$(mktemp -p /run)
  echo "${setting#*=}" >"$stand_in"
  mount --bind "$stand_in" "/proc/sys/${setting%=*}"
done
mount --make-rshared /

sysctl -qw net.ipv4.ip_forward=1 net.bridge.bridge-nf-call-iptables=1 \
  net.ipv4.conf.{all,default,eth0}.send_redirects=0

containerd --config containerd.toml >containerd.log 2>&1 &
until ctr version >/dev/null 2>&1; do
  kill -0 $!
  sleep 0.2
done
for archive in "$TMPDIR"/images/*.tar; do
  ctr --namespace k8s.io images import "$archive"
done
kube-proxy --config kube-proxy.json >kube-proxy.log 2>&1 &
kubelet --config kubelet.json --kubeconfig "$KUBECONFIG" --node-ip "$1" >kubelet.log 2>&1 &
wait -n
