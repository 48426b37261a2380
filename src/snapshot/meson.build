snapshot_sources = files(
  'layer_map.c',
  'state.c',
)
