# Each test is compiled together with the sources that it exercises, under ASan and UBSan.
fs = import('fs')
cmocka = dependency('cmocka')
sanitizers = ['-fsanitize=address,undefined', '-fno-sanitize-recover=all', '-fno-omit-frame-pointer']
sanitized = {
  'include_directories': [includes, include_directories('../../tools', '../../tools/vmctl')],
  'c_args': sanitizers,
  'dependencies': [cmocka, threads, jansson, xxhash, yaml, machine_libraries],
}
sanitized_base = static_library('sanitized_base', base_sources, wire_sources, kwargs: sanitized)
sanitized_lib = static_library('sanitized_lib', lib_sources, kwargs: sanitized)

vmctl_dir = '../../tools/vmctl/'
device_test_sources = memory_sources + devices_sources + snapshot_sources
unit_tests = {
  'address': [],
  'balloon': device_test_sources,
  'blk': device_test_sources,
  'compose': files(
    vmctl_dir + 'env.c', vmctl_dir + 'habits.c', vmctl_dir + 'options.c', vmctl_dir + 'output.c',
  ) + compose_file_sources,
  'file_tree': [],
  'host_kernel': files('../../src/daemon/host/kernel.c', '../../src/daemon/ram/pagemap.c'),
  'image_ref': [],
  'guest_memory': device_test_sources,
  'layer_map': snapshot_sources,
  'lib_call': [socket_tables[0]],
  'lib_stream': [],
  'net': device_test_sources,
  'spawn': [],
  'state': snapshot_sources,
  'units': [],
  'virtq': memory_sources + files('../../src/devices/virtq.c'),
  'vm_state': files('../../src/daemon/vm/state.c'),
  'vsock': device_test_sources,
  arch / 'cpu': machine_sources + memory_sources + snapshot_sources,
  arch / 'loader': memory_sources + loader_sources,
  'vmctl_input': files(
    vmctl_dir + 'env.c', vmctl_dir + 'filter.c', vmctl_dir + 'habits.c', vmctl_dir + 'options.c',
    vmctl_dir + 'output.c',
  ),
}
wrapped = {'cpu': '-Wl,--wrap=ioctl', 'host_kernel': '-Wl,--wrap=open64'}

if get_option('sandbox')
  sanitized_sandbox = static_library('sanitized_sandbox', sandbox_parser_sources, service_sources,
    kwargs: sanitized + {'dependencies': sandbox_libraries})
  foreach name : ['dockerfile', 'sandbox_input']
    test(name, executable('test_' + name, 'test_' + name + '.c', link_args: sanitizers,
      link_with: [sanitized_sandbox, sanitized_base], kwargs: sanitized + {'dependencies': sanitized['dependencies'] + sandbox_libraries}))
  endforeach
endif

foreach path, sources : unit_tests
  name = fs.name(path)
  test(name, executable('test_' + name, fs.parent(path) / 'test_' + name + '.c', sources,
    link_with: [sanitized_lib, sanitized_base], link_args: sanitizers + wrapped.get(name, []),
    kwargs: sanitized), timeout: 120)
endforeach

test('check_calls', python, args: ['-B', files('test_check_calls.py')])
