/* The agent's first steps, in an initramfs that may hold nothing else. */
#pragma once

/* Mounts /dev, opens descriptors 0 to 2 and loads the kernel modules. */
void initramfs_start(void);

/* Deletes its files, whose memory could never be reclaimed otherwise. Other mounts are spared. */
void initramfs_discard(void);
