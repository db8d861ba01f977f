/* Pages of the jobs in one state, and the age of ready jobs. */
#include "subject.h"

#include <stdio.h>
#include <stdlib.h>

static const char KEEPS_ALL[] = "queues: {heavy: {}}\nkeep: {done: {count: 100000}, failed: {count: 100000}}\n";

enum { MOST_JOBS = 2 * PAGE_SCAN_LIMIT, MOST_PAGES = 1000 };

/* A browse under way. */
struct reader {
    moonq_filter filter;
    size_t limit;
    struct page_cursor cursor;
    bool is_over;
    size_t pages;
    size_t last_count; /* on the last page */
    size_t count;
    uint64_t numbers[MOST_JOBS];
    char names[MOST_JOBS + 1]; /* the first letter of each task */
};

static moonq_filter in_state(moonq_state state) {
    return (moonq_filter){.has_state = true, .state = state};
}

/* It lasts until the next is begun. */
static struct reader *begin(moonq_filter filter, size_t limit) {
    static struct reader reader;
    reader = (struct reader){filter, limit};
    return &reader;
}

static void read_page(struct subject *subject, struct reader *reader) {
    struct store_read read = {
        {.error = &failure}, STORE_LIST_PAGE, .page = {&reader->filter, {reader->limit}, reader->cursor}};
    read = send_read(subject, read);
    CHECK_OK(read.request.code);
    CHECK(read.page.found.count <= reader->limit && !read.page.found.jobs[read.page.found.count]);
    CHECK(reader->count + read.page.found.count <= MOST_JOBS && reader->pages < MOST_PAGES);
    for (size_t i = 0; i < read.page.found.count; i++) {
        CHECK(filter_matches(&reader->filter, read.page.found.jobs[i]));
        reader->numbers[reader->count] = read.page.found.jobs[i]->entry.id.sequence;
        reader->names[reader->count++] = read.page.found.jobs[i]->task->name[0];
        job_release(read.page.found.jobs[i]);
    }
    free(read.page.found.jobs);
    reader->cursor = read.page.cursor;
    reader->is_over = read.page.is_last;
    reader->last_count = read.page.found.count;
    reader->pages++;
}

static struct reader *read_rest(struct subject *subject, struct reader *reader) {
    while (!reader->is_over) {
        read_page(subject, reader);
    }
    return reader;
}

/* Whatever the limit, the page with the last job must also be the last page. */
static void check_pages(struct subject *subject, moonq_filter filter, const char *names) {
    static const size_t LIMITS[] = {1, 2, 3, 100};
    for (size_t i = 0; i < sizeof LIMITS / sizeof *LIMITS; i++) {
        const struct reader *reader = read_rest(subject, begin(filter, LIMITS[i]));
        CHECK_TEXT(names, reader->names);
        CHECK_EQUAL(names[0] ? (strlen(names) + LIMITS[i] - 1) / LIMITS[i] : 1, reader->pages);
    }
}

/* That it has listed each of these jobs exactly once, and no other. */
static void check_run(const struct reader *reader, uint64_t first, uint64_t last) {
    CHECK_EQUAL((first < last ? last - first : first - last) + 1, reader->count);
    for (size_t i = 0; i < reader->count; i++) {
        CHECK_EQUAL(first < last ? first + i : first - i, reader->numbers[i]);
    }
}

static bool has_listed(const struct reader *reader, uint64_t number) {
    for (size_t i = 0; i < reader->count; i++) {
        if (reader->numbers[i] == number) {
            return true;
        }
    }
    return false;
}

static void put_many(struct subject *subject, const char *entry, size_t count) {
    struct enqueue_item *items = calloc(count, sizeof *items);
    CHECK(items);
    for (size_t i = 0; i < count; i++) {
        items[i].job = job_from(subject, entry);
    }
    CHECK_OK(try_put(subject, items, count));
    free(items);
}

static void end_next(struct subject *subject, size_t count, moonq_state state) {
    for (size_t i = 0; i < count; i++) {
        struct store_claim held = {0};
        CHECK(claim(subject, &held));
        clock_advance(&subject->clock, 1);
        CHECK(settle(subject, (struct store_ack){&held, {state}}));
    }
}

static void prefetch(struct subject *subject, struct store_claim *held) {
    CHECK_EQUAL(1,
                exchange(subject, (struct store_sync){.claims = &held, .claims_wanted = 1, .prefetch = 1}).claim_count);
}

/* ---- Orders ---- */

STORE_TEST(browses_an_empty_store_in_one_page) {
    for (int state = 0; state < STATE_COUNT; state++) {
        check_pages(subject, in_state((moonq_state)state), "");
    }
}

STORE_TEST(browses_ready_jobs_queue_by_queue_in_starting_order) {
    put(subject, "{'task': 'y', 'queue': 'heavy', 'priority': -3}");
    put(subject, "{'task': 'x', 'queue': 'heavy', 'priority': 3}");
    put(subject, "{'task': 'h', 'priority': -2147483647}");
    put(subject, "{'task': 'f', 'priority': -1}");
    put(subject, "{'task': 'd'}");
    put(subject, "{'task': 'b', 'priority': 5}");
    put(subject, "{'task': 'e'}");
    put(subject, "{'task': 'c', 'priority': 5}");
    put(subject, "{'task': 'a', 'priority': 2147483647}");
    put(subject, "{'task': 'g', 'priority': -1}");
    put(subject, "{'task': 'z', 'queue': 'small'}");
    check_pages(subject, in_state(MOONQ_STATE_READY), "abcdefghxyz");
    order(subject, STORE_CANCEL, 5);
    order(subject, STORE_PURGE, 6);
    check_pages(subject, in_state(MOONQ_STATE_READY), "acefghxyz");
}

STORE_TEST(browses_scheduled_jobs_soonest_first) {
    put(subject, "{'task': 'd', 'delay': '9s'}");
    put(subject, "{'task': 'b', 'delay': '2s'}");
    put(subject, "{'task': 'a', 'delay': '1s', 'priority': -1}");
    put(subject, "{'task': 'c', 'delay': '2s'}");
    check_pages(subject, in_state(MOONQ_STATE_SCHEDULED), "abcd");
    clock_advance(&subject->clock, SECONDS(1));
    order(subject, STORE_CANCEL, 4);
    check_pages(subject, in_state(MOONQ_STATE_SCHEDULED), "bd");
    check_pages(subject, in_state(MOONQ_STATE_READY), "a");
}

STORE_TEST(browses_many_scheduled_jobs_that_came_in_no_order) {
    enum { COUNT = 331, STEP = 97 };
    struct enqueue_item items[COUNT];
    for (size_t i = 0; i < COUNT; i++) {
        char entry[64];
        snprintf(entry, sizeof entry, "{'task': 'a', 'delay': '%zus'}", 1 + i * STEP % COUNT);
        items[i] = (struct enqueue_item){job_from(subject, entry)};
    }
    CHECK_OK(try_put(subject, items, COUNT));
    const struct reader *reader = read_rest(subject, begin(in_state(MOONQ_STATE_SCHEDULED), 7));
    CHECK_EQUAL(COUNT, reader->count);
    for (size_t i = 0; i < COUNT; i++) {
        CHECK_EQUAL(i, (reader->numbers[i] - 1) * STEP % COUNT);
    }
}

STORE_TEST(browses_finished_jobs_newest_first) {
    put(subject, "{'task': 'a', 'priority': -1}");
    put(subject, "{'task': 'd'}");
    put(subject, "{'task': 'c'}");
    put(subject, "{'task': 'b'}");
    end_next(subject, 4, MOONQ_STATE_DONE);
    put(subject, "{'task': 'f'}");
    put(subject, "{'task': 'e'}");
    end_next(subject, 2, MOONQ_STATE_FAILED);
    order(subject, STORE_CANCEL, put(subject, "{'task': 'g'}").sequence);
    check_pages(subject, in_state(MOONQ_STATE_DONE), "abc");
    check_pages(subject, in_state(MOONQ_STATE_FAILED), "ef");
    check_pages(subject, in_state(MOONQ_STATE_CANCELLED), "g");
}

STORE_TEST(browses_running_and_blocked_jobs_oldest_first) {
    struct store_claim held[3] = {0};
    put(subject, "{'task': 'a', 'key': 'k'}");
    put(subject, "{'task': 'b'}");
    put(subject, "{'task': 'c'}");
    put(subject, "{'task': 'w', 'key': 'k'}");
    put(subject, "{'task': 'x', 'after': ['2']}");
    put(subject, "{'task': 'y', 'after': ['3']}");
    put(subject, "{'task': 'z', 'key': 'k'}");
    for (size_t i = 0; i < 3; i++) {
        start(subject, &held[i], i + 1);
    }
    check_pages(subject, in_state(MOONQ_STATE_RUNNING), "abc");
    check_pages(subject, in_state(MOONQ_STATE_BLOCKED), "wxyz");
    fail(subject, &held[1]);
    succeed(subject, &held[2], 1);
    order(subject, STORE_CANCEL, 4);
    check_pages(subject, in_state(MOONQ_STATE_RUNNING), "a");
    check_pages(subject, in_state(MOONQ_STATE_BLOCKED), "z");
    succeed(subject, &held[0], 1);
    order(subject, STORE_RETRY, 2);
    order(subject, STORE_RETRY, 5);
    check_pages(subject, in_state(MOONQ_STATE_BLOCKED), "x");
}

STORE_TEST(browses_prefetched_jobs_as_ready) {
    if (!subject->store->max_prefetch) {
        return;
    }
    struct store_claim held[4] = {0};
    put(subject, "{'task': 'x', 'queue': 'heavy'}");
    prefetch(subject, &held[0]);
    put(subject, "{'task': 'a'}");
    put(subject, "{'task': 'b'}");
    put(subject, "{'task': 'c'}");
    put(subject, "{'task': 'd'}");
    struct reader *reader = begin(in_state(MOONQ_STATE_READY), 1);
    read_page(subject, reader);
    for (size_t i = 1; i < 4; i++) {
        prefetch(subject, &held[i]);
    }
    CHECK(strstr(read_rest(subject, reader)->names, "abcdx"));
    check_pages(subject, in_state(MOONQ_STATE_READY), "abcdx");
    check_pages(subject, in_state(MOONQ_STATE_RUNNING), "");
    for (size_t i = 0; i < 4; i++) {
        succeed(subject, &held[i], 1);
    }
}

/* ---- Filters ---- */

static void check_filters(struct subject *subject, moonq_state state, const char *tagged) {
    check_pages(subject, (moonq_filter){.has_state = true, .state = state, .queue = "heavy"}, "c");
    check_pages(subject, (moonq_filter){.has_state = true, .state = state, .queue = "unknown"}, "");
    check_pages(subject, (moonq_filter){.has_state = true, .state = state, .task = "a"}, "aa");
    check_pages(subject, (moonq_filter){.has_state = true, .state = state, .tag = "t"}, tagged);
    check_pages(subject, (moonq_filter){.has_state = true, .state = state, .tag = "t", .task = "b"}, "b");
    check_pages(subject, (moonq_filter){.has_state = true, .state = state, .tag = "t", .queue = "heavy"}, "");
}

STORE_TEST_WITH(KEEPS_ALL, browses_by_queue_task_and_tag) {
    put(subject, "{'task': 'a', 'delay': '2s', 'tag': 't'}");
    put(subject, "{'task': 'c', 'delay': '1s', 'queue': 'heavy', 'tag': 'u'}");
    put(subject, "{'task': 'b', 'delay': '1s', 'tag': 't'}");
    put(subject, "{'task': 'a', 'delay': '3s'}");
    check_filters(subject, MOONQ_STATE_SCHEDULED, "ba");
    clock_advance(&subject->clock, SECONDS(3));
    check_filters(subject, MOONQ_STATE_READY, "ba");
    end_next(subject, 4, MOONQ_STATE_DONE);
    check_filters(subject, MOONQ_STATE_DONE, "ab");
    put(subject, "{'task': 'd', 'key': 'k'}");
    put(subject, "{'task': 'a', 'key': 'k', 'tag': 't'}");
    put(subject, "{'task': 'a', 'key': 'k'}");
    put(subject, "{'task': 'b', 'key': 'k', 'tag': 't'}");
    put(subject, "{'task': 'd', 'key': 'k', 'queue': 'heavy'}");
    put(subject, "{'task': 'c', 'key': 'k', 'queue': 'heavy'}");
    check_filters(subject, MOONQ_STATE_BLOCKED, "ab");
}

static void check_sparse(struct subject *subject, moonq_state state) {
    struct reader *reader = begin((moonq_filter){.has_state = true, .state = state, .task = "b", .tag = "t"}, 10);
    read_page(subject, reader);
    CHECK(reader->count == 1 && !reader->is_over);
    read_page(subject, reader);
    CHECK(reader->count == 2 && reader->is_over);
}

STORE_TEST_WITH(KEEPS_ALL, gives_a_short_page_when_matches_are_further_apart_than_its_reach) {
    put(subject, "{'task': 'b', 'tag': 't'}");
    put_many(subject, "{'task': 'a', 'tag': 't'}", PAGE_SCAN_LIMIT - 1);
    put(subject, "{'task': 'b', 'tag': 't'}");
    check_sparse(subject, MOONQ_STATE_READY);
    check_run(read_rest(subject, begin(in_state(MOONQ_STATE_READY), 999)), 1, PAGE_SCAN_LIMIT + 1);
    CHECK_EQUAL(PAGE_SCAN_LIMIT + 1, ask(subject, STORE_CANCEL, &(moonq_filter){0}).bulk.count);
    check_sparse(subject, MOONQ_STATE_CANCELLED);
}

static void reopen_with_queues(struct subject *subject, size_t count) {
    static struct store closed = {.is_shared = true};
    end_process(subject, 0);
    subject->store = &closed;
    subject->catalog.queue_count = count;
    act_as(subject, 0);
}

STORE_TEST(browses_the_queues_of_other_configurations) {
    if (!subject->store->is_shared) {
        return;
    }
    put(subject, "{'task': 'a'}");
    put(subject, "{'task': 'b', 'queue': 'small'}");
    put(subject, "{'task': 'c', 'queue': 'small'}");
    tally(subject);
    reopen_with_queues(subject, 2);
    check_pages(subject, in_state(MOONQ_STATE_READY), "abc");
    check_pages(subject, (moonq_filter){.has_state = true, .state = MOONQ_STATE_READY, .queue = "small"}, "bc");
    reopen_with_queues(subject, 3);
}

/* ---- Change between pages ---- */

STORE_TEST(keeps_its_place_while_workers_take_the_head_of_the_queue) {
    static const char *const ENTRIES[] = {"{'task': 'a'}", "{'task': 'a', 'priority': 1}"};
    for (size_t i = 0; i < 2; i++) {
        put_many(subject, ENTRIES[i], 30);
        struct reader *reader = begin(in_state(MOONQ_STATE_READY), 10);
        read_page(subject, reader);
        end_next(subject, 4, MOONQ_STATE_DONE);
        put(subject, ENTRIES[i]);
        read_page(subject, reader);
        check_run(reader, 31 * i + 1, 31 * i + 20);
        end_next(subject, 21, MOONQ_STATE_DONE);
        reader->count = 0;
        check_run(read_rest(subject, reader), 31 * i + 26, 31 * i + 31);
        end_next(subject, 6, MOONQ_STATE_DONE);
    }
}

/* Gives the order for all but every tenth job, as it is listed. */
static const struct reader *read_and_order(struct subject *subject, moonq_state state, enum store_command_kind action) {
    struct reader *reader = begin(in_state(state), 25);
    while (!reader->is_over) {
        read_page(subject, reader);
        for (size_t i = reader->count - reader->last_count; i < reader->count; i++) {
            if (i % 10 != 0) {
                order(subject, action, reader->numbers[i]);
            }
        }
    }
    return reader;
}

STORE_TEST_WITH(KEEPS_ALL, keeps_its_place_while_the_listed_jobs_are_retried_or_purged) {
    put_many(subject, "{'task': 'a'}", 200);
    end_next(subject, 200, MOONQ_STATE_FAILED);
    check_run(read_and_order(subject, MOONQ_STATE_FAILED, STORE_RETRY), 200, 1);
    CHECK_EQUAL(200, ask(subject, STORE_PURGE, &(moonq_filter){0}).bulk.count);
    put_many(subject, "{'task': 'a'}", 200);
    check_run(read_and_order(subject, MOONQ_STATE_READY, STORE_PURGE), 201, 400);
    put_many(subject, "{'task': 'a', 'delay': '1h'}", 200);
    check_run(read_and_order(subject, MOONQ_STATE_SCHEDULED, STORE_PURGE), 401, 600);
    put_many(subject, "{'task': 'a', 'key': 'k'}", 61);
    check_run(read_and_order(subject, MOONQ_STATE_BLOCKED, STORE_CANCEL), 602, 661);
}

STORE_TEST_WITH(KEEPS_ALL, misses_no_job_when_many_ahead_of_the_bookmark_are_purged) {
    static const moonq_state STATES[] = {MOONQ_STATE_READY, MOONQ_STATE_CANCELLED};
    for (size_t i = 0; i < 2; i++) {
        uint64_t first = subject->last_id.sequence + 1;
        for (size_t group = 0; group < 4; group++) {
            put_many(subject, "{'task': 'a'}", 2);
            put_many(subject, "{'task': 'b'}", 48);
        }
        if (STATES[i] == MOONQ_STATE_CANCELLED) {
            ask(subject, STORE_CANCEL, &(moonq_filter){0});
        }
        struct reader *reader = begin(in_state(STATES[i]), 75);
        read_page(subject, reader);
        ask(subject, STORE_PURGE, &(moonq_filter){.task = "b"});
        read_rest(subject, reader);
        for (size_t group = 0; group < 4; group++) {
            CHECK(has_listed(reader, first + 50 * group) && has_listed(reader, first + 50 * group + 1));
        }
    }
}

STORE_TEST(keeps_its_place_while_jobs_finish_and_old_ones_are_dropped) {
    put_many(subject, "{'task': 'a'}", 6);
    end_next(subject, 5, MOONQ_STATE_DONE);
    struct reader *reader = begin(in_state(MOONQ_STATE_DONE), 1);
    read_page(subject, reader);
    end_next(subject, 1, MOONQ_STATE_DONE);
    check_run(read_rest(subject, reader), 5, 4);
}

STORE_TEST(comes_to_an_end_from_any_bookmark) {
    static const int64_t PARTS[] = {0, 1, 2, 3, -1, INT64_MIN, INT64_MAX, 1000000000001, INT64_C(1) << 53};
    enum { CHOICES = sizeof PARTS / sizeof *PARTS };
    struct store_claim held = {0};
    put_many(subject, "{'task': 'a', 'key': 'k'}", 5);
    end_next(subject, 1, MOONQ_STATE_DONE);
    end_next(subject, 1, MOONQ_STATE_FAILED);
    order(subject, STORE_CANCEL, 5);
    start(subject, &held, 3);
    put(subject, "{'task': 'a'}");
    put(subject, "{'task': 'a', 'priority': 1}");
    put(subject, "{'task': 'a', 'priority': -1, 'queue': 'heavy'}");
    put(subject, "{'task': 'a', 'delay': '1h'}");
    uint64_t draw = 1;
    for (int round = 0; round < 700; round++) {
        struct reader *reader = begin(in_state(round % 2 ? MOONQ_STATE_READY : (moonq_state)(round % STATE_COUNT)), 2);
        for (size_t i = 0; i < 4; i++) {
            draw = draw * 6364136223846793005U + 1442695040888963407U;
            reader->cursor.parts[i] = i == 0 && round % 3 == 0 ? 0 : PARTS[(draw >> 33) % CHOICES];
        }
        CHECK(read_rest(subject, reader)->count <= 3);
    }
    succeed(subject, &held, 1);
}

/* ---- Lists ---- */

STORE_TEST(lists_the_oldest_matches_whatever_the_limit) {
    for (size_t i = 0; i < 10; i++) {
        put_many(subject, i % 2 ? "{'task': 'a'}" : "{'task': 'a', 'delay': '1h'}", 5);
        subject->last_id.sequence += 1000;
        clock_advance(&subject->clock, 1);
    }
    struct list_cursor position = {0};
    for (size_t listed = 0, limit = 1; listed < 50; limit++) {
        struct store_read read = {.kind = STORE_LIST, .list = {&(moonq_filter){0}, {limit}, position}};
        read = send_read(subject, read);
        CHECK_EQUAL(listed + limit <= 50 ? limit : 50 - listed, read.list.found.count);
        for (size_t i = 0; i < read.list.found.count; i++, listed++) {
            CHECK_EQUAL(1 + listed + listed / 5 * 1000, read.list.found.jobs[i]->entry.id.sequence);
            job_release(read.list.found.jobs[i]);
        }
        free(read.list.found.jobs);
        position = read.list.cursor;
    }
}

/* ---- Ages ---- */

static int64_t oldest_ready_ns(struct subject *subject, size_t queue) {
    struct store_stats counts = {.queues = subject->queues};
    CHECK_OK(send_read(subject, (struct store_read){.kind = STORE_READ_STATS, .stats = {&counts, .wants_ages = true}})
                 .request.code);
    return subject->queues[queue].oldest_ready_ns;
}

STORE_TEST(tells_since_when_a_ready_job_has_been_due) {
    int64_t start_ns = from_now(subject, 0);
    put(subject, "{'task': 'a', 'delay': '5s'}");
    CHECK_EQUAL(0, oldest_ready_ns(subject, 0));
    clock_advance(&subject->clock, SECONDS(7));
    put(subject, "{'task': 'b', 'queue': 'heavy', 'at': '2020-01-01T00:00:00Z'}");
    CHECK_EQUAL(start_ns + SECONDS(5), oldest_ready_ns(subject, 0));
    CHECK_EQUAL(start_ns + SECONDS(7), oldest_ready_ns(subject, 1));
    CHECK_EQUAL(0, oldest_ready_ns(subject, 2));
    CHECK_EQUAL(0, tally(subject).queues[0].oldest_ready_ns);
    run_all(subject);
    CHECK_EQUAL(0, oldest_ready_ns(subject, 0));
}

STORE_TEST(tells_the_age_of_a_job_that_higher_priorities_starve) {
    static const char *const ENTRIES[] = {"{'task': 'a', 'priority': -2}", "{'task': 'a'}",
                                          "{'task': 'a', 'priority': -7}", "{'task': 'a', 'priority': 3}",
                                          "{'task': 'a', 'priority': 9}",  "{'task': 'a', 'priority': 3}"};
    int64_t start_ns = from_now(subject, 0);
    for (size_t i = 0; i < 6; i++) {
        put(subject, ENTRIES[i]);
        clock_advance(&subject->clock, SECONDS(1));
    }
    for (int64_t i = 0; i < 6; i++) {
        CHECK_EQUAL(start_ns + SECONDS(i), oldest_ready_ns(subject, 0));
        order(subject, STORE_CANCEL, (uint64_t)i + 1);
    }
    CHECK_EQUAL(0, oldest_ready_ns(subject, 0));
}

STORE_TEST(takes_the_age_from_prefetched_jobs_and_not_from_cancelled_ones) {
    put_many(subject, "{'task': 'b'}", 300);
    int64_t start_ns = from_now(subject, 0);
    for (size_t i = 0; i < 2; i++) {
        clock_advance(&subject->clock, SECONDS(1));
        put_many(subject, "{'task': 'a'}", 1 + 400 * i);
    }
    CHECK_EQUAL(300, ask(subject, STORE_CANCEL, &(moonq_filter){.task = "b"}).bulk.count);
    CHECK_EQUAL(start_ns + SECONDS(1), oldest_ready_ns(subject, 0));
    if (subject->store->max_prefetch) {
        struct store_claim held = {0};
        prefetch(subject, &held);
        CHECK_EQUAL(start_ns + SECONDS(1), oldest_ready_ns(subject, 0));
        succeed(subject, &held, 1);
        CHECK_EQUAL(start_ns + SECONDS(2), oldest_ready_ns(subject, 0));
    }
}
