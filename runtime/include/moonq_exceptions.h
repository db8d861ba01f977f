/* The guard of a C++ host, which moonq.h includes by itself. It is a header so that the host's compiler builds it, and
 * the library needs no C++ runtime. */
#ifndef MOONQ_EXCEPTIONS_H
#define MOONQ_EXCEPTIONS_H

#include "moonq.h"

/* The host may have included moonq.h inside extern "C". */
extern "C++" {

#include <exception>
#include <stdio.h>
#include <stdlib.h>
#include <string>
#include <typeinfo>

#if defined(__GNUC__) && !defined(_MSC_VER)
#include <cxxabi.h>
#endif

/* For a catch block: reports an exception that has no message. */
static inline void moonq_report_exception_type(moonq_guard_report report, void *data) {
    char message[256] = "a C++ exception that is not a std::exception";
#if defined(__GNUC__) && !defined(_MSC_VER)
    const char *symbol = abi::__cxa_current_exception_type()->name();
    char *name = abi::__cxa_demangle(symbol, nullptr, nullptr, nullptr);
    snprintf(message, sizeof message, "a C++ exception of type %s", name ? name : symbol);
    free(name);
#endif
    report(data, message);
}

static inline void moonq_catch_messages(moonq_guard_call call, moonq_guard_report report, void *data) {
    try {
        call(data);
    } catch (const std::exception &exception) {
        report(data, exception.what());
    } catch (const std::string &message) {
        report(data, message.c_str());
    } catch (const char *message) {
        report(data, message);
    }
}

/* A moonq_guard. */
static inline void moonq_catch_exceptions(moonq_guard_call call, moonq_guard_report report, void *data,
                                          bool is_under_lua) {
    if (is_under_lua) {
        moonq_catch_messages(call, report, data);
        return;
    }
    try {
        moonq_catch_messages(call, report, data);
    } catch (...) {
        /* What is not a C++ exception, such as the unwinding of pthread_exit, must go on. */
        if (!std::current_exception()) {
            throw;
        }
        moonq_report_exception_type(report, data);
    }
}

static inline moonq_config *moonq_with_guard(moonq_config *config) {
    moonq_config_set_guard(config, moonq_catch_exceptions);
    return config;
}
}

/* Each function that hands the library the host's code also hands it the guard. These macros take arguments, so the
 * bare name still gives the function's address. moonq_lua.h and moonq_store.h have one more each. */
#define moonq_config_add_task(config, ...) moonq_config_add_task(moonq_with_guard(config), __VA_ARGS__)
#define moonq_config_set_logger(config, ...) moonq_config_set_logger(moonq_with_guard(config), __VA_ARGS__)

#endif
