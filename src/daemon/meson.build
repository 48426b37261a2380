daemon_sources = [socket_tables[0]] + files('main.c')
foreach layer, modules : {
  'host': ['boot_files', 'cgroup', 'delegation', 'host', 'jail', 'kernel', 'monitor', 'operation',
    'parallel', 'privileges', 'spec', 'spec_edit', 'vmm_client', 'waiters'],
  'ram': ['frozen', 'pagemap', 'premap', 'working_set'],
  'vm': ['agent_client', 'capacity', 'change', 'counters', 'describe', 'events', 'identity',
    'images', 'job', 'network', 'record', 'registry', 'stack', 'state', 'visit', 'vm', 'volumes'],
  'ops': ['boot', 'capture', 'capture_ram', 'export', 'fork', 'fork_stack', 'hibernate', 'launch',
    'lifecycle', 'new_vmm', 'own', 'recover', 'run_files', 'shutdown', 'snapshot', 'snapshot_vm', 'spare', 'stop',
    'update'],
  'watch': ['guest_fork', 'health', 'idle', 'own_later', 'restart', 'space', 'wake', 'watchers'],
  'api': ['call', 'method_fork', 'method_guest', 'method_host', 'method_image', 'method_lifecycle',
    'method_logs', 'method_run', 'method_snapshot', 'method_stats', 'method_watch', 'methods',
    'params', 'pull', 'run_params', 'server'],
}
  foreach module : modules
    daemon_sources += files(layer / module + '.c')
  endforeach
endforeach
