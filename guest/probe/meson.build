probe_sources = files(
  'entry.S', 'cpu.c', 'disk.c', 'main.c', 'pattern.c', 'ram.c', 'serial.c', 'timing.c',
)

# General registers only: pattern.c keeps a value of its own in a vector register.
probe_c_args = [
  '-O2', '-ffreestanding', '-fno-pie', '-fno-stack-protector', '-fcf-protection=none',
  '-fno-asynchronous-unwind-tables', '-mgeneral-regs-only',
]

probe_link_args = [
  '-nostdlib', '-static', '-no-pie', '-Wl,-Ttext-segment=0x100000,--build-id=none,-z,noexecstack',
]
