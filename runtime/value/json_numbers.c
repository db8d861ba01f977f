#include "value/json_numbers.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

static void write_finite(struct buffer *output, double number) {
    char text[40];
    /* Any decimal of DBL_DIG digits survives conversion to and from a normal double, so fewer need not be tried. */
    for (int digits = isnormal(number) ? DBL_DIG : 1; digits <= DBL_DECIMAL_DIG; digits++) {
        snprintf(text, sizeof text, "%.*g", digits, number);
        if (strtod(text, NULL) == number) {
            break;
        }
    }
    buffer_append_text(output, text);
}

void json_number_write(struct buffer *output, const msgpack_object *number) {
    if (number->type == MSGPACK_OBJECT_POSITIVE_INTEGER) {
        buffer_format(output, "%" PRIu64, number->via.u64);
    } else if (number->type == MSGPACK_OBJECT_NEGATIVE_INTEGER) {
        buffer_format(output, "%" PRId64, number->via.i64);
    } else if (isnan(number->via.f64)) {
        buffer_append_text(output, "NaN");
    } else if (isinf(number->via.f64)) {
        buffer_append_text(output, number->via.f64 > 0 ? "Infinity" : "-Infinity");
    } else if (number->via.f64 == 0 && signbit(number->via.f64)) {
        /* Many readers take -0 for the integer 0. */
        buffer_append_text(output, "-0.0");
    } else {
        write_finite(output, number->via.f64);
    }
}

static bool has_at(struct slice text, size_t position, char one, char other) {
    return position < text.size && (text.data[position] == one || text.data[position] == other);
}

static size_t count_digits(struct slice text, size_t start) {
    size_t end = start;
    while (end < text.size && text.data[end] >= '0' && text.data[end] <= '9') {
        end++;
    }
    return end - start;
}

size_t json_number_length(struct slice text) {
    size_t length = has_at(text, 0, '-', '-');
    size_t digits = count_digits(text, length);
    if (digits == 0) {
        return 0;
    }
    length += text.data[length] == '0' ? 1 : digits;
    if (has_at(text, length, '.', '.') && count_digits(text, length + 1) > 0) {
        length += 1 + count_digits(text, length + 1);
    }
    size_t exponent = length + 1 + has_at(text, length + 1, '+', '-');
    if (has_at(text, length, 'e', 'E') && count_digits(text, exponent) > 0) {
        length = exponent + count_digits(text, exponent);
    }
    return length;
}

static bool read_integer(struct slice text, bool is_negative, msgpack_object *number) {
    uint64_t magnitude = 0;
    for (size_t i = is_negative; i < text.size; i++) {
        if (__builtin_mul_overflow(magnitude, 10, &magnitude) ||
            __builtin_add_overflow(magnitude, text.data[i] - '0', &magnitude)) {
            return false;
        }
    }
    if (!is_negative) {
        *number = (msgpack_object){.type = MSGPACK_OBJECT_POSITIVE_INTEGER, .via.u64 = magnitude};
        return true;
    }
    *number = magnitude == 0 ? value_number(-0.0) : value_integer((int64_t)(0 - magnitude));
    return magnitude <= (uint64_t)INT64_MAX + 1;
}

bool json_number_read(struct slice text, struct buffer *scratch, msgpack_object *number) {
    bool is_negative = text.data[0] == '-';
    if (is_negative + count_digits(text, is_negative) == text.size) {
        return read_integer(text, is_negative, number);
    }
    scratch->size = 0;
    buffer_append(scratch, text.data, text.size);
    double real = buffer_text(scratch) ? strtod(scratch->data, NULL) : NAN;
    *number = value_is_exact_integer(real) ? value_integer((int64_t)real) : value_number(real);
    return isfinite(real);
}

bool json_number_read_name(struct slice text, msgpack_object *number) {
    if (slice_equals(text, "NaN")) {
        *number = value_number(NAN);
    } else if (slice_equals(text, "Infinity")) {
        *number = value_number(INFINITY);
    } else if (slice_equals(text, "-Infinity")) {
        *number = value_number(-INFINITY);
    } else {
        return false;
    }
    return true;
}
