// SPDX-License-Identifier: Apache-2.0 OR MIT
/* A stand-in for nvidia_uvm, whose device files have a major number that the kernel chooses. */
#include <linux/fs.h>
#include <linux/module.h>

void nvidia_stand_in(void);

static bool uvm_disable_hmm;
module_param(uvm_disable_hmm, bool, 0444);

static const struct file_operations device_ops = { .owner = THIS_MODULE };
static int major;

static int __init start(void)
{
	nvidia_stand_in();
	major = register_chrdev(0, "nvidia-uvm", &device_ops);
	return min(major, 0);
}

static void __exit stop(void)
{
	unregister_chrdev(major, "nvidia-uvm");
}

module_init(start);
module_exit(stop);
MODULE_LICENSE("Dual MIT/GPL");
