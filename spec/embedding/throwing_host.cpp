// A C++ host whose code throws wherever moonq calls it. It does nothing about exceptions but include the headers.
// Usage: throwing_host tasks SCRIPT TASK... | callbacks | logger | store | reload
#include <moonq_lua.h>
#include <moonq_store.h>

#include <atomic>
#include <cstring>
#include <deque>
#include <lua.hpp>
#include <set>
#include <stdexcept>
#include <thread>

namespace {

// Counts the objects whose destructors have not run.
std::atomic<int> alive;

struct Tracked {
    Tracked() {
        alive++;
    }
    Tracked(const Tracked &) {
        alive++;
    }
    ~Tracked() {
        alive--;
    }
};

struct Failure : std::runtime_error, Tracked {
    using std::runtime_error::runtime_error;
};

struct Oddity : Tracked {};

moonq_error error;
moonq_config *config;
moonq_runtime *runtime;

void check(moonq_code code) {
    if (code) {
        printf("%s: %s\n", moonq_code_name(code), error.message);
        fflush(stdout);
        _Exit(1);
    }
}

moonq_future *submit(const char *task, moonq_callback callback = nullptr) {
    moonq_request *request = moonq_request_new();
    moonq_future *future;
    check(moonq_request_set_task(request, task, &error));
    check(moonq_request_set(request, "timeout", strncmp(task, "spin", 4) == 0 ? "50ms" : "1m", &error));
    check(moonq_request_set(request, "retry.count", "0", &error));
    check(moonq_submit(runtime, request, callback, nullptr, &future, &error));
    moonq_request_free(request);
    return future;
}

void run(const char *task, moonq_callback callback = nullptr, bool prints = true) {
    moonq_future *future = submit(task, callback);
    const moonq_job *job;
    char *text;
    check(moonq_future_wait(future, MOONQ_FOREVER, &job, &error));
    check(moonq_job_json(job, &text, &error));
    if (prints) {
        puts(text);
    }
    free(text);
    moonq_future_release(future);
}

void add(const char *name, moonq_task task) {
    check(moonq_config_add_task(config, name, task, nullptr, &error));
}

void do_nothing(void *, moonq_context *) {
}

// ---- Tasks ----

void throw_kind(const std::string &kind) {
    Tracked tracked;
    if (kind == "standard") {
        throw Failure("the disk is on fire");
    } else if (kind == "long") {
        throw Failure(std::string(5000, 'x'));
    } else if (kind == "text") {
        throw "plain text";
    } else if (kind == "string") {
        throw std::string("a string");
    } else if (kind == "null") {
        throw nullptr;
    }
    throw Oddity();
}

void throw_natively(void *, moonq_context *context) {
    moonq_context_succeed(context, moonq_json("\"too early\""), nullptr);
    throw_kind(moonq_context_task(context));
}

void count_uncaught(void *, moonq_context *context) {
    moonq_context_succeed(context, moonq_json(std::to_string(std::uncaught_exceptions()).c_str()), nullptr);
}

int lua_throw(lua_State *state) {
    throw_kind(luaL_checkstring(state, 1));
    return 0;
}

int lua_invoke(lua_State *state) {
    Tracked tracked;
    lua_call(state, lua_gettop(state) - 1, LUA_MULTRET);
    return lua_gettop(state);
}

int lua_invoke_while_catching(lua_State *state) {
    try {
        throw Oddity();
    } catch (const Oddity &) {
        return lua_invoke(state);
    }
}

// Calls each of its arguments, whatever the one before has raised.
int lua_swallow(lua_State *state) {
    for (int index = 1, count = lua_gettop(state); index <= count; index++) {
        try {
            Tracked tracked;
            lua_pushvalue(state, index);
            lua_call(state, 0, 0);
        } catch (...) {
        }
    }
    return 0;
}

int lua_pause(lua_State *state) {
    return lua_yield(state, lua_gettop(state));
}

void set_up(void *, lua_State *state) {
    if (getenv("THROW_IN_SETUP")) {
        throw_kind("standard");
    }
    lua_register(state, "throw", lua_throw);
    lua_register(state, "invoke", lua_invoke);
    lua_register(state, "invoke_while_catching", lua_invoke_while_catching);
    lua_register(state, "swallow", lua_swallow);
    lua_register(state, "pause", lua_pause);
}

void run_tasks(char **arguments) {
    for (const char *kind : {"standard", "long", "text", "string", "null", "odd"}) {
        add(kind, throw_natively);
    }
    add("uncaught", count_uncaught);
    moonq_lua_set_setup(config, set_up, nullptr);
    check(moonq_config_add_script(config, *arguments, &error));
    check(moonq_open(config, &runtime, &error));
    while (*++arguments) {
        run(*arguments);
    }
}

// ---- Callbacks ----

template <typename Call> void print_exception(Call call) {
    try {
        call();
        puts("returned");
    } catch (const Failure &failure) {
        puts(failure.what());
    }
}

void run_callbacks() {
    auto poll = [] { check(moonq_poll(runtime, MOONQ_FOREVER, nullptr, &error)); };
    moonq_callback on_job = [](void *, const moonq_job *) { throw Failure("job"); };
    add("nothing", do_nothing);
    check(moonq_open(config, &runtime, &error));
    run("nothing", on_job, false);
    run("nothing", on_job, false);
    print_exception(poll);
    print_exception(poll);
    print_exception(poll);

    check(moonq_on_finish(
        runtime, [](void *, const moonq_job *) { throw Failure("observer"); }, nullptr, &error));
    run("nothing", nullptr, false);
    check(moonq_drain(runtime, nullptr, MOONQ_FOREVER, &error));
    print_exception(poll);
    check(moonq_on_finish(runtime, nullptr, nullptr, &error));

    check(moonq_reload(
        runtime, nullptr, [](void *, moonq_code, const char *) { throw Failure("reload"); }, nullptr, &error));
    print_exception([] { moonq_close(runtime, MOONQ_FOREVER, nullptr); });
}

void run_logger() {
    moonq_logger logger = [](void *, moonq_level, const char *entry) {
        if (strstr(entry, "first")) {
            throw_kind("standard");
        }
        puts(entry);
    };
    moonq_config_set_logger(config, logger, nullptr);
    check(moonq_open(config, &runtime, &error));
    moonq_log(runtime, MOONQ_LOG_ERROR, "first");
    moonq_log(runtime, MOONQ_LOG_ERROR, "second");
}

// The first configuration has no code of the host's, and so no guard.
void run_reload() {
    check(moonq_open(config, &runtime, &error));
    add("standard", throw_natively);
    bool has_reloaded = false;
    moonq_status_callback note = [](void *flag, moonq_code, const char *) { *static_cast<bool *>(flag) = true; };
    check(moonq_reload(runtime, config, note, &has_reloaded, &error));
    while (!has_reloaded) {
        check(moonq_poll(runtime, MOONQ_FOREVER, nullptr, &error));
    }
    run("standard");
}

// ---- A store of one queue, whose methods throw the first time ----

const moonq_store_host *store_host;
std::deque<std::string> messages;
std::atomic<bool> has_settled;

void throw_once(const char *method) {
    static std::set<std::string> called;
    if (called.insert(method).second) {
        throw Failure(std::string(method) + " has failed");
    }
}

void run_store() {
    static moonq_store_methods methods = {};
    methods.version = MOONQ_STORE_VERSION;
    methods.open = [](void *, const moonq_store_host *host, void **store, moonq_error *) {
        store_host = host;
        *store = &messages;
        return MOONQ_OK;
    };
    methods.put = [](void *, moonq_store_message *const *list, size_t count, moonq_error *) {
        throw_once("put");
        for (size_t i = 0; i < count; i++) {
            messages.emplace_back(static_cast<const char *>(list[i]->data), list[i]->size);
        }
        return MOONQ_OK;
    };
    methods.claim = [](void *, const char *queue, size_t, moonq_error *) {
        throw_once("claim");
        for (; !messages.empty(); messages.pop_front()) {
            moonq_store_delivery delivery = {queue, messages[0].data(), messages[0].size(), &messages, 0, nullptr};
            store_host->deliver(store_host, &delivery);
        }
        return MOONQ_OK;
    };
    methods.settle = [](void *, void *const *, size_t, moonq_error *) {
        throw_once("settle");
        has_settled = true;
        return MOONQ_OK;
    };
    methods.wait = [](void *, int64_t) {
        throw_once("wait");
        std::this_thread::yield();
    };
    methods.interrupt = [](void *) {};
    methods.close = [](void *) { throw_once("close"); };
    check(moonq_config_add_store(config, "flaky", &methods, nullptr, &error));
    check(moonq_config_set(config, "store", "flaky://", &error));
    add("greet", [](void *, moonq_context *) { puts("hello"); });
    check(moonq_open(config, &runtime, &error));
    moonq_future_release(submit("greet"));
    while (!has_settled) {
        std::this_thread::yield();
    }
    check(moonq_close(runtime, MOONQ_FOREVER, &error));
}

} // namespace

int main(int, char **arguments) {
    config = moonq_config_new();
    check(moonq_config_add_yaml(config, "host", "{workers: 1, limits: {memory: 16MiB}}", &error));
    std::string scene = arguments[1];
    if (scene == "tasks") {
        run_tasks(arguments + 2);
    } else if (scene == "callbacks") {
        run_callbacks();
    } else if (scene == "logger") {
        run_logger();
    } else if (scene == "reload") {
        run_reload();
    } else {
        run_store();
    }
    moonq_free(runtime);
    moonq_config_free(config);
    printf("%d alive, %d uncaught\n", alive.load(), std::uncaught_exceptions());
}
