base_sources = files(
  'error.c',
  'frame.c',
  'io.c',
)
