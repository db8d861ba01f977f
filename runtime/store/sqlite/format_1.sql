-- Format 1. Times are nanoseconds since 1970, unless they are on the monotonic clock. Values are MessagePack.
--
-- These names recur, and the C code has other words for them:
--   place    a job's sequence number, which is never reused (`seq`)
--   turn     a number from one rising counter, which orders the jobs of a list (`serial`)
--   held     claimed by a process; in `held_until`, when a key expires
--   holder   the process that has claimed a job (`lease_owner`), or the job that owns a unique key (`owner`)
--   deaths   how many process crashes count against the job (`crash_count`)
--   suspect  whether the job is a poison candidate, because of those crashes (`candidate`)

-- One row. `serial` is the last number that was given out as a turn or a token.
CREATE TABLE totals (
    last_place INTEGER NOT NULL,
    serial INTEGER NOT NULL,
    submitted INTEGER NOT NULL,
    succeeded INTEGER NOT NULL,
    failed INTEGER NOT NULL,
    cancelled INTEGER NOT NULL,
    retried INTEGER NOT NULL
);
INSERT INTO totals VALUES (0, 0, 0, 0, 0, 0, 0);

-- How many jobs each queue has in each state, so that nothing needs to count them.
CREATE TABLE queues (
    name TEXT PRIMARY KEY,
    paused INTEGER NOT NULL,
    scheduled INTEGER NOT NULL,
    blocked INTEGER NOT NULL,
    ready INTEGER NOT NULL,
    running INTEGER NOT NULL,
    done INTEGER NOT NULL,
    failed INTEGER NOT NULL,
    cancelled INTEGER NOT NULL,
    reserved INTEGER NOT NULL, -- prefetched: claimed and not started. These are not counted under `ready`.
    barred_until INTEGER NOT NULL -- monotonic. The queue starts no job until then, during a long cancel or purge.
) WITHOUT ROWID;

CREATE TABLE jobs (
    place INTEGER PRIMARY KEY, -- the order of arrival
    id TEXT NOT NULL UNIQUE,
    task TEXT NOT NULL,
    queue TEXT NOT NULL,
    tag TEXT,
    priority INTEGER NOT NULL,
    options BLOB,
    payload_size INTEGER NOT NULL,
    enqueued_at INTEGER NOT NULL,

    state TEXT NOT NULL,
    turn INTEGER NOT NULL, -- the order in which jobs became ready, or finished
    attempts INTEGER NOT NULL DEFAULT 0,
    due_at INTEGER NOT NULL,
    started_at INTEGER NOT NULL DEFAULT 0,
    finished_at INTEGER,
    deaths INTEGER NOT NULL DEFAULT 0,
    suspect INTEGER NOT NULL DEFAULT 0,

    progress REAL,
    note TEXT,
    error_kind TEXT,
    error_message TEXT,
    error_traceback TEXT,
    value BLOB -- the result, or the error's data
);
CREATE INDEX tagged_jobs ON jobs (tag) WHERE tag IS NOT NULL;

-- Each job is in exactly one of the next five lists. As partial indexes they would double the cost of every change to
-- `jobs`, which would have to open them all.

CREATE TABLE ready (
    queue TEXT,
    suspect INTEGER,
    rank INTEGER, -- the sort key: the priority, negated
    turn INTEGER,
    place INTEGER NOT NULL,
    PRIMARY KEY (queue, suspect, rank, turn)
) WITHOUT ROWID;

CREATE TABLE scheduled (
    due_at INTEGER,
    place INTEGER,
    PRIMARY KEY (due_at, place)
) WITHOUT ROWID;

CREATE TABLE blocked (
    place INTEGER PRIMARY KEY,
    obstacles INTEGER NOT NULL -- the pending count: unfinished dependencies, plus 1 unless it is first of its key
);

-- The claims: running jobs, and prefetched jobs, whose state is still ready.
CREATE TABLE held (
    place INTEGER PRIMARY KEY,
    holder INTEGER NOT NULL, -- the process whose lease covers the job
    token INTEGER NOT NULL,
    cancelling INTEGER NOT NULL DEFAULT 0
);

CREATE TABLE finished (
    state TEXT,
    turn INTEGER,
    place INTEGER NOT NULL,
    PRIMARY KEY (state, turn)
) WITHOUT ROWID;

-- Payloads are kept apart from the jobs, because SQLite writes a whole row again when any part of it changes.
CREATE TABLE payloads (
    place INTEGER PRIMARY KEY,
    payload BLOB NOT NULL
);

-- One row for each id in a job's `after`. These rows and the job's steps stay until it is done, cancelled or deleted.
CREATE TABLE dependencies (
    place INTEGER,
    position INTEGER,
    awaited INTEGER, -- the place of a job that is not done, or 0 if that is gone; NULL once it is done
    input BLOB, -- its result
    PRIMARY KEY (place, position)
);
CREATE INDEX awaited_jobs ON dependencies (awaited) WHERE awaited IS NOT NULL;

CREATE TABLE steps (
    place INTEGER,
    name TEXT,
    value BLOB,
    PRIMARY KEY (place, name)
);

-- The unfinished jobs that have a key, in order. Only the first job of each key may run.
CREATE TABLE key_lines (
    place INTEGER PRIMARY KEY,
    queue TEXT NOT NULL,
    key TEXT NOT NULL,
    turn INTEGER NOT NULL,
    is_first INTEGER NOT NULL
);
CREATE INDEX key_lines_in_order ON key_lines (queue, key, turn);

CREATE TABLE unique_keys (
    place INTEGER PRIMARY KEY, -- of the job that owns the key, which may have been deleted
    id TEXT NOT NULL,
    queue TEXT NOT NULL,
    name TEXT NOT NULL,
    unique_for INTEGER NOT NULL,
    replaces INTEGER NOT NULL, -- the owner came with `replace`
    held_until INTEGER, -- NULL while the owner is unfinished
    UNIQUE (queue, name)
);
CREATE INDEX lingering_keys ON unique_keys (held_until) WHERE held_until IS NOT NULL;

-- A copy of each finished job that still owns its unique key. The copy outlasts `keep`.
CREATE TABLE finished_holders (
    place INTEGER PRIMARY KEY, id UNIQUE, task, queue, tag, priority, options, payload_size, enqueued_at, state,
    attempts, due_at, started_at, finished_at, deaths, progress, note, error_kind, error_message, error_traceback,
    value, payload
);
CREATE TRIGGER key_freed AFTER DELETE ON unique_keys BEGIN
    DELETE FROM finished_holders WHERE place = OLD.place;
END;

-- The recent starts of each queue that has a rate, numbered without gaps.
CREATE TABLE starts (
    queue TEXT,
    number INTEGER,
    boot INTEGER NOT NULL, -- `steady_at`, a monotonic time, counts only until the machine restarts
    steady_at INTEGER NOT NULL,
    wall_at INTEGER NOT NULL,
    PRIMARY KEY (queue, number)
) WITHOUT ROWID;

CREATE TABLE schedules (
    name TEXT PRIMARY KEY,
    fingerprint INTEGER NOT NULL,
    since INTEGER NOT NULL, -- when the schedule got that fingerprint
    last_tick INTEGER NOT NULL DEFAULT 0,
    last_job TEXT
) WITHOUT ROWID;

-- Each runtime that has workers or futures. While it lives, it locks the byte at its id in the lock file.
CREATE TABLE processes (
    id INTEGER PRIMARY KEY,
    workers INTEGER NOT NULL DEFAULT 0,
    leased_until INTEGER NOT NULL DEFAULT 0, -- for all of its jobs, on the machine's monotonic clock
    revocations INTEGER NOT NULL DEFAULT 0 -- rises when one of its jobs is cancelled or taken away
);

-- Which processes have a future for an unfinished job.
CREATE TABLE watchers (
    place INTEGER NOT NULL,
    process INTEGER NOT NULL,
    PRIMARY KEY (place, process)
) WITHOUT ROWID;

-- A copy of each finished job for each process that watched it. The copy outlasts `keep`, a retry and a purge.
CREATE TABLE outcomes (
    place, id, task, queue, tag, priority, options, payload_size, enqueued_at, state, attempts, due_at, started_at,
    finished_at, deaths, progress, note, error_kind, error_message, error_traceback, value, payload,
    process INTEGER NOT NULL,
    turn INTEGER NOT NULL
);
CREATE INDEX outcomes_by_process ON outcomes (process, turn);
