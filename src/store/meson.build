store_sources = files(
  'archive.c',
  'block_device.c',
  'file_copy.c',
  'file_usage.c',
  'seal.c',
  'store.c',
  'tree.c',
)
