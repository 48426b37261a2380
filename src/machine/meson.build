machine_sources = files(
  'acpi.c',
  'aml.c',
  'boot.c',
  'cpu_features.c',
  'cpu_model.c',
  'cpuid.c',
  'loader.c',
  'machine.c',
  'machine_state.c',
  'msrs.c',
  'vcpu.c',
  'vcpu_state.c',
)
