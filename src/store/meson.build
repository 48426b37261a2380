store_sources = files(
  'file_copy.c',
  'seal.c',
  'store.c',
)
