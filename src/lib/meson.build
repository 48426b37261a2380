lib_sources = [socket_tables[0]] + files(
  'api.c',
  'connect.c',
  'copy.c',
  'events.c',
  'file.c',
  'params.c',
  'request.c',
  'result.c',
  'store.c',
  'store_create.c',
  'stream.c',
  'vm.c',
)
