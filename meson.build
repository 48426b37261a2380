project('vmfork', 'c',
  version: '0.4.0',
  license: 'Apache-2.0',
  meson_version: '>= 1.0',
  default_options: ['c_std=gnu11', 'warning_level=2', 'buildtype=debugoptimized'],
)

add_project_arguments(
  '-D_GNU_SOURCE', '-DVMFORK_VERSION="@0@"'.format(meson.project_version()),
  '-Wshadow', '-Wvla', '-Wformat=2', '-Wmissing-prototypes', '-Wno-missing-field-initializers',
  # An object then names no checkout, so ccache can give it to any.
  '-fdebug-prefix-map=@0@=.'.format(meson.project_build_root()),
  language: 'c',
)

# Tags and magic numbers fill their fields.
add_project_arguments(meson.get_compiler('c').get_supported_arguments('-Wno-unterminated-string-initialization'),
  language: 'c')

arch = host_machine.cpu_family()
assert(arch in ['x86_64', 'aarch64'], 'vmfork runs on x86-64 and ARM64 only')
if arch == 'aarch64'
  add_project_arguments('-fsigned-char', language: 'c')
endif

includes = include_directories('include', 'src', 'src/machine' / arch)
hardening = ['-D_FORTIFY_SOURCE=2', '-fstack-protector-strong', '-fstack-clash-protection']
# The system's, which is the one that has PyYAML.
python = find_program('/usr/bin/python3')
threads = dependency('threads')
jansson = dependency('jansson')
libcap = dependency('libcap')
libseccomp = dependency('libseccomp')
xxhash = dependency('libxxhash')
zstd = dependency('libzstd')
nettle = dependency('nettle')
yaml = dependency('yaml-0.1', required: get_option('images') or get_option('tests'))
networking = [meson.get_compiler('c').find_library('resolv')]
foreach name : ['libnl-route-3.0', 'libnl-nf-3.0', 'libnftables']
  networking += dependency(name, include_type: 'system')
endforeach

# Each folder lists its sources. The programs are defined here, so that they are built side by
# side: they find one another beside their own executable.
foreach folder : [
  'src/base', 'src/wire', 'src/memory', 'src/snapshot', 'src/machine', 'src/devices', 'src/vmm',
  'src/store', 'src/convert', 'src/folder', 'src/image', 'src/net', 'src/service', 'src/daemon', 'src/lib', 'tools/vmctl',
  'guest/agent', 'guest/probe',
]
  subdir(folder)
endforeach

bindir = get_option('prefix') / get_option('bindir')
libdir = get_option('prefix') / get_option('libdir')
libexecdir = get_option('prefix') / get_option('libexecdir') / 'vmfork'
rpath = get_option('prefix') == '/usr' ? '' : libdir
helper = {'install': true, 'install_dir': libexecdir}

common = {'include_directories': includes, 'c_args': hardening}
program = common + {'pie': true, 'link_args': ['-Wl,-z,relro,-z,now']}

base = static_library('base', base_sources, wire_sources,
  gnu_symbol_visibility: 'hidden', pic: true, kwargs: common)
snapshot = static_library('snapshot', snapshot_sources, dependencies: xxhash, pic: true, kwargs: common)

# Static, because its jail has no files, and one starts for every VM: that saves time and private pages.
static_vmm = common + {
  'link_with': base, 'pie': true,
  'dependencies': [threads, xxhash.partial_dependency(compile_args: true), machine_libraries],
}
vmm = executable('vmfork-vmm', memory_sources, machine_sources, devices_sources, vmm_sources,
  state_sources, link_args: ['-static-pie', '-Wl,-z,relro,-z,now'], kwargs: static_vmm + helper)

daemon_libraries = {
  'link_with': [snapshot, base],
  'dependencies': [threads, jansson, libcap, nettle, xxhash, zstd, networking],
}
vmforkd_sources = [store_sources, image_sources, net_sources, service_sources, daemon_sources]
vmforkd = executable('vmforkd', vmforkd_sources, kwargs: program + helper + daemon_libraries)

executable('vmfork-folder', folder_sources, link_with: base, dependencies: [libcap, libseccomp],
  kwargs: program + helper)

vmctl_dependencies = [threads, jansson]
if get_option('images')
  vmctl_sources += vmctl_image_sources
  vmctl_dependencies += [yaml, declare_dependency(compile_args: '-DWITH_IMAGES')]
  conversion = [libseccomp, nettle]
  foreach name : ['libarchive', 'ext2fs', 'com_err']
    conversion += dependency(name, include_type: 'system')
  endforeach
  executable('vmfork-convert', convert_sources, link_with: base, dependencies: conversion,
    kwargs: program + helper)
endif

version_script = meson.current_source_dir() / 'src/lib/libvmfork.map'
lib_objects = static_library('objects', lib_sources,
  gnu_symbol_visibility: 'hidden', pic: true, dependencies: jansson, kwargs: common)
libvmfork = shared_library('vmfork', link_whole: lib_objects, link_with: base, dependencies: jansson,
  link_args: '-Wl,--version-script=' + version_script, link_depends: version_script,
  version: meson.project_version(), soversion: 0, install: true)
custom_target(input: [lib_objects, base], output: 'libvmfork.a',
  command: [files('src/lib/make-archive'), '@OUTPUT@', '@INPUT@', find_program('objcopy'), meson.get_compiler('c').cmd_array()],
  install: true, install_dir: libdir)
install_headers('include/vmfork.h')

vmctl = executable('vmctl', vmctl_sources, link_with: [libvmfork, base], dependencies: vmctl_dependencies,
  install: true, install_rpath: rpath,
  kwargs: program + {'include_directories': [includes, include_directories('tools/vmctl')]})

if get_option('sandbox')
  subdir('src/sandbox')
  executable('vmfork-sandboxd', sandbox_service_sources, sandbox_parser_sources, service_sources, link_with: [libvmfork, base],
    dependencies: sandbox_libraries, install: true, install_rpath: rpath, kwargs: program)
endif

if get_option('shim')
  subdir('tools/shim')
  go = find_program('go', required: false)
  assert(go.found(), 'The containerd shim needs Go; -Dshim=false leaves it out')
  # Go 1.19 has no option for the module's directory.
  custom_target(output: 'containerd-shim-vmfork-v2', depend_files: shim_sources,
    env: {'CGO_ENABLED': '0', 'GOARCH': {'x86_64': 'amd64', 'aarch64': 'arm64'}[arch]},
    command: ['env', '-C', meson.current_source_dir() / 'tools/shim', go, 'build', '-trimpath', '-buildvcs=false',
      '-ldflags=-s', '-o', meson.current_build_dir() / 'containerd-shim-vmfork-v2'],
    install: true, install_dir: bindir)
endif

executable('vmfork-agent', agent_sources, link_with: base, link_args: ['-static', '-s'], kwargs: common + helper)
subdir('dist')

if get_option('tests')
  subdir('tests/unit')
  subdir('tests/fuzz')
  custom_target(output: 'vmfork-probe', build_by_default: true,
    input: executable('probe.elf', probe_sources, kwargs: probe),
    command: [find_program('objcopy'), probe_format, '@INPUT@', '@OUTPUT@'])
  executable('bench-call', 'bench/call.c', link_with: libvmfork, kwargs: common)
  executable('bench-floor', 'bench/floor.c', kwargs: common)
  executable('example-fork', 'examples/fork.c', link_with: libvmfork, kwargs: common)
  foreach name, source : {'example-fork-server': 'examples/fork-server.c', 'test-manners': 'tests/vm/manners.c',
      'test-caller': 'tests/vm/caller.c'}
    executable(name, source, link_with: [sanitized_lib, sanitized_base], link_args: sanitizers,
      kwargs: sanitized)
  endforeach
  # An emulated host of another architecture is too slow for the sanitized daemons.
  if get_option('sandbox')
    executable('sanitized-sandboxd', sandbox_service_sources, build_by_default: not meson.is_cross_build(),
      link_with: [sanitized_sandbox, sanitized_lib, sanitized_base],
      link_args: sanitizers, kwargs: sanitized + {'dependencies': sandbox_libraries})
  endif
  # With the sanitizers' libraries linked in, UBSan obeys log_path, and test-steps can be preloaded.
  executable('sanitized-vmforkd', 'tests/sanitized/daemon.c', vmforkd_sources, snapshot_sources,
    link_with: sanitized_base, dependencies: daemon_libraries['dependencies'], include_directories: includes,
    build_by_default: not meson.is_cross_build(), c_args: sanitizers, link_args: sanitizers + (meson.get_compiler('c').get_id() == 'gcc' ?
      ['-static-libasan', '-static-libubsan'] : []) + '-Wl,--wrap=process_vfork,--wrap=_exit')
  shared_module('test-steps', 'tests/vm/steps.c', name_prefix: '')
  executable('test-hostile-vmm', 'tests/vm/hostile_vmm.c', objects: vmm.extract_all_objects(recursive: false),
    link_args: ['-static-pie', '-Wl,--wrap=close,--wrap=guest_memory_save'], kwargs: static_vmm)
  executable('unjailed-vmforkd', 'tests/unjailed/daemon.c', objects: vmforkd.extract_all_objects(recursive: false),
    link_args: '-Wl,--wrap=jail_spawn,--wrap=cgroup_init', pie: true, kwargs: common + daemon_libraries)
  executable('unjailed-vmm', 'tests/unjailed/vmm.c', objects: vmm.extract_all_objects(recursive: false),
    link_args: ['-Wl,--wrap=filter_start,--wrap=filter_tighten'] +
      (get_option('b_sanitize') == 'none' ? ['-static-pie'] : []), kwargs: static_vmm)
endif
