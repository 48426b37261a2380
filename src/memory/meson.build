memory_sources = files(
  'full_store.c',
  'guest_memory.c',
)
