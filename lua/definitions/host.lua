---@meta
-- For editors: the methods of a runtime and a future that are written in C. The rest are in lua/moonq/host.lua.

---@class moonq.Entry: moonq.JobOptions
---@field task string
---@field payload any?

---@class moonq.Filter
---@field id string?
---@field queue string?
---@field task string?
---@field tag string?
---@field state moonq.State?

---@class moonq.ListFilter: moonq.Filter
---@field limit integer?

---@class moonq.Stats
---@field workers integer Of every process that shares the store.
---@field local_workers integer
---@field busy integer
---@field stuck integer
---@field submitted integer
---@field unfinished integer
---@field succeeded integer
---@field failed integer
---@field cancelled integer
---@field retried integer
---@field dropped integer Failed jobs that `keep.failed` has deleted.
---@field queues table<string, table<moonq.State|"paused", integer|boolean>>

---@class moonq.Runtime
local Runtime = {}

---Returns once the job is stored. If its unique key is held, the id is the holder's.
---@param task string
---@param payload? any
---@param options? moonq.JobOptions
---@return string? id, string? message, moonq.ErrorCode? code
---@return string? unknown_id With the code "unknown": the id to send the job again with.
function Runtime:enqueue(task, payload, options) end

---Stores all of the jobs or none, if the store supports "all_or_none". An entry's `after` may name earlier entries.
---@param entries moonq.Entry[]
---@return string[]? ids, string? message, moonq.ErrorCode? code
---@return string[]? unknown_ids With the code "unknown": the ids to send the jobs again with.
function Runtime:enqueue_many(entries) end

---Enqueues a job and follows it. It never waits.
---@param task string
---@param payload? any
---@param options? moonq.JobOptions
---@return moonq.Future? future, string? message, moonq.ErrorCode? code
function Runtime:submit(task, payload, options) end

---@param id string
---@return moonq.Job? job, string? message, moonq.ErrorCode? code
function Runtime:job(id) end

---Oldest first.
---@param filter? moonq.ListFilter
---@return moonq.Job[]? jobs, string? message, moonq.ErrorCode? code
function Runtime:jobs(filter) end

---@param which string|moonq.Filter
---@return true|integer|nil cancelled For a filter, their number.
---@return string? message, moonq.ErrorCode? code
function Runtime:cancel(which) end

---Runs failed jobs again, from their first attempt.
---@param which string|moonq.Filter
---@return true|integer|nil retried For a filter, their number.
---@return string? message, moonq.ErrorCode? code
function Runtime:retry(which) end

---Deletes jobs that are not running. Those that wait are cancelled first.
---@param which string|moonq.Filter
---@return true|integer|nil purged For a filter, their number.
---@return string? message, moonq.ErrorCode? code
function Runtime:purge(which) end

---@param queue string
---@return true? paused, string? message, moonq.ErrorCode? code
function Runtime:pause(queue) end

---@param queue string
---@return true? resumed, string? message, moonq.ErrorCode? code
function Runtime:resume(queue) end

---Succeeds once the matching jobs have ended and their code has stopped.
---@param timeout? moonq.Duration
---@param filter? moonq.Filter
---@return true? drained, string? message, moonq.ErrorCode? code
function Runtime:drain(timeout, filter) end

---@return moonq.Stats? stats, string? message, moonq.ErrorCode? code
function Runtime:stats() end

---The metrics, in Prometheus's text format.
---@return string? text, string? message, moonq.ErrorCode? code
function Runtime:metrics() end

---Where the runtime serves HTTP, if it does.
---@return string?
function Runtime:url() end

---@alias moonq.Feature
---| "priority"|"id"|"unique"|"key"|"after"|"steps"|"capacity"|"concurrency"|"rate"|"schedules"
---| "results"|"inspect"|"cancel"|"pause"|"counts"|"all_or_none"

---Whether the store has a feature, and if not, why.
---@param feature moonq.Feature
---@return true? is_supported, string? message, moonq.ErrorCode? code
function Runtime:supports(feature) end

---Sets the number of workers. One that is no longer wanted finishes its job first.
---@param workers integer
---@return true? resized, string? message, moonq.ErrorCode? code
function Runtime:resize(workers) end

---Gives tasks a copy of the bytes, for ctx:shared. nil takes the name away.
---@param name string
---@param bytes string?
---@return true? shared, string? message, moonq.ErrorCode? code
function Runtime:share(name, bytes) end

---A descriptor that is readable while poll has work. Wait on it; never read or close it.
---@return integer? descriptor, string? message, moonq.ErrorCode? code
function Runtime:fd() end

---Whether a configuration file, script or module has changed since the last reload began.
---@return boolean? changed, string? message, moonq.ErrorCode? code
function Runtime:sources_changed() end

---@class moonq.Future
---@field id string If its unique key is held, this becomes the holder's by the time of on_stored.
local Future = {}

---Calls `callback` once, from poll or close, when the job has finished, even if it has already.
---@param callback moonq.Callback
---@return moonq.Future? self, string? message, moonq.ErrorCode? code
function Future:on_finish(callback) end

---Like on_finish, but a job that is done gives only its result, which costs less. Any other gives nil and its record.
---@param callback fun(result: any, job: moonq.Job?)
---@return moonq.Future? self, string? message, moonq.ErrorCode? code
function Future:on_result(callback) end

---Calls `callback` once, from poll or close, when the job has been stored or rejected.
---@param callback fun(stored: true?, message: string?, code: moonq.ErrorCode?)
---@return moonq.Future? self, string? message, moonq.ErrorCode? code
function Future:on_stored(callback) end

---Waits until the job has finished. It runs no callback.
---@param timeout? moonq.Duration
---@return moonq.Job? job, string? message, moonq.ErrorCode? code
function Future:wait(timeout) end

---Asks for the job to be cancelled, and does not wait for the store. It gives "full" if the outbox is full.
---@return true? asked, string? message, moonq.ErrorCode? code
function Future:cancel() end
