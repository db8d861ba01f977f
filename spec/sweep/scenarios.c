#include "scenarios.h"

#include "acts.h"
#include "outside_acts.h"
#include "parts.h"

static const struct stage MEMORY = {"memory", "{}"};
static const struct stage PROCESS = {"process",
                                     "{executable: /proc/self/exe, queues: {default: {isolation: process}}}"};

#if WITH_SERVER
static const struct stage SERVER = {"server", "http: {listen: '127.0.0.1:0'}"};
#endif

/* A call that the faults keep from its store waits out the timeout, so that is short. */
#if WITH_SQLITE
static const struct stage SQLITE = {
    "sqlite", "store: {url: 'sqlite:${SWEEP_FOLDER}/jobs.db', sync: normal, timeout: 100ms}", true};
#endif

#if WITH_REDIS
static const struct stage REDIS = {"redis", "store: {url: '${REDIS_URL}', prefix: '${SWEEP_PREFIX}', timeout: 100ms}",
                                   true};
#endif

static const struct stage OUTSIDE = {"outside", "store: {url: 'outside:', timeout: 100ms}", true, outside_equip};

const struct scenario SCENARIOS[] = {
    {&MEMORY, "open", act_open, true},   {&MEMORY, "enqueue", act_enqueue},
    {&MEMORY, "run", act_run, true},     {&MEMORY, "stop", act_stop},
    {&MEMORY, "exec", act_exec, true},   {&MEMORY, "inspect", act_inspect},
    {&MEMORY, "control", act_control},   {&MEMORY, "reload", act_reload},
    {&MEMORY, "close", act_close, true}, {&MEMORY, "batch", act_batch},
    {&PROCESS, "open", act_open},        {&PROCESS, "run", act_run},
    {&PROCESS, "stop", act_stop},        {&PROCESS, "exec", act_exec},
    {&PROCESS, "close", act_close},
#if WITH_SERVER
    {&SERVER, "open", act_open},         {&SERVER, "routes", act_routes},
#endif
#if WITH_SERVER && WITH_CURL
    {&SERVER, "request", act_request},
#endif
#if WITH_SQLITE
    {&SQLITE, "open", act_open},         {&SQLITE, "reopen", act_reopen},
    {&SQLITE, "enqueue", act_enqueue},   {&SQLITE, "run", act_run},
    {&SQLITE, "inspect", act_inspect},   {&SQLITE, "control", act_control},
    {&SQLITE, "reload", act_reload},     {&SQLITE, "close", act_close},
#endif
#if WITH_REDIS
    {&REDIS, "open", act_open},          {&REDIS, "reopen", act_reopen},
    {&REDIS, "enqueue", act_enqueue},    {&REDIS, "run", act_run},
    {&REDIS, "results", act_results},    {&REDIS, "inspect", act_inspect},
    {&REDIS, "control", act_control},    {&REDIS, "reload", act_reload},
    {&REDIS, "close", act_close},
#endif
    {&OUTSIDE, "open", outside_open},    {&OUTSIDE, "enqueue", outside_enqueue},
    {&OUTSIDE, "run", outside_run},      {&OUTSIDE, "extend", outside_extend},
    {&OUTSIDE, "retry", outside_retry},  {&OUTSIDE, "reload", outside_reload},
    {&OUTSIDE, "close", outside_close},  {NULL},
};
