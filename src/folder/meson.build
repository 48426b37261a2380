folder_server_sources = files('changing.c', 'notices.c', 'owner.c', 'place.c', 'reading.c', 'server.c')
folder_sources = folder_server_sources + files(
  '../store/file_copy.c', '../store/tree.c', 'confine.c', 'main.c', 'mirror.c',
)
