/* Makes the C library's text functions work as in the "C" locale, whatever locale the process has.
 *
 * A host or a task may call setlocale at any time. moonq's code runs on their threads, so it can neither undo that nor
 * give those threads another locale for good. The build therefore includes this header before every file of the
 * library and of the Lua module, and their code calls these functions by the usual names. */
#ifndef MOONQ_BASE_C_LOCALE_H
#define MOONQ_BASE_C_LOCALE_H

#include <ctype.h>
#include <locale.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <time.h>

/* glibc returns a static object for this locale, so the call cannot fail and there is nothing to free. */
static inline locale_t c_locale(void) {
    return newlocale(LC_ALL_MASK, "C", (locale_t)0);
}

/* ---- Functions that have no variant which takes a locale ---- */

static inline __attribute__((format(printf, 3, 0))) int c_vsnprintf(char *text, size_t size, const char *format,
                                                                    va_list arguments) {
    locale_t original = uselocale(c_locale());
    int length = vsnprintf(text, size, format, arguments);
    uselocale(original);
    return length;
}

static inline __attribute__((format(printf, 3, 4))) int c_snprintf(char *text, size_t size, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    int length = c_vsnprintf(text, size, format, arguments);
    va_end(arguments);
    return length;
}

#undef snprintf
#define snprintf(...) c_snprintf(__VA_ARGS__)
#define vsnprintf(...) c_vsnprintf(__VA_ARGS__)

/* ---- Functions that have such a variant ---- */

#define strtod(...) strtod_l(__VA_ARGS__, c_locale())
#define strerror(number) strerror_l(number, c_locale())
#define strftime(...) strftime_l(__VA_ARGS__, c_locale())
#define strptime(...) strptime_l(__VA_ARGS__, c_locale())
#define strcasecmp(...) strcasecmp_l(__VA_ARGS__, c_locale())
#define strncasecmp(...) strncasecmp_l(__VA_ARGS__, c_locale())

#undef isalnum
#undef isalpha
#undef isspace
#undef tolower
#undef toupper
#define isalnum(character) isalnum_l(character, c_locale())
#define isalpha(character) isalpha_l(character, c_locale())
#define isspace(character) isspace_l(character, c_locale())
#define tolower(character) tolower_l(character, c_locale())
#define toupper(character) toupper_l(character, c_locale())

#endif
