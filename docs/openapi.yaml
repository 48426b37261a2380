# Every route of vmfork-sandboxd. The service routes and checks requests by this file, and the tests
# hold its replies to it. It is served as /openapi.json. A reply has every one of its properties.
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
        - {type: object, properties: {stdout: *text}, required: [stdout]}
        - {type: object, properties: {stderr: *text}, required: [stderr]}
        - {type: object, properties: {<<: *ending, truncated: *flag}, required: [exit_code]}
        - {$ref: "#/components/schemas/Error", required: [error]}

  x-parts:
    - &id {name: id, in: path, required: true, schema: *text}
    - &template {name: name, in: path, required: true, schema: *text, description: Or its id}
    - &session {name: name, in: path, required: true, schema: *name}
    - &file {name: path, in: query, required: true, schema: *path, description: From its workdir}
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
    - &bytes {application/octet-stream: {}}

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
        Boots `image`, `rootfs` or `dockerfile`, then takes `files`, `setup`, `start`, `sessions`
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
      responses: {"201": *a_sandbox, default: *error}

  /v1/sandboxes/{id}:
    parameters: [*id]
    get: {operationId: get_sandbox, responses: *the_sandbox}
    delete: {operationId: delete_sandbox, responses: *done}

  /v1/sandboxes/{id}/renew:
    parameters: [*id]
    post:
      operationId: renew
      requestBody: {content: {application/json: {schema: {type: object, properties: {ttl_ms: *ttl}}}}}
      responses: *the_sandbox

  /v1/sandboxes/{id}/hibernate:
    parameters: [*id]
    post:
      operationId: hibernate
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
                signal: {type: integer, minimum: 1, maximum: 64, description: Sent first}
                timeout_ms: {<<: *ms, description: After which the reply comes and the session goes on}
      responses: *output
    delete: {operationId: kill_session, responses: *done}

  /v1/sandboxes/{id}/files:
    parameters: [*id, *file]
    get:
      operationId: read_file
      responses: {"200": {description: Its content, content: *bytes}, default: *error}
    put:
      operationId: write_file
      description: Makes missing directories, and replaces the file once all of it has come.
      parameters: [{name: mode, in: query, schema: {type: string}, description: "In octal: 644"}]
      requestBody: {content: *bytes}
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
