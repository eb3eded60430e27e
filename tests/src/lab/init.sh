#!/bin/bash
# The first process of one machine of the private cluster, in namespaces of its own.
#   init.sh LAB NAME
# It lives until its standard input closes. The kernel then ends all the machine's processes.
set -euo pipefail
lab=$1 name=$2
own=$lab/$name/private
umask 022

# Makes the mounts that standard input lists, as fstab would. Every test waits for this script,
# and one process for many mounts is much quicker than one for each.
mount_all() {
    cat >"$own.fstab"
    mount --all --no-mtab --fstab "$own.fstab"
}

# A new, empty tmpfs on each folder. mount leaves out one whose name is already mounted there.
tmpfs() {
    for folder in "$@"; do echo "lab-$name $folder tmpfs mode=755,X-mount.mkdir"; done
}

echo "$name" >/proc/sys/kernel/hostname
mount -t tmpfs -o mode=755,X-mount.mkdir tmpfs "$own"
mkdir -p "$own"/{usr,etc,var,opt}/{lower,upper,work}
: >"$own/devices"

{
    # The system, which is the host's unless the lab names a tree, with the lab's programs laid over
    # it and every write kept private. The overlays may cover the tree itself, so it is bound first.
    for top in usr etc var opt; do
        echo "$lab/system/$top $own/$top/lower none bind"
    done
    for top in usr etc var opt; do
        echo "lab-$name /$top overlay lowerdir=$lab/root/$top:$own/$top/lower,upperdir=$own/$top/upper,workdir=$own/$top/work"
    done
    echo "$own/devices /proc/devices none bind"
    tmpfs /run /proc/{driver,sys} /sys/{module,bus,class,kernel} \
        /etc/{gpuwarden,modprobe.d} /var/{lib/gpuwarden,spool/slurmd} "$own/dev"
    echo "lab-$name $own/dev/pts devpts newinstance,ptmxmode=666,X-mount.mkdir"
} | mount_all
# Kernel settings are not private to a namespace, so the real ones are put out of reach.
mount -o remount,bind,ro /sys

mkdir "$own/dev/shm"
cp -a /dev/{null,zero,full,random,urandom,tty} "$own/dev"
: >"$own/dev/kmsg"
ln -s pts/ptmx /proc/self/fd "$own/dev"
ln -s fd/0 "$own/dev/stdin"
ln -s fd/1 "$own/dev/stdout"
ln -s fd/2 "$own/dev/stderr"
ln -s "$lab/$name/syslog" "$own/dev/log"
mount --rbind "$own/dev" /dev

ln -s "$lab/$name" /etc/gpu-sim
printf '%s\n' "alice:x:4001:4001::$lab/work:/bin/bash" "bob:x:4002:4002::$lab/work:/bin/bash" >>/etc/passwd
printf '%s\n' alice:x:4001: bob:x:4002: profilers:x:4100:alice >>/etc/group

if [ "$name" = ctl ]; then
    ip link set lo up
    # glibc does not count 127.0.0.1 as a configured address when it looks a name up.
    ip address add 127.0.0.2/8 dev lo
    # slurmdbd's messages come in two writes, and a delayed ACK would hold each up for 40 ms.
    ip route replace local 127.0.0.1 dev lo table local quickack 1
fi

echo ready
read -r || true
