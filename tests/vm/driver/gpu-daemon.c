/*
 * Stands in for a daemon that keeps the driver open: `gpu-daemon nvml` for a monitor, and
 * `gpu-daemon control` for NVIDIA's own services. Like those, it loads a driver that is missing.
 */
#include <dlfcn.h>
#include <err.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void start_nvml(void)
{
	void *library = dlopen("libnvidia-ml.so.1", RTLD_NOW);
	int (*start)(void) = library ? dlsym(library, "nvmlInit_v2") : NULL;

	if (!start)
		errx(1, "%s", dlerror());
	if (start() != 0)
		errx(1, "NVML does not start");
}

static void open_control(void)
{
	if (open("/dev/nvidiactl", O_RDWR) >= 0)
		return;
	if (system("/usr/bin/nvidia-modprobe") != 0 || open("/dev/nvidiactl", O_RDWR) < 0)
		err(1, "/dev/nvidiactl");
}

int main(int count, char **words)
{
	open_control();
	if (count == 2 && strcmp(words[1], "nvml") == 0)
		start_nvml();
	if (daemon(0, 0) != 0)
		err(1, "daemon");
	pause();
}
