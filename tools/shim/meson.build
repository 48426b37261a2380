shim_sources = files(
  'cgroup.go', 'container.go', 'daemon.go', 'go.mod', 'go.sum', 'guest.go', 'main.go', 'mounts.go', 'network.go',
  'probes.go', 'process.go', 'service.go', 'source.go', 'start.go', 'stream.go',
)
