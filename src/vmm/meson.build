filters = custom_target(output: 'filters.h', capture: true,
  command: executable('make-filters', 'make_filters.c', include_directories: includes, dependencies: libseccomp))

vmm_sources = [filters] + files(
  'capture.c',
  'control.c',
  'filter.c',
  'main.c',
  'remap.c',
  'vmm.c',
)
