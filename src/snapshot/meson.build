snapshot_sources = files(
  'state.c',
)
