store_sources = files(
  'file_copy.c',
  'store.c',
)
