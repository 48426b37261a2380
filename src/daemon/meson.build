daemon_sources = [socket_tables[0]] + files('main.c')
foreach layer, modules : {
  'host': ['boot_files', 'cgroup', 'delegation', 'folder_copies', 'folders', 'host', 'jail', 'kernel', 'monitor',
    'mounts', 'operation', 'parallel', 'privileges', 'pulls', 'spec', 'spec_edit', 'vmm_client', 'waiters'],
  'ram': ['frozen', 'pagemap', 'premap', 'working_set'],
  'vm': ['agent_boot', 'agent_client', 'capacity', 'change', 'counters', 'describe', 'events', 'identity',
    'images', 'job', 'log_view', 'network', 'record', 'registry', 'stack', 'state', 'visit', 'vm', 'volumes'],
  'ops': ['boot', 'capture', 'capture_ram', 'commit', 'diff', 'export', 'fork', 'fork_stack', 'hibernate',
    'launch', 'lifecycle', 'new_vmm', 'old_volumes', 'own', 'pieces', 'portable', 'promote', 'pull_snapshot', 'push',
    'receipt', 'recover', 'remount', 'replace', 'run', 'run_files', 'run_mounts', 'scratch', 'shutdown',
    'snapshot', 'snapshot_vm', 'spare', 'stop', 'update'],
  'watch': ['folder_servers', 'guest_fork', 'health', 'idle', 'own_later', 'restart', 'space', 'wake', 'watchers'],
  'api': ['call', 'method_branch', 'method_fork', 'method_guest', 'method_host', 'method_image',
    'method_lifecycle', 'method_logs', 'method_run', 'method_snapshot', 'method_stats', 'method_store',
    'method_watch', 'methods', 'owners', 'params', 'pull', 'run_params', 'server'],
}
  foreach module : modules
    daemon_sources += files(layer / module + '.c')
  endforeach
endforeach
