#!/bin/bash
# The first process of a lab node. When it ends, the kernel ends everything else in the node's PID namespace.
set -eu
lab=$1 node=$2 address=$3 programs=$4
package_roots=("${@:5}")
disk=$lab/$node

if [ $$ != 1 ] || [ -z "${LAB_CGROUPS:-}" ]; then
  echo "only the lab runs this, in namespaces of the node's own" >&2
  exit 1
fi

if [ -z "${LAB_CONFINED:-}" ]; then
  for cgroup in $LAB_CGROUPS; do echo 0 >"$cgroup/cgroup.procs"; done
  LAB_CONFINED=1 exec unshare --cgroup bash "$0" "$@"
fi

mount -t tmpfs -o mode=755 tmpfs /run
hostname "$node"

# Mounted afresh, each cgroup hierarchy shows only this node's part.
hierarchies=$(findmnt --raw --noheadings --types cgroup,cgroup2 --output FSTYPE,TARGET,FS-OPTIONS)
while read -r type target options; do
  umount --lazy "$target"
  if [ "$type" = cgroup2 ]; then options=rw; fi
  mount -t "$type" -o "${options/,release_agent=*,/,}" "$type" "$target"
done <<<"$hierarchies"
if [ -e /sys/fs/cgroup/cgroup.controllers ]; then # Version 2 allows processes only in leaves.
  mkdir /sys/fs/cgroup/init
  echo 0 >/sys/fs/cgroup/init/cgroup.procs
  sed 's/[^ ]*/+&/g' /sys/fs/cgroup/cgroup.controllers >/sys/fs/cgroup/cgroup.subtree_control
fi

# The unpacked packages appear installed. They may have newer versions of the machine's files.
for tree in etc usr; do
  layers=$(printf "%s/$tree:" "${package_roots[@]}")/$tree
  mount -t overlay -o "lowerdir=$layers,upperdir=$disk/$tree,workdir=$disk/work/$tree" overlay "/$tree"
done
if [ -d /boot ]; then mount -t tmpfs tmpfs /boot; fi # The machine's kernels are not the node's.
for tree in var/lib var/log; do mount --bind "$disk/$tree" "/$tree"; done
mount --make-rshared /

# The kernel is shared with the host, so neither the kubelet nor a task may change sysctls.
for tree in /proc/sys/{fs,kernel,vm} /proc/sysrq-trigger; do
  if [ -e "$tree" ]; then mount --bind -o ro "$tree" "$tree"; fi
done
mkdir -p /run/lab /run/sshd
# The kubelet must be able to write these, so it gets copies.
for setting in vm/{overcommit_memory,panic_on_oom} kernel/{panic,panic_on_oops,keys/root_max{keys,bytes}}; do
  cat "/proc/sys/$setting" >"/run/lab/${setting##*/}"
  mount --bind "/run/lab/${setting##*/}" "/proc/sys/$setting"
done
cat /proc/sys/kernel/random/uuid >/run/lab/boot_id
mount --bind /run/lab/boot_id /proc/sys/kernel/random/boot_id
mkfifo /run/lab/power

if [ -e "$lab/ssh-host" ]; then /usr/sbin/sshd -D -e -f /etc/lab/sshd_config & fi
# Restart a service that fails to start, as systemd would.
until containerd --config /etc/lab/containerd.toml --log-level warn; do sleep 1; done &
(
  until [ -S /run/containerd/containerd.sock ]; do sleep 0.1; done
  until [ -e /var/lib/lab/imported ] || ctr -n k8s.io images import "$lab/image.tar"; do sleep 0.1; done
  touch /var/lib/lab/imported
  until "$programs/kubelet" --config /etc/lab/kubelet.json --kubeconfig "$lab/kubeconfig-inside" --node-ip "$address"; do
    sleep 1
  done
) &
for service in /var/lib/lab/services/*; do
  if [ -e "$service" ]; then sh "$service" & fi
done

until read -r request <>/run/lab/power; do :; done
sleep 0.3 # Lets the shutdown command's response reach its caller.
nft flush ruleset # The network namespace outlives the node, and a machine that is off forwards nothing.
if [ "$request" = reboot ]; then exit 75; fi
