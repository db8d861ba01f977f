#include "base/heap.h"
#include "base/random.h"
#include "base/text.h"
#include "check.h"

static const char *suggested(const char *wanted, const char *candidate) {
    struct suggestion suggestion = {.wanted = slice_of(wanted)};
    suggestion_offer(&suggestion, candidate);
    return suggestion.nearest ? suggestion.nearest : "nothing";
}

TEST(suggests_a_name_that_was_mistyped_or_shortened) {
    const char *const PAIRS[][2] = {
        {"mial", "mail"},     {"male", "mail"},    {"MAIL", "mail"},      {"ti", "it"},
        {"retries", "retry"}, {"warning", "warn"}, {"mail", "send_mail"}, {"sendMail", "send_mail"},
    };
    for (size_t i = 0; i < sizeof PAIRS / sizeof *PAIRS; i++) {
        CHECK_TEXT(PAIRS[i][1], suggested(PAIRS[i][0], PAIRS[i][1]));
    }
}

TEST(suggests_nothing_far_fetched) {
    const char *const PAIRS[][2] = {
        {"mial", "default"}, {"delete", "default"}, {"", "a"},        {"a", "b"},
        {"sms", "seo"},      {"remove", "resize"},  {"high", "huge"}, {"send_sms", "send_mail"},
    };
    for (size_t i = 0; i < sizeof PAIRS / sizeof *PAIRS; i++) {
        CHECK_TEXT("nothing", suggested(PAIRS[i][0], PAIRS[i][1]));
    }
}

TEST(tells_utf8_from_other_bytes) {
    CHECK(text_is_utf8(slice_of("plain ASCII, then \xC3\xA9 \xE2\x82\xAC \xF0\x9F\x8C\x99")));
    CHECK(!text_is_utf8(slice_of("\xC0\xAF")));
    CHECK(!text_is_utf8(slice_of("\xED\xA0\x80")));
    CHECK(!text_is_utf8(slice_of("cut short \xE2\x82")));
    CHECK_TEXT("\"a\\n\\x1b\\xff\xC3\xA9\"", quote("a\n\x1b\xff\xC3\xA9").text);
}

enum { ITEM_COUNT = 5000 };

static int64_t items[ITEM_COUNT];

static bool has_even_key(void *item) {
    return *(int64_t *)item % 2 == 0;
}

TEST(a_ring_keeps_its_order_as_it_wraps_and_grows) {
    struct ring ring = {0};
    size_t popped = 0;
    for (size_t pushed = 0; pushed < ITEM_COUNT; pushed++) {
        CHECK(ring_push(&ring, &items[pushed]));
        if (pushed % 3 == 0) {
            CHECK(ring_pop(&ring) == &items[popped++]);
        }
    }
    while (ring.count > 0) {
        CHECK(ring_pop(&ring) == &items[popped++]);
    }
    CHECK_EQUAL(ITEM_COUNT, popped);
    ring_free(&ring);
}

TEST(a_heap_gives_equal_keys_in_order_of_arrival_even_after_filtering) {
    struct heap heap = {0};
    uint64_t random = 7;
    size_t even_count = 0;
    for (size_t i = 0; i < ITEM_COUNT; i++) {
        items[i] = (int64_t)(random_next(&random) % 50);
        even_count += has_even_key(&items[i]);
        CHECK(heap_push(&heap, items[i], &items[i]));
    }
    heap_filter(&heap, has_even_key);
    CHECK_EQUAL(even_count, heap.count);
    for (const int64_t *previous = heap_pop(&heap); heap.count > 0;) {
        const int64_t *item = heap_pop(&heap);
        CHECK(*previous < *item || (*previous == *item && previous < item));
        previous = item;
    }
    heap_free(&heap);
}
