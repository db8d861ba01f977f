/* The records that a job has of its children. */
#include "fixture.h"

/* Enqueues a child into a paused queue, under a key that is this number. */
static moonq_code enqueue_child(struct fixture *fixture, uint64_t token, const char *entry, uint64_t key,
                                bool is_in_step) {
    struct child_key child_key = {id_of(key), .is_in_step = is_in_step};
    struct enqueue_item child = {job_from(fixture, entry), token, &child_key};
    child.id = fixture->last_id;
    return try_enqueue(fixture, &child, 1);
}

static const char CHILD[] = "{'task': 'c', 'queue': 'heavy'}";

/* The number of the job that is recorded under the key, or 0. */
static uint64_t child_under(struct fixture *fixture, const struct store_claim *held, uint64_t key) {
    struct buffer records = {0};
    struct store_read read = {.kind = STORE_READ_CHILDREN, .attempt = {.token = held->token, .value = &records}};
    CHECK_EQUAL(MOONQ_OK, send_read(fixture, read).request.code);
    CHECK_EQUAL(0, records.size % CHILD_RECORD_SIZE);
    uint64_t number = 0;
    for (size_t offset = 0; offset < records.size; offset += CHILD_RECORD_SIZE) {
        struct child_record record = child_record_read(records.data + offset);
        number = record.is_stored && id_equals(record.key.content, id_of(key)) ? record.id.sequence : number;
    }
    buffer_free(&records);
    return number;
}

static void start_parent(struct fixture *fixture, struct store_claim *held) {
    set_paused(fixture, "heavy", true);
    enqueue(fixture, "{'task': 'p', 'unique': 'parent'}");
    start(fixture, held, 1);
    CHECK_OK(enqueue_child(fixture, held->token, CHILD, 10, false));
    CHECK_OK(enqueue_child(fixture, held->token, CHILD, 11, true));
}

STORE_TEST(keeps_child_records_through_a_retry_a_failure_and_an_operators_retry) {
    struct store_claim held = {0};
    start_parent(fixture, &held);
    retry_later(fixture, &held, 0);
    act_as(fixture, 1);
    start(fixture, &held, 1);
    fail(fixture, &held);
    command_on(fixture, STORE_RETRY, 1);
    start(fixture, &held, 1);
    CHECK_EQUAL(2, child_under(fixture, &held, 10));
    CHECK_EQUAL(3, child_under(fixture, &held, 11));
    succeed(fixture, &held, 0);
}

STORE_TEST(records_the_owner_for_a_child_whose_unique_key_is_taken) {
    static const char UNIQUE[] = "{'task': 'c', 'queue': 'heavy', 'unique': 'u'}";
    struct store_claim held = {0};
    start_parent(fixture, &held);
    enqueue(fixture, UNIQUE);
    CHECK_OK(enqueue_child(fixture, held.token, UNIQUE, 12, false));
    CHECK_EQUAL(4, child_under(fixture, &held, 12));
    succeed(fixture, &held, 0);
}

STORE_TEST(records_no_child_that_is_refused) {
    struct store_claim held = {0};
    start_parent(fixture, &held);
    CHECK_EQUAL(MOONQ_NOT_FOUND, enqueue_child(fixture, held.token, "{'task': 'c', 'after': ['99']}", 12, false));
    CHECK_EQUAL(0, child_under(fixture, &held, 12));
    succeed(fixture, &held, 0);
}

STORE_TEST(forgets_at_a_snooze_only_the_children_from_outside_steps) {
    struct store_claim held = {0};
    start_parent(fixture, &held);
    struct decision snooze = {MOONQ_STATE_SCHEDULED, from_now(fixture, 0), .is_snooze = true, .refunds_attempt = true};
    CHECK(ack(fixture, (struct store_ack){&held, snooze}));
    start(fixture, &held, 1);
    CHECK_EQUAL(0, child_under(fixture, &held, 10));
    CHECK_EQUAL(3, child_under(fixture, &held, 11));
    succeed(fixture, &held, 0);
}

STORE_TEST(forgets_the_children_of_a_payload_that_is_replaced) {
    struct store_claim held = {0};
    start_parent(fixture, &held);
    retry_later(fixture, &held, 0);
    enqueue(fixture, "{'task': 'p', 'unique': 'parent', 'replace': true, 'payload': 1}");
    start(fixture, &held, 1);
    CHECK_EQUAL(0, child_under(fixture, &held, 10) + child_under(fixture, &held, 11));
    succeed(fixture, &held, 0);
}
