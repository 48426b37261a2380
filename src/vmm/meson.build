vmm_sources = files(
  'capture.c',
  'control.c',
  'main.c',
  'vmm.c',
)
