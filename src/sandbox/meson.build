openapi = custom_target(
  input: ['../../tools/lib/openapi_tables.py', '../../docs/openapi.yaml'],
  output: ['openapi.h', 'openapi.json'],
  depend_files: '../../tools/lib/schema_tables.py',
  command: [python, '-B', '@INPUT@', '@OUTPUT@'],
  install: true,
  install_dir: [false, get_option('datadir') / 'vmfork'],
)

# These read untrusted text, and need nothing else of the service.
sandbox_parser_sources = files(
  'bytes.c', 'dockerfile.c', 'dockerfile_copy.c', 'formats.c', 'reply.c', 'tenants.c', 'words.c',
)

sandbox_service_sources = [openapi[0]] + files(
  'backend.c',
  'build.c',
  'channel.c',
  'claim.c',
  'http.c',
  'leases.c',
  'listen.c',
  'main.c',
  'metrics.c',
  'pool.c',
  'pool_keeper.c',
  'preview.c',
  'proxy.c',
  'reconcile.c',
  'route_command.c',
  'route_file.c',
  'route_sandbox.c',
  'route_template.c',
  'routes.c',
  'source.c',
  'state.c',
  'templates.c',
)
sandbox_libraries = [
  threads, jansson, nettle, dependency('libmicrohttpd'), meson.get_compiler('c').find_library('http_parser'),
]
