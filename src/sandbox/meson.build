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
  'util/bytes.c', 'util/formats.c', 'http/reply.c',
  'dockerfile/copy.c', 'dockerfile/dockerfile.c', 'dockerfile/words.c',
)
sandbox_service_sources = [openapi[0]] + files(
  'util/backend.c', 'util/channel.c', 'util/metrics.c', 'util/settings.c', 'util/state.c',
  'model/build.c', 'model/leases.c', 'model/pool.c', 'model/publish.c', 'model/reconcile.c',
  'model/sandboxes.c', 'model/source.c', 'model/table.c', 'model/template_vm.c', 'model/templates.c',
  'model/tenants.c',
  'http/listen.c', 'http/proxy.c', 'http/server.c',
  'routes/command.c', 'routes/file.c', 'routes/preview.c', 'routes/router.c', 'routes/sandbox.c',
  'routes/status.c', 'routes/template.c',
  'main.c',
)
sandbox_libraries = [
  threads, jansson, nettle, dependency('libmicrohttpd'), meson.get_compiler('c').find_library('http_parser'),
]
