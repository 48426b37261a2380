kernel_sources = files('device_tree.c', 'kernel.c')
arch_sources = files(
  'board.c',
  'boot.c',
  'gic.c',
  'machine_state.c',
  'registers.c',
)
machine_libraries = [meson.get_compiler('c').find_library('fdt', static: true)]
