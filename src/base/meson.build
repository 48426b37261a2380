base_sources = files(
  'address.c',
  'error.c',
  'file_replace.c',
  'file_tree_receive.c',
  'file_tree_send.c',
  'file_tree_wire.c',
  'frame.c',
  'image_ref.c',
  'io.c',
  'json.c',
  'log.c',
  'loop.c',
  'peer.c',
  'peer_output.c',
  'process.c',
  'text_file.c',
  'thread.c',
  'tool.c',
  'units.c',
)

socket_tables = custom_target(
  input: ['../../tools/lib/socket_tables.py', '../../docs/socket.yaml'],
  output: ['socket_tables.h', 'socket.json'],
  command: [python, '@INPUT@', '@OUTPUT@'],
  install: true,
  install_dir: [false, get_option('datadir') / 'vmfork'],
)
