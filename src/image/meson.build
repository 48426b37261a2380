image_sources = files(
  'rootfs.c',
)
