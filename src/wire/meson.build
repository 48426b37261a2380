wire_sources = files('file_tree_receive.c', 'file_tree_send.c', 'file_tree_undo.c', 'file_tree_wire.c', 'frame.c')

socket_tables = custom_target(
  input: ['../../tools/lib/socket_tables.py', '../../docs/socket.yaml'],
  output: ['socket_tables.h', 'socket.json'],
  depend_files: '../../tools/lib/schema_tables.py',
  command: [python, '-B', '@INPUT@', '@OUTPUT@'],
  install: true,
  install_dir: [false, get_option('datadir') / 'vmfork'],
)
