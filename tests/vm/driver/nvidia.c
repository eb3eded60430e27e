// SPDX-License-Identifier: Apache-2.0 OR MIT
/*
 * A stand-in for NVIDIA's main module. It drives nothing, and has only what the rest of the system
 * sees of the real one: its options, its files in /proc, device files that pin it, a PCI driver
 * for udev's rules to match, and Xids in the kernel's log.
 */
#include <linux/fs.h>
#include <linux/module.h>
#include <linux/pci.h>
#include <linux/proc_fs.h>
#include <linux/seq_file.h>
#include <linux/umh.h>

#define NVIDIA_MAJOR 195

/* The addresses that the simulated NVML reports. */
static const char *const addresses[] = { "0000:18:00.0", "0000:28:00.0" };

/* As in the real module, no option shows in /sys. */
static int NVreg_RestrictProfilingToAdminUsers = 1;
static int NVreg_EnableStreamMemOPs;
static char *NVreg_RegistryDwords = "";
module_param(NVreg_RestrictProfilingToAdminUsers, int, 0);
module_param(NVreg_EnableStreamMemOPs, int, 0);
module_param(NVreg_RegistryDwords, charp, 0);

static int show_params(struct seq_file *out, void *unused)
{
	seq_printf(out, "EnableStreamMemOPs: %d\n", NVreg_EnableStreamMemOPs);
	seq_printf(out, "RmProfilingAdminOnly: %d\n", NVreg_RestrictProfilingToAdminUsers);
	seq_printf(out, "RegistryDwords: \"%s\"\n", NVreg_RegistryDwords);
	return 0;
}

static int show_gpu(struct seq_file *out, void *unused)
{
	long index = (long)out->private;

	seq_puts(out, "Model: \t\t NVIDIA H100 80GB HBM3\n");
	seq_printf(out, "Bus Location: \t %s\nDevice Minor: \t %ld\n", addresses[index], index);
	return 0;
}

/* A line written to /dev/kmsg has the user facility, so a test has the module log it. */
static int log_line(const char *line, const struct kernel_param *unused)
{
	pr_warn("NVRM: %s", line);
	return 0;
}

static const struct kernel_param_ops log_ops = { .set = log_line };
module_param_cb(log, &log_ops, NULL, 0200);

/* The other modules call this, and so depend on this one. */
void nvidia_stand_in(void);
void nvidia_stand_in(void)
{
}
EXPORT_SYMBOL(nvidia_stand_in);

static const struct file_operations device_ops = { .owner = THIS_MODULE };
static const struct pci_device_id no_devices[] = { {} };
static struct pci_driver driver = { .name = "nvidia", .id_table = no_devices };

/* The simulated GPUs lose their settings with the driver. */
static void tell_simulator(void)
{
	char *command[] = { "/usr/libexec/gpu-event", "driver-loaded", NULL };
	char *environment[] = { NULL };

	call_usermodehelper(command[0], command, environment, UMH_WAIT_PROC);
}

static int __init start(void)
{
	struct proc_dir_entry *folder, *gpus;
	long index;
	int error;

	tell_simulator();
	error = register_chrdev(NVIDIA_MAJOR, "nvidia", &device_ops);
	if (error)
		return error;
	folder = proc_mkdir("driver/nvidia", NULL);
	proc_create_single("params", 0444, folder, show_params);
	gpus = proc_mkdir("gpus", folder);
	for (index = 0; index < ARRAY_SIZE(addresses); index++)
		proc_create_single_data("information", 0444, proc_mkdir(addresses[index], gpus), show_gpu, (void *)index);
	error = pci_register_driver(&driver);
	if (error) {
		remove_proc_subtree("driver/nvidia", NULL);
		unregister_chrdev(NVIDIA_MAJOR, "nvidia");
	}
	return error;
}

static void __exit stop(void)
{
	pci_unregister_driver(&driver);
	remove_proc_subtree("driver/nvidia", NULL);
	unregister_chrdev(NVIDIA_MAJOR, "nvidia");
}

module_init(start);
module_exit(stop);
MODULE_VERSION("580.95.05");
MODULE_LICENSE("Dual MIT/GPL");
