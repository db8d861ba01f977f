/* Assertions that end a trial with a message. */
#ifndef MOONQ_SPEC_SWEEP_EXPECT_H
#define MOONQ_SPEC_SWEEP_EXPECT_H

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define FAIL(...)                                                                                                      \
    (fprintf(stderr, "%s:%d: ", __FILE__, __LINE__), fprintf(stderr, __VA_ARGS__), fputc('\n', stderr),                \
     _exit(EXIT_FAILURE))

#define EXPECT(condition) ((condition) ? (void)0 : FAIL("%s", #condition))

#endif
