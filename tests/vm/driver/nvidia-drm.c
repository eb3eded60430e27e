// SPDX-License-Identifier: Apache-2.0 OR MIT
/* A stand-in for nvidia_drm. It is pinned by a device file that does not have NVIDIA in its name. */
#include <linux/fs.h>
#include <linux/miscdevice.h>
#include <linux/module.h>

void nvidia_modeset_stand_in(void);

static bool modeset;
module_param(modeset, bool, 0400);

static const struct file_operations device_ops = { .owner = THIS_MODULE };
static struct miscdevice card = {
	.minor = MISC_DYNAMIC_MINOR,
	.name = "card0",
	.nodename = "dri/card0",
	.fops = &device_ops,
};

static int __init start(void)
{
	nvidia_modeset_stand_in();
	return misc_register(&card);
}

static void __exit stop(void)
{
	misc_deregister(&card);
}

module_init(start);
module_exit(stop);
MODULE_LICENSE("Dual MIT/GPL");
