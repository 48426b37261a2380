store_sources = files(
  'archive.c',
  'file_copy.c',
  'file_usage.c',
  'seal.c',
  'store.c',
)
