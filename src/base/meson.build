base_sources = files(
  'address.c',
  'error.c',
  'file_tree_receive.c',
  'file_tree_send.c',
  'file_tree_wire.c',
  'frame.c',
  'io.c',
  'loop.c',
  'peer.c',
  'peer_output.c',
  'process.c',
  'thread.c',
)
