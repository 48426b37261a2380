kernel_sources = files('kernel.c')
arch_sources = files(
  'acpi.c',
  'aml.c',
  'boot.c',
  'cpu_features.c',
  'cpu_model.c',
  'cpuid.c',
  'machine_state.c',
  'msrs.c',
  'pc.c',
  'vcpu_state.c',
)
machine_libraries = []
