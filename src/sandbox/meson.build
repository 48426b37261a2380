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
interpreter = custom_target(
  input: ['../../tools/lib/embed_text.py', '../../guest/python/interpreter.py'],
  output: 'interpreter_source.c',
  command: [python, '-B', '@INPUT0@', 'interpreter_source', '@INPUT1@', '@OUTPUT@'],
)
sandbox_service_sources = [openapi[0], interpreter] + files(
  'util/backend.c', 'util/channel.c', 'util/helper.c', 'util/metrics.c', 'util/settings.c', 'util/state.c',
  'model/build.c', 'model/leases.c', 'model/pool.c', 'model/publish.c', 'model/reconcile.c',
  'model/sandboxes.c', 'model/source.c', 'model/table.c', 'model/template_vm.c', 'model/templates.c',
  'model/interpreter.c', 'model/processes.c', 'model/tenants.c', 'model/trees.c',
  'http/listen.c', 'http/proxy.c', 'http/python.c', 'http/request.c', 'http/server.c',
  'e2b/access.c', 'e2b/builds.c', 'e2b/filesystem.c', 'e2b/process.c', 'e2b/query.c', 'e2b/recipe.c',
  'e2b/router.c', 'e2b/rpc.c', 'e2b/sandboxes.c', 'e2b/templates.c', 'e2b/transfer.c',
  'routes/command.c', 'routes/file.c', 'routes/preview.c', 'routes/router.c', 'routes/sandbox.c',
  'routes/entry.c', 'routes/process.c', 'routes/status.c', 'routes/template.c',
  'main.c',
)

# Debian 12 has llhttp only as the sources in node-llhttp.
llhttp = dependency('libllhttp', required: false)
if not llhttp.found()
  llhttp_headers = include_directories('/usr/share/include/llhttp', is_system: true)
  llhttp = declare_dependency(include_directories: llhttp_headers, link_with: static_library('llhttp',
    '/usr/share/llhttp/api.c', '/usr/share/llhttp/http.c', '/usr/share/llhttp/llhttp.c',
    include_directories: llhttp_headers, c_args: '-w', pic: true))
endif
sandbox_libraries = [
  threads, jansson, nettle, llhttp, dependency('libmicrohttpd'), dependency('libarchive'), dependency('zlib'),
]
