# Every route of vmfork-sandboxd. The service routes and checks requests by this file, and the tests
# hold its replies to it. It is served as /openapi.json. A reply has every one of its properties,
# unless it lists those that are required.
openapi: 3.1.0
info:
  title: vmfork sandboxes
  version: "1"
  description: >-
    Routes, fields and error codes are only ever added. A field that is null counts as absent, and
    an unknown one is an error. Sizes are bytes, durations milliseconds and times UTC.
security: [{bearer: []}]

components:
  securitySchemes:
    bearer: {type: http, scheme: bearer, description: A token from the service's token file}

  x-types:
    - &flag {type: boolean}
    - &count {type: integer}
    - &text {type: string}
    - &text_or_null {type: [string, "null"]}
    - &time {type: string, format: date-time}
    - &name {type: string, format: name, pattern: "^[A-Za-z0-9][A-Za-z0-9_.-]{0,62}$"}
    - &path {type: string, minLength: 1, maxLength: 4095}
    - &user {type: string, minLength: 1, maxLength: 256, description: "USER[:GROUP]"}
    - &ms {type: integer, minimum: 1, maximum: 31622400000}
    - &size
      type: [integer, string]
      format: size
      maximum: 1099511627776
      description: Bytes, or such as 512M or 1.5GiB
    - &command
      type: [array, string]
      format: command
      items: *text
      minItems: 1
      maxItems: 65536
      description: A program and its arguments, or a script for /bin/sh
    - &env {type: object, format: environment, additionalProperties: *text, maxProperties: 1024}
    - &labels {type: object, additionalProperties: {<<: *text, maxLength: 1024}, maxProperties: 64}
    - &ttl {<<: *ms, description: "The lease, from now. By default 10 minutes, or the tenant's most."}
    - &encoding
      type: string
      enum: [utf-8, base64]
      default: utf-8
      description: Of input and output. In utf-8, output that is not valid becomes U+FFFD.
    - &pool_size {type: integer, minimum: 0, maximum: 65536, default: 0}
    - &pool
      type: [object, integer]
      format: pool
      properties: {running: *pool_size, paused: *pool_size}
      description: How many VMs to keep ready. A number is that many running ones.
    - &pool_counts {type: object, properties: {running: *count, paused: *count}}
    - &process {command: *command, env: *env, workdir: *path, user: *user}
    - &side {type: integer, minimum: 1, maximum: 65535}
    - &signal {type: integer, minimum: 1, maximum: 64}
    - &policy
      network:
        type: string
        enum: [nat, restricted]
        description: If `allow` is given, it is by default restricted, and reaches nothing else.
      allow:
        type: array
        maxItems: 256
        items: {type: string, format: destination}
        description: Each is a name, *.NAME or a range, with any :PORT. None opens a private address.
    - &talk
      stdin: *text
      encoding: *encoding
      stream: {<<: *flag, description: "Reply with lines of JSON, as the output comes"}
    - &ending
      exit_code: {type: [integer, "null"], description: "As a shell's; null if a session goes on"}
      timed_out: *flag

  schemas:
    Error:
      type: object
      properties:
        error:
          type: object
          properties:
            code:
              type: string
              enum: [invalid, unauthorized, forbidden, not_found, method_not_allowed, conflict,
                     ended, expired, too_large, refused, quota, busy, internal, bad_gateway,
                     unavailable, interrupted, host_full, timed_out, store_full]
            message: *text
    Template:
      type: object
      properties:
        id: {<<: *text, description: "A hash of its specification and source, the kernel and the agent"}
        name: *text
        created: *time
        sandbox: {<<: *text_or_null, description: That it is a snapshot of}
        cpus: *count
        memory: *count
        pool: *pool_counts
        ready: {<<: *pool_counts, description: Those that have passed a probe and are still alive}
        error: {<<: *text_or_null, description: Why the pool could not be refilled when it last tried}
    Sandbox:
      x-go-name: SandboxInfo
      type: object
      properties:
        id: *text
        template: *text
        parent: {<<: *text_or_null, description: That it was forked from}
        state: {type: string, enum: [running, paused, hibernated, stopped, failed]}
        from_pool: *flag
        labels: *labels
        memory: *count
        created: *time
        expires: *time
        paused_ttl_ms:
          type: [integer, "null"]
          x-since: 0.4.0
          description: If its clock is stopped, what is left of its lease
    Entry:
      type: object
      properties:
        name: *text
        path: *text
        type: {type: string, enum: [file, directory, link, other]}
        size: *count
        mode: {<<: *count, description: Its permissions}
        owner: *text
        group: *text
        modified: *time
        link: {<<: *text_or_null, description: The text of a symbolic link}
    Process:
      x-go-name: ProcessInfo
      type: object
      properties: {pid: *count, tty: *flag, command: {type: array, items: *text}}
    PythonLine:
      description: >-
        The last has the type `end`. Other types may be added. A result has a field for each form
        of its value; those of images and PDF are base64.
      type: object
      required: [type]
      properties:
        type: {<<: *text, description: "stdout, stderr, result, error, number_of_executions or end"}
        text: {<<: *text, description: "Output, or a result as plain text"}
        timestamp: {<<: *count, description: "Of output, in nanoseconds"}
        is_main_result: {<<: *flag, description: "It is the last expression's value, not a display"}
        html: *text
        markdown: *text
        svg: *text
        png: *text
        jpeg: *text
        pdf: *text
        latex: *text
        javascript: *text
        json: {}
        extra: {type: object, description: "Other forms, by media type"}
        name: {<<: *text, description: Of an exception's class}
        value: *text
        traceback: *text
        execution_count: *count
        exit_code: {<<: *count, description: "1 for an exception or a timeout"}
        timed_out: *flag
        state_lost: {<<: *flag, description: The interpreter has been replaced since the last call ended}
    Output:
      type: object
      properties:
        <<: *ending
        stdout: *text
        stderr: *text
        truncated: {<<: *flag, description: "Output was lost: past 8 MiB of either, or by a session"}
    OutputLine:
      description: The last line is one of the last two kinds.
      oneOf:
        - {type: object, properties: {pid: *count}, required: [pid], description: A process's first}
        - {type: object, properties: {stdout: *text}, required: [stdout]}
        - {type: object, properties: {stderr: *text}, required: [stderr]}
        - {type: object, properties: {<<: *ending, truncated: *flag}, required: [exit_code]}
        - {$ref: "#/components/schemas/Error", required: [error]}

  x-parts:
    - &id {name: id, in: path, required: true, schema: *text}
    - &template {name: name, in: path, required: true, schema: *text, description: Or its id}
    - &session {name: name, in: path, required: true, schema: *name}
    - &file {name: path, in: query, required: true, schema: *path, description: From its workdir}
    - &as_user {name: user, in: query, schema: *user, description: "With whose rights; by default the sandbox's"}
    - &pid {name: pid, in: path, required: true, schema: *text}
    - &key
      name: Idempotency-Key
      in: header
      schema: {type: string, minLength: 1, maxLength: 256}
      description: While what it made exists, a request with the same key gets that and makes nothing.
    - &error
      description: A failure. sandboxes.md has the status of each code.
      content: {application/json: {schema: {$ref: "#/components/schemas/Error"}}}
    - &done {"204": {description: Done}, default: *error}
    - &a_template
      description: The template
      content: {application/json: {schema: {$ref: "#/components/schemas/Template"}}}
    - &a_sandbox
      description: The sandbox
      content: {application/json: {schema: {$ref: "#/components/schemas/Sandbox"}}}
    - &the_sandbox {"200": *a_sandbox, default: *error}
    - &output
      "200":
        description: What it wrote, and how it ended
        content:
          application/json: {schema: {$ref: "#/components/schemas/Output"}}
          application/x-ndjson: {schema: {$ref: "#/components/schemas/OutputLine"}}
      default: *error
    - &lines
      "200":
        description: Its pid, its output as it comes, and how it ended
        content: {application/x-ndjson: {schema: {$ref: "#/components/schemas/OutputLine"}}}
      default: *error
    - &an_entry
      "200":
        description: The entry
        content: {application/json: {schema: {$ref: "#/components/schemas/Entry"}}}
      default: *error
    - &bytes {application/octet-stream: {}}
    - &tar {application/x-tar: {}}

paths:
  /healthz:
    get:
      operationId: health
      security: []
      responses:
        "200":
          description: The service runs, and vmforkd answers it.
          content: {application/json: {schema: {type: object, properties: {version: *text}}}}
        default: *error

  /openapi.json:
    get:
      operationId: describe
      security: []
      responses:
        "200": {description: This document, content: {application/json: {}}}
        default: *error

  /metrics:
    get:
      operationId: metrics
      description: The tenant's own, or with `metrics=all` on the token, every tenant's.
      responses:
        "200": {description: In Prometheus's format, content: {text/plain: {}}}
        default: *error

  /v1/templates:
    get:
      operationId: list_templates
      responses:
        "200":
          description: The tenant's own
          content:
            application/json:
              schema:
                type: object
                properties:
                  templates: {type: array, items: {$ref: "#/components/schemas/Template"}}
        default: *error
    post:
      operationId: create_template
      description: >-
        Boots `image`, `rootfs` or `dockerfile`, then takes `files`, `setup`, `start`, `python`, `sessions`
        and `ready` in that order, and snapshots the VM. It replaces a template of that name.
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              properties:
                name: {<<: *name, description: "By default, its id"}
                image: {<<: *path, description: As for vmctl run. Its own command is not run.}
                rootfs: {<<: *path, description: A directory or an ext4 file on the service's host}
                dockerfile: {<<: *text, maxLength: 1048576, description: Its text}
                build_args: *env
                context: &files
                  type: array
                  maxItems: 10000
                  description: What the Dockerfile can COPY
                  items:
                    type: object
                    required: [path, content]
                    properties:
                      path: *path
                      content: *text
                      encoding: *encoding
                      executable: {<<: *flag, default: false}
                files: {<<: *files, description: Written into the VM}
                setup:
                  type: [array, string]
                  format: list
                  items: *command
                  maxItems: 1024
                  description: Each must succeed. They run as root.
                start: {<<: *command, description: "It is left running, as a server is."}
                python:
                  type: object
                  x-go-type-skip-optional-pointer: false
                  description: Starts the interpreter. Any that replaces it runs the preamble too.
                  properties: {preamble: {<<: *text, maxLength: 100000}, program: *path}
                sessions:
                  type: array
                  maxItems: 64
                  items:
                    type: object
                    required: [name, command]
                    properties:
                      name: *name
                      command: *command
                      stdin: {<<: *text, description: "For it to work through, such as imports"}
                ready: {<<: *command, description: "It is repeated until it succeeds, and probes the pool."}
                env: *env
                workdir: {<<: *path, description: Made if it is missing}
                user: *user
                cpus: {type: integer, minimum: 1, maximum: 32, default: 1}
                memory: {<<: *size, minimum: 33554432, default: 536870912}
                disk_size: {<<: *size, minimum: 1048576}
                network: {type: string, enum: [nat, none]}
                pool: *pool
                timeout_ms: {<<: *ms, default: 1800000, description: For the steps after the boot}
                rebuild: {<<: *flag, description: "Pull the image again, and build even if nothing changed"}
      responses:
        "200": {<<: *a_template, description: One with this id had been built.}
        "201": *a_template
        default: *error

  /v1/templates/{name}:
    parameters: [*template]
    get: {operationId: get_template, responses: {"200": *a_template, default: *error}}
    patch:
      operationId: update_template
      requestBody:
        required: true
        content:
          application/json: {schema: {type: object, required: [pool], properties: {pool: *pool}}}
      responses: {"200": *a_template, default: *error}
    delete:
      operationId: delete_template
      description: Its sandboxes live on.
      responses: *done

  /v1/sandboxes:
    get:
      operationId: list_sandboxes
      parameters:
        - {name: labels, in: query, schema: *text, description: A JSON object of those that each must have}
      responses:
        "200":
          description: The tenant's own
          content:
            application/json:
              schema:
                type: object
                properties:
                  sandboxes: {type: array, items: {$ref: "#/components/schemas/Sandbox"}}
        default: *error
    post:
      operationId: create_sandbox
      parameters: [*key]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [template]
              properties:
                template: {<<: *name, description: Its name or id}
                ttl_ms: *ttl
                idle_timeout_ms: {<<: *ms, description: It hibernates once it has been idle this long.}
                env: {<<: *env, description: For its commands and those of its forks}
                labels: *labels
                at_end: {type: string, enum: [destroy, pause], description: What the lease's end does}
                <<: *policy
      responses: {"201": *a_sandbox, default: *error}

  /v1/sandboxes/{id}:
    parameters: [*id]
    get: {operationId: get_sandbox, x-keeps-pause: true, responses: *the_sandbox}
    delete: {operationId: delete_sandbox, x-keeps-pause: true, responses: *done}

  /v1/sandboxes/{id}/pause:
    parameters: [*id]
    post:
      operationId: pause
      x-keeps-pause: true
      description: >-
        Hibernates it, and stops its lease's clock for at most the tenant's `pause`. Any operation
        without x-keeps-pause, or a preview, resumes it.
      responses: *the_sandbox

  /v1/sandboxes/{id}/network:
    parameters: [*id]
    put:
      operationId: set_network
      x-keeps-pause: true
      description: Replaces its policy, for open connections too.
      requestBody: {content: {application/json: {schema: {type: object, properties: *policy}}}}
      responses: *done

  /v1/sandboxes/{id}/renew:
    parameters: [*id]
    post:
      operationId: renew
      x-keeps-pause: true
      requestBody: {content: {application/json: {schema: {type: object, properties: {ttl_ms: *ttl}}}}}
      responses: *the_sandbox

  /v1/sandboxes/{id}/hibernate:
    parameters: [*id]
    post:
      operationId: hibernate
      x-keeps-pause: true
      description: A command, a file or a preview wakes it. Its lease runs on.
      responses: *the_sandbox

  /v1/sandboxes/{id}/wake:
    parameters: [*id]
    post:
      operationId: wake
      description: One that has stopped or failed boots from its disk.
      responses: *the_sandbox

  /v1/sandboxes/{id}/fork:
    parameters: [*id]
    post:
      operationId: fork
      description: All of the children are made, from one instant, or none. Each has its own lease.
      parameters: [*key]
      requestBody:
        content:
          application/json:
            schema:
              type: object
              properties:
                count: {type: integer, minimum: 1, maximum: 1024, default: 1}
                ttl_ms: *ttl
      responses:
        "201":
          description: Their ids
          content:
            application/json:
              schema:
                type: object
                properties:
                  id: {<<: *text, description: The first child's}
                  children: {type: array, items: *text}
        default: *error

  /v1/sandboxes/{id}/snapshot:
    parameters: [*id]
    post:
      operationId: snapshot
      description: Saves it, durably, as a new template.
      requestBody:
        content: {application/json: {schema: {type: object, properties: {name: *name, pool: *pool}}}}
      responses: {"201": *a_template, default: *error}

  /v1/sandboxes/{id}/exec:
    parameters: [*id]
    post:
      operationId: exec
      description: If the client hangs up, the command is killed.
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [command]
              properties:
                <<: [*process, *talk]
                timeout_ms: {<<: *ms, description: After which it is killed}
      responses: *output

  /v1/sandboxes/{id}/sessions:
    parameters: [*id]
    post:
      operationId: start_session
      description: Starts a command that outlives the request, and goes on in forks and snapshots.
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [name, command]
              properties: {<<: *process, name: *name, tty: *flag}
      responses: *done

  /v1/sandboxes/{id}/sessions/{name}:
    parameters: [*id, *session]
    post:
      operationId: talk_to_session
      description: >-
        Gives it `stdin`, and replies with its output once it waits for more, or has ended. It
        takes over from any such request that is still open.
      requestBody:
        content:
          application/json:
            schema:
              type: object
              properties:
                <<: *talk
                eof: {<<: *flag, description: End its input}
                signal: {<<: *signal, description: Sent first}
                timeout_ms: {<<: *ms, description: After which the reply comes and the session goes on}
      responses: *output
    delete: {operationId: kill_session, responses: *done}

  /v1/sandboxes/{id}/processes:
    parameters: [*id]
    get:
      operationId: list_processes
      responses:
        "200":
          description: Those that run
          content:
            application/json:
              schema:
                type: object
                properties:
                  processes: {type: array, items: {$ref: "#/components/schemas/Process"}}
        default: *error
    post:
      operationId: start_process
      description: Starts a command that outlives the request. Output that nobody follows is dropped.
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [command]
              properties:
                <<: *process
                tty: *flag
                rows: {<<: *side, default: 24}
                cols: {<<: *side, default: 80}
                stdin: {<<: *flag, description: "Without a terminal, whether it takes input"}
                encoding: *encoding
                timeout_ms: {<<: *ms, description: After which it is killed}
      responses: *lines

  /v1/sandboxes/{id}/processes/{pid}:
    parameters: [*id, *pid]
    post:
      operationId: tell_process
      description: Takes those of its fields that are given, in this order.
      requestBody:
        content:
          application/json:
            schema:
              type: object
              properties:
                stdin: *text
                encoding: *encoding
                rows: *side
                cols: *side
                eof: {<<: *flag, description: End its input}
                signal: {<<: *signal, description: For its process group}
      responses: *done

  /v1/sandboxes/{id}/processes/{pid}/follow:
    parameters: [*id, *pid]
    post:
      operationId: follow_process
      requestBody:
        content: {application/json: {schema: {type: object, properties: {encoding: *encoding}}}}
      responses: *lines

  /v1/sandboxes/{id}/python:
    parameters: [*id]
    post:
      operationId: run_python
      description: >-
        Runs code in an interpreter that lasts. Calls take turns. At the timeout, or if the client
        hangs up, the code is interrupted, and ten seconds later the interpreter is replaced.
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [code]
              properties:
                code: *text
                env: {<<: *env, description: For this code}
                timeout_ms: *ms
                start: {<<: *flag, default: true, description: "If it has no interpreter, start one"}
      responses:
        "200":
          description: What the code gives, as it comes
          content: {application/x-ndjson: {schema: {$ref: "#/components/schemas/PythonLine"}}}
        default: *error

  /v1/sandboxes/{id}/python/interrupt:
    parameters: [*id]
    post:
      operationId: interrupt_python
      description: Raises KeyboardInterrupt in the code that runs.
      responses:
        "200":
          description: Done
          content: {application/json: {schema: {type: object, properties: {was_running: *flag}}}}
        default: *error

  /v1/sandboxes/{id}/files:
    parameters: [*id, *file, *as_user]
    get:
      operationId: read_file
      responses: {"200": {description: Its content, content: *bytes}, default: *error}
    put:
      operationId: write_file
      description: Makes missing directories, and writes the file as fopen does, once all of it has come.
      parameters:
        - {name: mode, in: query, schema: *text, description: "In octal. By default its own, or 644."}
      requestBody: {content: *bytes}
      responses: *done
    delete:
      operationId: remove_file
      description: With all that is below it. It need not exist.
      responses: *done

  /v1/sandboxes/{id}/files/stat:
    parameters: [*id, *file, *as_user]
    get: {operationId: stat_file, responses: *an_entry}

  /v1/sandboxes/{id}/files/move:
    parameters: [*id, *file, *as_user, {<<: *file, name: to}]
    post: {operationId: move_file, description: Makes missing directories., responses: *an_entry}

  /v1/sandboxes/{id}/files/list:
    parameters: [*id, *file, *as_user]
    get:
      operationId: list_files
      parameters: [{name: depth, in: query, schema: *text, description: "By default 1; 0 is any"}]
      responses:
        "200":
          description: What is below the directory, in order
          content:
            application/json:
              schema:
                type: object
                properties:
                  entries: {type: array, items: {$ref: "#/components/schemas/Entry"}}
        default: *error

  /v1/sandboxes/{id}/tree:
    parameters: [*id, *file, *as_user]
    get:
      operationId: read_tree
      responses: {"200": {description: What is below the directory, content: *tar}, default: *error}
    put:
      operationId: write_tree
      description: Unpacks tar, plain or gzipped, of files, directories and links, into the directory.
      requestBody: {content: *tar}
      responses: *done

  /v1/sandboxes/{id}/previews:
    parameters: [*id]
    post:
      operationId: create_preview
      description: Whoever has the URL reaches that port, by any method and by WebSocket.
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [port]
              properties:
                port: {type: integer, minimum: 1, maximum: 65535}
                ttl_ms: {<<: *ms, default: 3600000}
      responses:
        "201":
          description: The preview
          content:
            application/json:
              schema: {type: object, properties: {url: *text, token: *text, expires: *time}}
        default: *error
