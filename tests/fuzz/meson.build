# libFuzzer targets, which tools/fuzz builds with clang. Each has the calls that it intercepts.
fuzz_targets = {
  'agent': [],
  'description': [],
  'devices': [],
  'export': [],
  'folder': [],
  'layer_map': [],
  'loader': [],
  'socket': ['-Wl,--wrap=params_check'],
  'state': ['-Wl,--wrap=ioctl'],
}
# No profile is written unless LLVM_PROFILE_FILE names one.
instruments = sanitizers + ['-fprofile-instr-generate=/dev/null', '-fcoverage-mapping']
instrumented = {
  'include_directories': [includes, include_directories(arch)],
  'c_args': instruments + '-fsanitize=fuzzer-no-link',
  'dependencies': [cmocka, threads, jansson, libcap, nettle, xxhash, zstd, networking, machine_libraries],
  'build_by_default': false,
}

# With another compiler they are still declared, for the linter, but have nothing to link with.
fuzzed = []
if meson.get_compiler('c').get_id() == 'clang'
  fuzzed = static_library('fuzzed', base_sources, wire_sources, memory_sources, snapshot_sources, machine_sources,
    devices_sources, store_sources, image_sources, net_sources, service_sources, daemon_sources, lib_sources,
    folder_server_sources, kwargs: instrumented)
endif
if get_option('sandbox')
  executable('sandbox', 'sandbox.c', openapi[0], sandbox_parser_sources, link_with: fuzzed,
    link_args: instruments + '-fsanitize=fuzzer', kwargs: instrumented + {'dependencies': sandbox_libraries})
endif
foreach name, wrapped : fuzz_targets
  executable(name, name + '.c', socket_tables[0], link_with: fuzzed,
    link_args: instruments + '-fsanitize=fuzzer' + wrapped, kwargs: instrumented)
endforeach
