subdir(arch)
loader_sources = files('loader.c') + kernel_sources
machine_sources = files('machine.c', 'vcpu.c') + loader_sources + arch_sources
