convert_sources = files(
  'changeset.c',
  'confine.c',
  'ext4.c',
  'ext4_format.c',
  'layer.c',
  'main.c',
  'tree.c',
)
