state_sources = files('state.c')
snapshot_sources = state_sources + files('layer_map.c')
