project('vmfork', 'c',
  version: '0.1.0',
  license: 'Apache-2.0',
  meson_version: '>= 1.0',
  default_options: ['c_std=gnu11', 'warning_level=2', 'werror=true', 'buildtype=debugoptimized'],
)

add_project_arguments(
  '-D_GNU_SOURCE', '-DVMFORK_VERSION="@0@"'.format(meson.project_version()),
  '-Wshadow', '-Wvla', '-Wformat=2', '-Wmissing-prototypes', '-Wno-missing-field-initializers',
  language: 'c',
)

includes = include_directories('include', 'src')
hardening = ['-D_FORTIFY_SOURCE=2', '-fstack-protector-strong', '-fstack-clash-protection']
threads = dependency('threads')
jansson = dependency('jansson')
liburing = dependency('liburing')
xxhash = dependency('libxxhash')

# Each folder lists its sources. The programs are defined here, so that they are built side by
# side: they find one another beside their own executable.
subdir('src/base')

base = static_library('base', base_sources,
  include_directories: includes, c_args: hardening, gnu_symbol_visibility: 'hidden', pic: true)
