memory_sources = files(
  'guest_memory.c',
)
