image_sources = files(
  'config.c',
  'disk.c',
  'fetch.c',
  'rootfs.c',
)
