probe_sources = files('disk.c', 'main.c', 'pattern.c', 'serial.c', 'timing.c')
subdir(arch)

# General registers only: pattern.c keeps a value of its own in a vector register.
probe = {
  'include_directories': include_directories('.', arch),
  'c_args': probe_c_args + [
    '-O2', '-ffreestanding', '-fno-pie', '-fno-stack-protector', '-fno-asynchronous-unwind-tables',
    '-mgeneral-regs-only',
  ],
  'link_args': probe_link_args + ['-nostdlib', '-static', '-no-pie', '-Wl,--build-id=none,-z,noexecstack'],
}
