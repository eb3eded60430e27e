// SPDX-License-Identifier: Apache-2.0 OR MIT
/* A stand-in for nvidia_modeset, the link between nvidia and nvidia_drm. */
#include <linux/module.h>

void nvidia_stand_in(void);
void nvidia_modeset_stand_in(void);

void nvidia_modeset_stand_in(void)
{
	nvidia_stand_in();
}
EXPORT_SYMBOL(nvidia_modeset_stand_in);

MODULE_LICENSE("Dual MIT/GPL");
