image_sources = files(
  'artifact.c',
  'config.c',
  'disk.c',
  'fetch.c',
  'rootfs.c',
  'skopeo.c',
)
