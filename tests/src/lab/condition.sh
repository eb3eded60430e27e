#!/bin/bash
# Prints the files of a simulated node that a job's settings could leave changed.
shopt -s nullglob

# A choice, "a [b] c", is shown as the plain "b" that it becomes in a simulated file once written.
grep -r --exclude=boot_id . /proc/driver/nvidia/params /sys/module/*/parameters /proc/sys /sys/kernel |
    sed -E 's/:.*\[(.*)\].*/:\1/; s/\t/ /g' | sort
grep -hs DeviceFileModify /proc/driver/nvidia/capabilities/*
printf '%s\n' /sys/module/* /{etc,run}/modprobe.d/* /var/spool/slurmd/nvperf* /run/site-*

shopt -s extglob
devices=(/dev/nvidia!(-caps) /dev/nvidia-caps/*)
getfacl --absolute-names /dev/null "${devices[@]}" | paste -s
if [ -e /dev/nvidia-uvm-tools ]; then
    grep -q "^$((16#$(stat -c %t /dev/nvidia-uvm-tools))) nvidia-uvm" /proc/devices || echo "a stale device file"
fi
