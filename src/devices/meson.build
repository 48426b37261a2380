devices_sources = files(
  'balloon.c',
  'blk.c',
  'disk_io.c',
  'guest_log.c',
  'net.c',
  'rng.c',
  'serial.c',
  'virtio.c',
  'virtq.c',
  'vsock.c',
  'vsock_connection.c',
  'write_behind.c',
)
