# Every method, parameter, result and error of vmforkd's socket, in OpenRPC. The daemon's checks
# are generated from this file, and the tests hold its replies to it. It is installed as JSON.
# socket.md has the conventions. A result has every one of its properties, and
# perhaps `warnings`. x-descriptor says what is passed along with it.
openrpc: 1.2.6
info: {title: vmforkd, version: "1"}

components:
  errors:
    # x-errno is what libvmfork returns; any after the first are also reported under that code.
    ParseError: {code: -32700, message: Malformed or too deeply nested JSON, x-errno: [EPROTO]}
    InvalidRequest: {code: -32600, message: Not a request or too long, x-errno: [EPROTO]}
    NoSuchMethod: {code: -32601, message: No such method, x-errno: [EPROTO]}
    BadParameter: {code: -32602, message: A bad parameter, x-errno: [EINVAL, E2BIG]}
    NotFound: {code: 1, message: "No such VM, snapshot, image or file", x-errno: [ENOENT]}
    Taken: {code: 2, message: The name is taken, x-errno: [EEXIST]}
    WrongState: {code: 3, message: The VM is in the wrong state, x-errno: [EBUSY]}
    Damaged: {code: 4, message: Stored or imported data is damaged, x-errno: [EBADMSG]}
    Unsupported: {code: 5, message: The host or the store cannot do that, x-errno: [ENOTSUP]}
    StoreFull: {code: 6, message: The store is too full, x-errno: [ENOSPC, EDQUOT]}
    Denied: {code: 7, message: Permission denied, x-errno: [EACCES, EPERM]}
    TimedOut: {code: 8, message: The guest did not answer in time, x-errno: [ETIMEDOUT]}
    Refused:
      code: 9
      message: The agent refused, as to start a command; data.exit_status is 125, 126 or 127
      x-errno: [ENOEXEC]
    Ended: {code: 10, message: The guest stopped or failed meanwhile, x-errno: [EHOSTDOWN]}
    NoMemory: {code: 11, message: The host has too little memory, x-errno: [ENOMEM]}
    PortInUse: {code: 12, message: The port is in use, x-errno: [EADDRINUSE]}
    NoAddress: {code: 13, message: The subnet has no address left, x-errno: [EADDRNOTAVAIL]}
    TryAgain:
      code: 14
      message: Nothing was done, as the daemon is stopping or has too many connections
      x-errno: [EAGAIN]
    Cancelled:
      code: 15
      message: The call was cancelled, by the removal of its VM or because the daemon is stopping
      x-errno: [ECANCELED]
    IsSnapshot: {code: 16, message: What was to be pulled as an image is a snapshot, x-errno: [EMEDIUMTYPE]}
    Other: {code: 100, message: Anything else, x-errno: [EIO]}

  x-types:
    - &flag {type: boolean}
    - &count {type: integer}
    - &number {type: number}
    - &text {type: string}
    - &text_or_null {type: [string, "null"]}
    - &texts {type: array, items: *text}
    - &words {<<: *texts, minItems: 1}
    - &short {type: string, minLength: 1, maxLength: 256}
    - &long {type: string, minLength: 1, maxLength: 4095}
    - &name {type: string, format: name, pattern: "^[A-Za-z0-9][A-Za-z0-9_.-]{0,62}$"}
    - &path {type: string, format: path, pattern: ^/, maxLength: 4095}
    - &env {type: array, items: {type: string, format: variable, pattern: "^[^=]+="}}
    - &labels {type: object, additionalProperties: *text}
    - &bytes {type: integer, format: bytes}
    - &ms {type: integer, minimum: 0, maximum: 31622400000}
    - &some_ms {<<: *ms, minimum: 1}
    - &time {type: string, format: date-time}
    - &state {type: string, enum: [running, paused, hibernated, stopped, failed]}
    - &ram_mode {type: string, enum: [own, borrowed]}
    - &network_mode {type: string, enum: [nat, restricted, none]}
    - &pid {type: [integer, "null"], description: The VMM's process}
    - &capture
      clone: {type: string, enum: [reflink, copy], description: How disks and own RAM are made}
      pause_ms: *number
      total_ms: *number
      phases: {type: object, additionalProperties: *number, description: In milliseconds}
    - &snapshot_fields
      name: *text
      created: *time
      vm: {<<: *text_or_null, description: The id of the VM that it was taken from}
      vm_name: *text_or_null
      cpus: *count
      memory: *bytes
      disk_size: *bytes
      stopped: {<<: *flag, description: "It is of a stopped VM, and a restore boots it"}
      reference: {<<: *text_or_null, description: Where it was pulled from}
      error: {<<: *text_or_null, description: Why its description cannot be read}
    - &image_fields
      id: *text
      names: *texts
      created: *text
      size: *bytes
      config: {type: [object, "null"], description: As in the OCI specification}

  schemas:
    VM:
      type: object
      properties:
        id: {<<: *text, description: 12 hex digits}
        name: {<<: *text, description: "Its id, if it was given none"}
        state: {<<: *state, description: "Its last steady state; paused if it has had none yet"}
        transition:
          description: The passing state that it is in
          type: [string, "null"]
          enum: [starting, hibernating, waking, stopping, removing, null]
        operation: {<<: *text_or_null, description: "The method that has it busy, such as vm.fork"}
        created: *time
        parent: {<<: *text_or_null, description: The id that it was forked from}
        snapshot: {<<: *text_or_null, description: What it was restored from}
        image: *text_or_null
        image_id: *text_or_null
        stack: *text_or_null
        service: *text_or_null
        replica: *count
        labels: *labels
        ram: *ram_mode
        becomes_own: {<<: *flag, description: Its borrowed RAM is to become own in the background}
        cpus: *count
        cpu_model: *text
        memory: *bytes
        disk_size: *bytes
        disks:
          description: Those after the root
          type: array
          items:
            type: object
            properties:
              device: *text
              size: *bytes
              read_only: *flag
              volumes:
                type: [array, "null"]
                items: {type: object, properties: {name: *text, path: *text}}
        mounts:
          type: array
          items:
            type: object
            properties:
              type: &mount_type {type: string, enum: [bind, volume, image, tmpfs, text]}
              source: *text_or_null
              path: *text
              read_only: *flag
              overlay: *flag
              home:
                description: >-
                  Whose files a bind or a volume has: the host's, a copy that goes with the VM, the
                  stack's volume or copy, or a volume of no stack
                type: [string, "null"]
                enum: [host, vm, stack, store, null]
              block: {<<: *flag, description: A volume that is a disk}
        hostname: {<<: *text_or_null, description: If it is not the VM's name}
        read_only: *flag
        netns: *text_or_null
        cgroup: *text_or_null
        cpu_quota: {<<: *count, description: "This and the next three are 0 unless they were set"}
        host_memory: *bytes
        io_bps: *bytes
        io_iops: *count
        agent: *flag
        pid: *pid
        command: {type: [array, "null"], items: *text}
        env: *texts
        workdir: *text_or_null
        user: *text_or_null
        auto_remove: *flag
        allow_fork: *count
        network: *network_mode
        allow: *texts
        idle_timeout_ms: *count
        ip: {<<: *text_or_null, description: Where the host reaches it}
        ports:
          description: Those that are published now
          type: array
          items:
            type: object
            properties: {ip: *text, host: *count, guest: *count, protocol: *text}
        health:
          type: [object, "null"]
          properties:
            status: {type: string, enum: [starting, healthy, unhealthy]}
            failures: {<<: *count, description: In a row}
            output: {<<: *text, description: Of the last check}
        restart: *text
        restart_count: *count
        restarting: {<<: *flag, description: It waits to boot again}
        awaits_room: {<<: *flag, description: It is paused until the store has room}
        exit_code: {type: [integer, "null"], description: "The main command's, once it has stopped"}
        error: {<<: *text_or_null, description: Why it failed}
        console_tail: {<<: *text_or_null, description: "The end of its log, if it failed"}
    Snapshot: {type: object, properties: *snapshot_fields}
    Event:
      type: object
      properties:
        cursor: *count
        time: *time
        type:
          description: A state is the one that the VM has entered. After `lost`, list the VMs anew.
          type: string
          enum: [created, running, paused, hibernated, stopped, failed, removed, healthy, unhealthy,
                 snapshot, rollback, lost]
        vm: {<<: *text_or_null, description: Its id}
        name: *text_or_null
        parent: *text_or_null
        snapshot: {<<: *text_or_null, description: "That was made, rolled back to or restored from"}
        exit_code: {type: [integer, "null"]}

  x-parameters:
    - &vm {name: vm, required: true, schema: *short, description: "A name, an id or a prefix of one"}
    - &key {name: idempotency_key, schema: *short}
    - &owner {name: owner, schema: *short, description: "From `owner`: what is made goes with that connection"}
    - &ram {name: ram, schema: {type: string, enum: [auto, own, borrowed]}}
    - &reflink {name: require_reflink, schema: *flag, description: Fail rather than copy}
    - &ready
      name: ready_timeout_ms
      description: How long the guests have to become ready, all together and hooks included
      schema: {<<: *some_ms, default: 180000}
    - &the_name {name: name, required: true, schema: *name}
    - &stack {name: stack, required: true, schema: *name}
    - &host_file {name: path, required: true, schema: *path}
    - &guest_file {name: path, required: true, schema: *long, description: In the guest}
    # These two are for the daemon's own user, and no clone inherits them.
    - &netns
      name: netns
      description: >-
        A network namespace, in which the VM gets the device tap0 at 192.0.0.1, and nothing else. The
        caller routes and filters its packets. The guest is at 192.0.0.2.
      schema: *path
    - &cgroup {name: cgroup, schema: *path, description: A directory of cgroup v2 that the VMM runs in}
    - &passive
      name: passive
      description: It does not keep the VM from being idle, and is WrongState rather than wake it
      schema: *flag
    # Of these four, one that is absent is inherited, and a list replaces the one that was.
    - &network {name: network, schema: *network_mode}
    - &allow
      name: allow
      description: "Each is [public:]CIDR or [*.]NAME, and then [:PORT[/tcp|/udp]]"
      schema: {type: array, maxItems: 1024, items: {type: string, format: destination}}
    - &ports
      name: ports
      description: Each is [IP:]HOST:GUEST[/udp]. A HOST below 1024 is for the daemon's own user.
      schema: {type: array, maxItems: 1024, items: {type: string, format: port}}
    - &idle {name: idle_timeout_ms, schema: *ms, description: "Then it hibernates; 0 is never"}
    # The limits of security.md. One that is absent is inherited, and 0 brings back the default.
    - &cpu_quota
      name: cpu_quota
      description: Microseconds of the host's CPUs in each 100 ms, from 1000
      schema: &limit {type: integer, minimum: 0, maximum: 2147483647}
    - &host_memory
      name: host_memory
      description: Of the VMM, with the guest's RAM and page cache
      schema: &byte_limit {<<: *bytes, minimum: 0, maximum: 1125899906842624}
    - &io_bps {name: io_bps, schema: *byte_limit, description: "A second each way, from 65536"}
    - &io_iops {name: io_iops, schema: *limit, description: "A second each way, from 10"}
    - &variables {name: env, schema: *env, description: "Each is K=V; a key's last value wins"}
    - &workdir {name: workdir, schema: *long}
    - &user {name: user, schema: *short, description: "USER[:GROUP[,GROUP...]]"}
    - &stdin {name: stdin, schema: *flag}
    - &tty {name: tty, schema: *flag}
    - &rows {name: rows, schema: &window {type: integer, minimum: 0, maximum: 65535}}
    - &cols {name: cols, schema: *window}
    - &image {name: image, required: true, schema: *long, description: Any path in it is absolute}
    - &pull {name: pull, schema: {type: string, enum: [missing, always, never]}}
    - &insecure {name: insecure, schema: *flag, description: The registry needs no valid certificate}
    - &registry_env
      name: registry_env
      schema: *env
      description: skopeo's environment; by default the daemon's for its own user, else none

  x-results:
    - &the_vm {name: vm, schema: {$ref: "#/components/schemas/VM"}}
    - &nothing {name: nothing, schema: {type: object, properties: {}}}
    - &promoted
      name: names
      schema:
        type: object
        properties: {name: *text, old: {<<: *text, description: What had that name has this one}}
    - &streams {<<: *nothing, x-descriptor: The command's streams}
    - &copy {<<: *nothing, x-descriptor: A file copy}

methods:
  - name: version
    params: []
    result:
      name: version
      schema: {type: object, properties: {version: *text, api: *count, pid: *count}}

  - name: metrics
    params: []
    result:
      name: metrics
      schema: {type: object, properties: {text: {<<: *text, description: In Prometheus's format}}}

  - name: events
    description: What has happened to VMs after `cursor`, oldest first and 1024 at most.
    params:
      - name: cursor
        description: From an event or a result. 1 is the beginning, and the default is now.
        schema: {type: integer, minimum: 1, maximum: 9007199254740991}
      - {name: timeout_ms, schema: {<<: *ms, default: 0}, description: How long to wait for one}
    result:
      name: events
      schema:
        type: object
        properties:
          events: {type: array, items: {$ref: "#/components/schemas/Event"}}
          cursor: {<<: *count, description: For the next call}

  - name: host.doctor
    params: []
    result:
      name: report
      schema:
        type: object
        properties:
          socket: *text
          daemon_pid: *count
          store: *text
          kvm: {type: string, enum: [hardware, software, none]}
          reflink: *flag
          io_uring: *flag
          free_bytes: *bytes
          ok: *flag
          checks:
            type: array
            items:
              type: object
              properties:
                {name: *text, status: {type: string, enum: [ok, warning, error]}, detail: *text}

  - name: host.guest
    description: Digests of the default kernel and of the agent, with which a VM would boot now.
    params: []
    result: {name: digests, schema: {type: object, properties: {kernel: *text, agent: *text}}}

  - name: daemon.stop
    description: >-
      The daemon gives the calls in progress two seconds, cancels the rest, and exits. VMs keep
      running.
    params: [{name: hibernate, schema: *flag, description: Hibernate them all first}]
    result: {name: daemon, schema: {type: object, properties: {pid: *count}}}

  - name: owner
    description: >-
      A token for this connection. A VM that is made with it, on any connection, is removed when this
      one closes. A daemon that exits closes it.
    params: []
    result: {name: owner, schema: {type: object, properties: {owner: *text}}}

  - name: vm.run
    description: >-
      Makes a VM from `image`, `rootfs`, `from`, or `kernel` with `no_agent`, and returns once it
      can exec. An image's configuration gives defaults. A snapshot fixes the machine and its disks.
    params:
      - {<<: *image, required: false}
      - {<<: *pull, description: The default is missing}
      - *insecure
      - *registry_env
      - {name: rootfs, schema: *path, description: "A directory or an ext4 file, which is copied"}
      - {name: from, schema: *name, description: A snapshot to continue from}
      - {name: cpus, schema: {type: integer, minimum: 1, maximum: 32, default: 1}}
      - name: memory
        description: Rounded up to 2 MiB
        schema: {<<: *bytes, minimum: 33554432, maximum: 1099511627776, default: 536870912}
      - name: disk_size
        description: By default 4 GiB or twice the content; for an ext4 file, its size
        schema: {<<: *bytes, minimum: 1048576, maximum: 1099511627776}
      - name: disks
        schema:
          type: array
          maxItems: 4
          items: {type: object, required: [path], properties: {path: *path, read_only: *flag}}
      - name: copies
        description: Put in before the command starts
        schema:
          type: array
          maxItems: 1024
          items: {type: object, required: [host, guest], properties: {host: *path, guest: *path}}
      - &mounts
        name: mounts
        description: >-
          See folders.md. A bind's folder is shared with the caller's rights. A clone takes only binds
          and texts, each in place of any that its source has on that path.
        schema:
          type: array
          maxItems: 256
          items:
            type: object
            required: [type, path]
            properties:
              type: {<<: *mount_type, description: "`image` is the root disk's own directory"}
              path: {<<: *path, description: In the guest}
              source: {<<: *long, description: "A bind's absolute path, or a volume's name"}
              read_only: *flag
              overlay: {<<: *flag, description: A bind's writes go to the VM's disk}
              shared: {<<: *flag, description: "A volume is a folder, which other VMs can use too"}
              external: {<<: *flag, description: A volume belongs to no stack}
              no_copy: {<<: *flag, description: A new volume starts empty}
              copy_if_used: {<<: *flag, description: "If a volume is another VM's disk, take a copy"}
              options: {<<: *short, description: Of a tmpfs}
              text: {type: string, maxLength: 1048576, description: The content of a text's file}
              mode: {type: integer, minimum: 0, maximum: 511}
              uid: &id {type: integer, minimum: 0, maximum: 4294967294}
              gid: *id
      - {name: read_only, schema: *flag, description: The root disk is mounted so}
      - &hostname {name: hostname, schema: {type: string, format: hostname, maxLength: 63}, description: Clones keep it}
      - name: extra_hosts
        description: Each is NAME=ADDRESS, for /etc/hosts. The address `host-gateway` is the host's.
        schema: {type: array, maxItems: 1024, items: {type: string, format: host}}
      - name: dns
        description: Name servers to ask instead of the host's, for all but the stack's names
        schema: {type: array, maxItems: 2, items: {type: string, format: address}}
      - {name: dns_search, schema: {type: array, maxItems: 6, items: {type: string, format: hostname}}}
      - {name: sysctls, schema: *env, description: "Each is KEY=VALUE, for the guest's kernel"}
      - name: ulimits
        description: Each is NAME=SOFT[:HARD], for the main command and every exec
        schema: {type: array, maxItems: 16, items: {type: string, format: ulimit}}
      - {name: publish_all, schema: *flag, description: Also publish the ports that the image exposes}
      - name: replaces
        description: >-
          A VM that is stopped first, and removed once the new one runs. That takes its volumes and the
          host ports that were picked for it, and may take its name. On failure it is booted again.
        schema: *short
      - name: cpu_model
        description: Which of the CPU's features the guest sees; by default the host's
        schema: {type: string, enum: [host, x86-64-v2, x86-64-v3]}
      - {name: kernel, schema: *path, description: "ELF or bzImage, or on ARM64 an Image"}
      - {name: initrd, schema: *path}
      - {name: append, schema: {type: string, maxLength: 2048}, description: For the kernel}
      - {name: init, schema: *long, description: A program to run as PID 1}
      - {name: no_agent, schema: *flag}
      - {name: name, schema: *name}
      - &vm_labels {name: labels, schema: *labels}
      - {name: auto_remove, schema: *flag, description: Remove it when it stops}
      - name: allow_fork
        description: How many VMs the guest and its descendants may make; 0, or the snapshot's
        schema: {type: integer, minimum: 0, maximum: 65536}
      - {name: entrypoint, schema: *texts, description: The main command's first words}
      - {name: command, schema: *texts, description: The VM stops when it ends}
      - {name: attach, schema: *flag, description: Return the main command's streams}
      - {<<: *variables, description: "This, `workdir` and `user` also hold for every exec"}
      - *workdir
      - *user
      - *stdin
      - *tty
      - *rows
      - *cols
      - name: restart
        description: no, always, unless-stopped or on-failure[:COUNT]
        schema: {type: string, format: restart, default: "no"}
      - {name: stop_signal, schema: {type: string, format: signal}, description: Such as SIGQUIT}
      - {name: stop_timeout_ms, schema: {<<: *ms, default: 10000}}
      - {name: health_command, schema: *words}
      - {name: no_health_check, schema: *flag}
      - {name: health_interval_ms, schema: {<<: *some_ms, default: 30000}}
      - {name: health_timeout_ms, schema: {<<: *some_ms, default: 30000}}
      - {name: health_start_period_ms, schema: *ms}
      - {name: health_start_interval_ms, schema: *ms}
      - {name: health_retries, schema: {type: integer, minimum: 1, maximum: 2147483647, default: 3}}
      - {name: stack, schema: *name, description: A stack exists while it has a member}
      - {name: service, schema: *name, description: Its name in the stack}
      - {name: aliases, schema: *texts}
      - {name: networks, schema: {type: array, maxItems: 256, items: *short}, description: It reaches the members that share one}
      - name: addresses
        description: For any of its networks, the IPv4 address at which the members there know it, or a range to pick that from
        schema: {type: object, additionalProperties: *short}
      - name: replica
        description: Its number in its service. With 0, the stack neither knows it by that name nor forks it.
        schema: {type: integer, minimum: 0, maximum: 250, default: 1}
      - name: volumes
        description: As `mounts`, but if another service has the volume, this one gets NAME-SERVICE.
        schema:
          type: array
          maxItems: 256
          items: {type: object, required: [name, path], properties: {name: *name, path: *path}}
      - *netns
      - *cgroup
      - *network
      - *allow
      - *ports
      - *idle
      - *cpu_quota
      - *host_memory
      - *io_bps
      - *io_iops
      - *ram
      - *reflink
      - *ready
      - *key
      - *owner
    result: {<<: *the_vm, x-descriptor: "With `attach`, the main command's streams"}

  - name: vm.fork
    params:
      - *vm
      - name: count
        description: The children are then named NAME-1, NAME-2, ...
        schema: {type: integer, minimum: 1, maximum: 1024}
      - {name: name, schema: *name}
      - {name: paused, schema: *flag}
      - &share {name: share_volumes, schema: *flag, description: "Write the host's folders, not copies"}
      - *mounts
      - *hostname
      - {<<: *vm_labels, description: Added to the parent's}
      - {<<: *variables, description: "Added to the parent's, for every exec"}
      - *owner
      - *netns
      - *cgroup
      - *network
      - *allow
      - *ports
      - *idle
      - *cpu_quota
      - *host_memory
      - *io_bps
      - *io_iops
      - *ram
      - *reflink
      - *ready
      - *key
    result:
      name: fork
      schema:
        type: object
        properties:
          <<: *capture
          children: {<<: *texts, description: Their ids}
          ram: *ram_mode
          parent_ram: {<<: *ram_mode, description: After the fork}

  - name: prewarm
    description: >-
      Starts VMMs, and makes networks, for the next `count` clones of a VM or a snapshot, and returns
      when they are ready. The count replaces any earlier one, and 0 lets them go. They also go with
      their source, and with the daemon.
    params:
      - name: source
        required: true
        description: A snapshot's name, or else a VM's name, id or prefix of one
        schema: *name
      - {name: count, description: Default 1, schema: {type: integer, minimum: 0, maximum: 1024}}
    result:
      name: prewarmed
      schema: {type: object, properties: {ready: {<<: *count, description: Those not yet taken}}}

  - name: vm.list
    description: Oldest first. Those that have ended, and are not to restart, only with `all`.
    params: [{name: all, schema: *flag}]
    result:
      name: list
      schema:
        type: object
        properties:
          vms: &vms {type: array, items: {$ref: "#/components/schemas/VM"}}
          starting: {<<: *vms, description: "Those still being made, which go if their call fails"}

  - name: vm.stats
    description: It takes 100 ms.
    params: [{name: vms, schema: *words, description: "By default, those of vm.list"}]
    result:
      name: stats
      schema:
        type: object
        properties:
          vms:
            type: array
            items:
              type: object
              properties:
                id: *text
                name: *text
                state: *state
                ram: *ram_mode
                pid: *pid
                memory: *bytes
                memory_private:
                  <<: *bytes
                  description: Its VMM, page tables, and resident own RAM or written borrowed pages
                memory_shared: {<<: *bytes, description: Frozen pages that it has mapped}
                disk_private: {<<: *bytes, description: The store that its disks alone take}
                disk_shared: {<<: *bytes, description: What they share with others by reflink}
                store_private: {<<: *bytes, description: Of all its files; removing it frees this}
                store_shared: *bytes
                cpu_ms: {<<: *number, description: Since its VMM started}
                cpu_percent: {<<: *number, description: During the call; 100 is one core}

  - {name: vm.inspect, params: [*vm], result: *the_vm}
  # To ask for the state that a VM is in is no error.
  - {name: vm.pause, params: [*vm], result: *the_vm}
  - {name: vm.resume, params: [*vm], result: *the_vm}
  - {name: vm.hibernate, params: [*vm], result: *the_vm}
  - {name: vm.wake, params: [*vm], result: *the_vm}
  - {name: vm.start, params: [*vm], result: *the_vm}

  - name: vm.stop
    params: [*vm, {name: timeout_ms, schema: *ms, description: Instead of its stop_timeout_ms}]
    result: *the_vm

  - name: vm.wait
    description: >-
      Until it has stopped or failed. With `healthy`, until it is that, which is at once if it has
      no check; it is WrongState if it turns unhealthy, and Ended if it ends.
    params: [*vm, {name: healthy, schema: *flag}]
    result: *the_vm

  - name: vm.update
    description: "`ram` needs a VM that has not stopped."
    params: [*vm, *ram, *reflink, *network, *allow, *idle, *cpu_quota, *host_memory, *io_bps,
             *io_iops]
    result: *the_vm

  - name: vm.remove
    params: [*vm, {name: force, schema: *flag, description: "Even if it is live or busy"}]
    result: {name: removed, schema: {type: object, properties: {id: *text}}}

  - name: vm.kill
    description: >-
      Signals the main command. With SIGKILL it returns once the VM has stopped, and a VM that has
      no main command is switched off.
    params: [*vm, {name: signal, schema: {type: string, format: signal, default: SIGKILL}}]
    result: *the_vm

  - {name: vm.rename, params: [*vm, *the_name], result: *the_vm}

  - name: vm.diff
    description: The files that differ from those of `other`, or else have changed since the fork.
    params: [*vm, {name: other, schema: *short}]
    result:
      name: diff
      schema:
        type: object
        properties:
          changes:
            type: array
            items: {type: object, properties: {kind: {type: string, enum: [A, C, D]}, path: *text}}

  - name: vm.promote
    description: The VM takes another's name and published ports, and that one is hibernated.
    params: [*vm, {name: over, schema: *short, description: By default its parent}]
    result: *promoted

  - name: vm.commit
    description: Makes an image of its root disk.
    params: [*vm, {name: tag, required: true, schema: *long}]
    result: {name: image, schema: {type: object, properties: *image_fields}}

  - name: vm.top
    params: [*vm]
    result:
      name: list
      schema:
        type: object
        properties:
          processes:
            type: array
            items:
              type: object
              properties: {pid: *count, parent: *count, uid: *count, cpu_ms: *count, command: *text}

  - name: vm.snapshot
    description: Returns once the snapshot is durable.
    params: [*vm, *the_name, *reflink, *key]
    result: {name: snapshot, schema: {type: object, properties: {<<: [*snapshot_fields, *capture]}}}

  - name: vm.rollback
    params: [*vm, {name: snapshot, required: true, schema: *name}, *reflink]
    result: *the_vm

  - name: vm.exec
    description: Returns once the command has started.
    params:
      - *vm
      - {name: command, required: true, schema: *words}
      - {name: timeout_ms, schema: *ms, description: After which it is killed}
      - {name: detach, schema: *flag, description: Return no descriptor}
      - *passive
      - {name: outlives, schema: *flag, description: To close its descriptor does not kill it}
      - {name: session, schema: *name, description: Under which it outlives its client and forks}
      - *variables
      - *workdir
      - *user
      - *stdin
      - *tty
      - *rows
      - *cols
    result: *streams

  - name: vm.attach
    params: [*vm, {name: session, required: true, schema: *name}, *rows, *cols]
    result:
      name: session
      x-descriptor: Its streams; to close them is to detach
      schema:
        type: object
        properties:
          stdin: *flag
          tty: *flag
          dropped: {<<: *bytes, description: Of its output that was not kept}

  - name: vm.connect
    description: >-
      Starts a command that joins its streams to a TCP port of the guest's loopback. That exits
      with 1 if nothing listens.
    params: [*vm, {name: port, required: true, schema: {<<: *window, minimum: 1}}, *passive]
    result: *streams

  - name: vm.put
    params:
      - *vm
      - *guest_file
      - {name: parents, schema: *flag, description: Make the directories before its last slash}
      - {<<: *user, description: "USER[:GROUP], who is to own what is made; by default root"}
    result: *copy

  - {name: vm.get, params: [*vm, *guest_file], result: *copy}

  - name: vm.logs
    params:
      - *vm
      - {name: follow, schema: *flag, description: Until it stops and is not to restart}
      - {name: tail, schema: *limit, description: Begin this many lines from the end}
      - {name: since_ms, schema: {type: integer, minimum: 0, maximum: 9007199254740}, description: After 1970}
      - {name: timestamps, schema: *flag, description: Begin each line with its time}
      - name: offset
        description: Begin no earlier than this byte. To go on, add what was read to the last result's.
        schema: {type: integer, minimum: 0, maximum: 9007199254740991}
    result:
      name: log
      x-descriptor: The log's plain bytes
      schema: {type: object, properties: {offset: {<<: *count, description: Of the first byte}}}

  - name: vm.console
    description: It replaces any earlier console.
    params: [*vm]
    result: {<<: *nothing, x-descriptor: Plain bytes to and from the serial port}

  - name: snapshot.list
    description: Oldest first.
    params: []
    result:
      name: list
      schema:
        type: object
        properties: {snapshots: {type: array, items: {$ref: "#/components/schemas/Snapshot"}}}

  - name: snapshot.remove
    params: [*the_name]
    result: {name: removed, schema: {type: object, properties: {name: *text}}}

  - name: snapshot.export
    description: Returns once the file is durable. It replaces a regular file, and has mode 0600.
    params: [*the_name, *host_file]
    result:
      name: export
      schema: {type: object, properties: {name: *text, path: *text, bytes: *bytes}}

  - name: snapshot.import
    params: [*host_file, *the_name, *key]
    result: {name: snapshot, schema: {$ref: "#/components/schemas/Snapshot"}}

  - name: snapshot.push
    params:
      - *the_name
      - &reference {name: reference, required: true, schema: *long, description: "REGISTRY/NAME[:TAG]"}
      - *insecure
      - *registry_env
    result:
      name: pushed
      schema:
        type: object
        properties:
          reference: *text
          digest: {<<: *text, description: Of its manifest}
          bytes: {<<: *bytes, description: Of all its pieces}
          new_bytes: {<<: *bytes, description: Of those that it does not have from another snapshot}

  - name: snapshot.pull
    description: It makes nothing if the store has that snapshot under that name.
    params:
      - *reference
      - {name: name, schema: *name, description: By default one from the reference and its content}
      - {<<: *pull, description: The default is always}
      - *insecure
      - *registry_env
    result:
      name: snapshot
      schema:
        type: object
        properties: {<<: *snapshot_fields, new_bytes: {<<: *bytes, description: That were fetched}}

  - name: image.pull
    params:
      - *image
      - {<<: *pull, description: The default is always}
      - *insecure
      - *registry_env
      - {name: tag, schema: *long, description: A name to keep it under instead}
    result: &got_image {name: image, schema: {type: object, properties: {<<: *image_fields, new: *flag}}}

  - name: image.import
    description: Makes an image, with no configuration, of a directory or an ext4 file.
    params:
      - {name: rootfs, required: true, schema: *path}
      - {name: tag, required: true, schema: *long}
      - {name: if_missing, schema: *flag, description: Do nothing if an image has that name}
    result: *got_image

  - name: image.pulls
    description: Those that are under way, of snapshots too.
    params: []
    result:
      name: list
      schema:
        type: object
        properties:
          pulls:
            type: array
            items:
              type: object
              properties:
                image: *text
                phase: {type: string, enum: [fetching, converting]}
                bytes: {<<: *bytes, description: So far in this phase}

  - name: image.list
    description: Newest first.
    params: []
    result:
      name: list
      schema:
        type: object
        properties: {images: {type: array, items: {type: object, properties: *image_fields}}}

  - name: image.remove
    description: Removes a name, and the image with its last name; or by its id, the image.
    params: [*image]
    result:
      name: removed
      schema: {type: object, properties: {id: *text, name: *text_or_null, deleted: *flag}}

  - name: store.prune
    description: Removes the images that have no name, and that no VM was made from.
    params:
      - {name: all, schema: *flag, description: "Also those that have a name, and such pulled snapshots"}
      - {name: volumes, schema: *flag, description: Also the volumes that no VM has}
    result:
      name: removed
      schema:
        type: object
        properties:
          images: *texts
          snapshots: *texts
          volumes: {<<: *texts, description: "Their stacks, or else their names"}

  - name: store.usage
    description: Blocks that files share are counted for each of them.
    params: []
    result:
      name: usage
      schema:
        type: object
        properties:
          total_bytes: *bytes
          free_bytes: *bytes
          kinds: {type: array, items: {type: object, properties: {kind: *text, count: *count, bytes: *bytes}}}

  - name: volume.list
    params: []
    result:
      name: list
      schema:
        type: object
        properties:
          volumes:
            type: array
            items:
              type: object
              properties:
                {name: *text, stack: *text_or_null, block: *flag, vms: {<<: *texts, description: Their names}}

  - name: volume.remove
    description: It must be one that no VM has.
    params: [*the_name, {<<: *stack, required: false}]
    result: *nothing

  - name: stack.promote
    description: As vm.promote, for each member and the same service of `over`, and for their volumes.
    params: [*stack, {name: over, required: true, schema: *name}]
    result: *promoted

  - name: stack.fork
    params: [*stack, *the_name, *share, *ram, *reflink, *ready, *key]
    result:
      name: fork
      schema: {type: object, properties: {<<: *capture, stack: *text, children: *texts}}

  - name: stack.remove_volumes
    description: Those that no VM has.
    params: [*stack]
    result: *nothing
