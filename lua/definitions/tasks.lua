---@meta
-- For editors: what a task script works with. The rest of `moonq` is annotated in lua/moonq/library.lua.

---@alias moonq.TaskFunction fun(ctx: moonq.Context, payload: any): any, any
---@alias moonq.RetryIf fun(err: moonq.Error, attempt: integer): any

---@class moonq.Task
---@field run moonq.TaskFunction
---@field retry_if moonq.RetryIf?

---@class moonq.Error
---@field kind "error"|"panic"|"timeout"|"memory"|"fatal"|"deadline"|"crash"|"dependency"|moonq.ErrorCode
---@field message string
---@field traceback string?
---@field data table? The table that was used as the error.

---@alias moonq.State "scheduled"|"blocked"|"ready"|"running"|"done"|"failed"|"cancelled"

---Times are seconds since 1970.
---@class moonq.Job
---@field id string
---@field task string
---@field queue string
---@field state moonq.State|"rejected"|"closed" Only a future's outcome has the last two.
---@field attempts integer
---@field payload any
---@field result any
---@field error moonq.Error?
---@field progress { fraction: number, note: string? }?
---@field tag string?
---@field priority integer?
---@field key string?
---@field unique string?
---@field after string[]? The ids of the jobs that it follows.
---@field enqueued_at number
---@field started_at number?
---@field due_at number? While it is scheduled.
---@field finished_at number?

---@class moonq.RetryPolicy
---@field count integer?
---@field delay moonq.Duration?
---@field min moonq.Duration?
---@field max moonq.Duration?
---@field factor number?
---@field jitter boolean?

---@class moonq.Policy
---@field timeout moonq.Duration?
---@field deadline moonq.Duration?
---@field retry moonq.RetryPolicy?
---@field on_failure string?

---@class moonq.JobOptions: moonq.Policy
---@field queue string?
---@field priority integer?
---@field delay moonq.Duration?
---@field at number|string? Seconds since 1970, or RFC 3339.
---@field tag string?
---@field id string? One that moonq gave out. If that job exists, no other is made.
---@field unique string? While an unfinished job of the queue holds this key, its id is given and no job is made.
---@field unique_for moonq.Duration? How long the job holds its unique key after it has finished.
---@field replace boolean? Gives a waiting holder of the unique key this payload. Beside a running one, it makes a job
---that starts afterwards.
---@field key string? Jobs of one queue and key run one at a time, in order.
---@field after string|string[]|nil The jobs that must be done first: ids, or the names of earlier entries.
---@field name string? For the `after` of later entries. In a task, a later attempt knows the child by it.

---The items are the program and its arguments.
---@class moonq.Command
---@field [integer] string|number
---@field input string? Its standard input.
---@field env table<string, string|number|false>? Added to this process's environment; false removes a variable.
---@field inherit_env boolean? With false, `env` is all that it gets.
---@field cwd string?
---@field timeout moonq.Duration? For this call alone.

---@class moonq.Exit
---@field status integer? If it exited.
---@field signal integer? If a signal ended it.
---@field stdout string
---@field stderr string

---@class moonq.HttpRequest
---@field url string
---@field method string? GET, or POST if there is a body.
---@field headers table<string, string|number|false>? False leaves out one that would be sent anyway.
---@field body string?
---@field json any A value to send as the body.
---@field ca_file string? The certificates to trust, in place of the system's.
---@field redirects integer? The most to follow; 5 without it. With 0, a redirect is the response.
---@field timeout moonq.Duration? For this call alone.

---@class moonq.HttpResponse
---@field status integer
---@field headers table<string, string> Under names in lower case.
---@field body string

---@class moonq.Context
---@field id string The same on every attempt.
---@field task string
---@field queue string
---@field tag string?
---@field attempt integer From 1.
---@field scheduled_at number When the job was first due.
local Context = {}

---Why the attempt should stop, if it should.
---@return "timeout"|"cancelled"|"shutdown"|"lease"|nil
function Context:cancelled() end

---@return number seconds
function Context:remaining() end

---Holds the worker, and raises as soon as the attempt must stop.
---@param duration moonq.Duration
function Context:sleep(duration) end

---@param level "debug"|"info"|"warn"|"error"
---@param message string
---@param fields? table
function Context:log(level, message, fields) end

---@param fraction number From 0 to 1.
---@param note? string
function Context:progress(fraction, note) end

---Enqueues a child, which inherits the tag. It never waits for room. A later attempt gets the same id.
---@param task string
---@param payload? any
---@param options? moonq.JobOptions
---@return string? id
---@return string? message
---@return moonq.ErrorCode? code
function Context:enqueue(task, payload, options) end

---Enqueues all of these children or none.
---@param entries moonq.Entry[]
---@return string[]? ids
---@return string? message
---@return moonq.ErrorCode? code
function Context:enqueue_many(entries) end

---The results of the jobs in `after`, in that order. A result of nil is moonq.null.
---@return any[]
function Context:inputs() end

---Calls `run` and stores its result, or gives the result that this job has already stored under `name`.
---Using the name of a finished step again in one attempt fails the job.
---A failure or a signal that `run` returns is not stored, and is returned for the task to pass on.
---@param name string
---@param run fun(): any, any
---@return any result
---@return any error
function Context:step(name, run) end

---Runs a program to its end, without a shell. Raises as soon as the attempt must stop and the program has been ended.
---@param command moonq.Command
---@return moonq.Exit? exit Whatever its status.
---@return string? message
---@return moonq.ErrorCode? code
function Context:exec(command) end

---Makes an HTTP request. Raises as soon as the attempt must stop.
---@param request moonq.HttpRequest
---@return moonq.HttpResponse? response Whatever its status.
---@return string? message
---@return moonq.ErrorCode? code
function Context:http(request) end

---What the host shares under `name`: read-only bytes, counted from 0, that are valid until this attempt ends.
---@param name string
---@return ffi.cdata*? bytes
---@return integer|string size Or a message.
---@return moonq.ErrorCode? code
function Context:shared(name) end
