lib_sources = files(
  'api.c',
  'connect.c',
  'copy.c',
  'params.c',
  'request.c',
  'result.c',
  'store.c',
  'stream.c',
  'vm.c',
)
