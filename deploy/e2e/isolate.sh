#!/bin/bash
# Usage: isolate.sh NAME COMMAND...
# Runs COMMAND as process 1 of a host called NAME, with its own mounts, processes, IPC and cgroups.
# The caller chooses the network namespace. Of the kernel's settings, only that namespace's are writable.
set -euo pipefail

hierarchies=$(tac /proc/self/cgroup)

# Where the hierarchy of these controllers is mounted.
mount_point() {
  local name=${1#name=}
  echo "/sys/fs/cgroup/${name:-unified}"
}

enter_cgroups() {
  for cgroup in "${cgroups[@]}"; do
    mkdir "$cgroup"
    for inherited in cpuset.cpus cpuset.mems; do
      [[ ! -e $cgroup/$inherited ]] || cat "$cgroup/../$inherited" >"$cgroup/$inherited"
    done
    echo $BASHPID >"$cgroup/cgroup.procs"
  done
}

# A cgroup can go only once its last process has, which takes a moment after the kill.
remove_cgroups() {
  for cgroup in "${cgroups[@]}"; do
    for _ in {1..300}; do
      [[ -d $cgroup ]] || continue 2
      find "$cgroup" -depth -type d -exec rmdir {} + 2>/dev/null || sleep 0.1
    done
    echo "cannot remove $cgroup" >&2
  done
}

outside() {
  cgroups=()
  while IFS=: read -r _ controllers path; do
    cgroups+=("$(mount_point "$controllers")${path%/}/$1-$$")
  done <<<"$hierarchies"
  trap 'kill -KILL $(jobs -p) 2>/dev/null || true; remove_cgroups' EXIT
  (
    enter_cgroups
    exec setpriv --pdeathsig KILL unshare --mount --pid --uts --ipc --cgroup --fork --kill-child \
      --propagation private --mount-proc bash "$0" --inside "$@"
  ) &
  wait $!
}

inside() {
  hostname "$1"
  umount --recursive /sys
  mount -t sysfs -o ro sysfs /sys
  mount -t tmpfs tmpfs /sys/fs/cgroup
  # Mounted afresh, each hierarchy is rooted at our own cgroup.
  while IFS=: read -r _ controllers _; do
    target=$(mount_point "$controllers")
    mkdir "$target"
    case $controllers in
      "") mount -t cgroup2 cgroup2 "$target" ;;
      name=*) mount -t cgroup -o "none,$controllers" cgroup "$target" ;;
      *) mount -t cgroup -o "$controllers" cgroup "$target" ;;
    esac
  done <<<"$hierarchies"
  mount -t tmpfs tmpfs /run
  mount --bind /proc/sys /proc/sys
  mount --bind /proc/sys/net /proc/sys/net
  mount -o remount,bind,ro /proc/sys
  disk=$TMPDIR/$1
  mkdir -p "$disk"/{lib,log,etc,etc-work}
  mount --bind "$disk/lib" /var/lib
  mount --bind "$disk/log" /var/log
  # buildah leaves a lock in /etc/cni.
  mount -t overlay -o "lowerdir=/etc,upperdir=$disk/etc,workdir=$disk/etc-work" overlay /etc
  exec "${@:2}"
}

if [[ $1 == --inside ]]; then inside "${@:2}"; else outside "$@"; fi
