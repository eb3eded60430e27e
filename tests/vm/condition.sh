#!/bin/bash
# Prints what a job's settings could leave changed on the guest.
shopt -s nullglob

grep -H . /proc/driver/nvidia/params /sys/module/nvidia_*/parameters/*
printf '%s\n' /sys/module/nvidia* /{etc,run}/modprobe.d/* /var/spool/slurmd/nvperf* /run/gpuwarden/leases.jso[n]
stat -c '%n %a %U:%G' /dev/nvidia*
# It cannot be opened if it has the number of a module that is gone.
: </dev/nvidia-uvm
systemctl show -p Id,ActiveState nvidia-{persistenced,fabricmanager,dcgm}
nvidia-smi --query-gpu=persistence_mode,compute_mode,power.limit,fabric.state
