# Every key, at its default unless it is marked as an example. docs/reference/configuration.md explains them,
# and docs/reference/limits.md has their ranges.

store: # or the URL alone
  url: memory # or sqlite:jobs.db, redis://localhost:6379 or rocketmq://localhost:8081
  timeout: 5s # for a store that is unavailable
  outbox: 50000 # submitted jobs that may wait for the store
  sync: full # on SQLite; or normal, which a power cut can cost the last commits
  # These four are for Redis and RocketMQ. docs/reference/redis.md and docs/reference/rocketmq.md explain them, and the URLs.
  user: "" # these two take the place of the URL's; on RocketMQ, the access key and its secret
  password: ""
  tls: false # or true, or a map with any of ca_file, certificate_file, key_file and server_name
  prefix: moonq # begins every key and channel, or topic and group
  # The rest are for Redis.
  sentinel_user: ""
  sentinel_password: ""
  replicas: 0 # how many must have a new job before enqueue returns

scripts: [starter/tasks/] # example: files, or folders of *.lua, relative to this file
workers: auto # one for each core, within any CPU quota; 0 makes a client, which runs nothing
executable: moonq # example: the command that child processes run; moonq finds its own by default

# The policy. A queue, a task and a job can each override any of these keys.
defaults:
  timeout: 60m # for each attempt, or none
  deadline: none # for all attempts and waits together, from the first start
  retry:
    count: 0 # retries after the first attempt
    delay: none # a fixed wait; with none, the wait grows from min to max
    min: 100ms
    max: 10s
    factor: 2
    jitter: false
  on_failure: none # a task that gets the record of a job that has failed for good

queues:
  default: # this one always exists
    weight: 1 # its share of starts while several queues are busy
    capacity: 1000000 # unfinished jobs, or none; a durable queue has no limit by default
    isolation: thread # or process, which runs its tasks in child processes
  mail: # example; a queue has neither limit by default
    concurrency: 2 # jobs that run at once, in all processes together, or none
    rate: 100/s # starts in any window of that period, or none

tasks:
  greet: # example
    queue: default
    priority: 0 # higher runs first

schedules: # examples; there are none by default
  nightly:
    cron: "0 3 * * *" # minute, hour, day, month, weekday
    zone: UTC # or a name from tzdata, such as Europe/Berlin
    task: greet
    payload: { name: moon }
    missed: once # or skip, for ticks that passed while nothing ran
    overlap: false # drops a tick while the last one's job is unfinished
  often:
    every: 15m # in place of cron and zone
    task: greet
    payload: { name: moon }

settings: {} # yours; scripts read it as moonq.settings

limits:
  memory: 256MiB # for each worker's Lua state
  payload: 1MiB # for a payload or a result
  output: 16MiB # for what ctx:exec or ctx:http brings back
  load: 5s # for loading the scripts, and for on_start, on_stop and retry_if
  stop_grace: 20ms # between asking a task to stop and forcing it
  exec_grace: 500ms # between SIGTERM and SIGKILL for a program of ctx:exec
  shutdown_grace: 25s
  lease: 15s # until the jobs of a frozen process, or on a server a dead one, run elsewhere
  crashes: 5 # deaths of its process that fail a job
  stuck: 8 # workers stuck in C that are replaced
  stop_signal: SIGURG # what the watchdog sends to a worker

# Finished jobs. Cancelled ones are kept like done ones. The defaults depend on the store, and these are for memory.
# SQLite and Redis keep 100000 done jobs, and every failed one.
# keep:
#   done: { count: 1000, age: 1d, bytes: 64MiB }
#   failed: { count: 10000, age: 30d, bytes: 64MiB }

lua:
  path: [] # folders or templates for require
  cpath: []
  jit: true
  sandbox: false # for scripts that you did not write

log:
  level: info # debug, info, warn or error
  format: text # or json

http:
  listen: none # a port on loopback, such as 7070, or an address such as 0.0.0.0:7070
  token: ${MOONQ_TOKEN:-} # needed beyond loopback
  hosts: [] # names by which clients or a proxy reach it
  idempotency: 1h # how long an Idempotency-Key outlasts its job

metrics: true # counts and times each attempt
