/* What "none" makes of a limit. */
#include "check.h"
#include "config/resolve.h"
#include "store/features.h"

static struct settings *resolve_without_limits(const char *store) {
    const char *limited = "queues: {default: {capacity: 1, concurrency: 1, rate: 1/h}}";
    const char *lifted = "queues: {default: {capacity: none, concurrency: None, rate: none}}";
    moonq_config config = {0};
    CHECK_OK(config_add(&config, SOURCE_YAML, "limited", slice_of(limited), &failure));
    CHECK_OK(config_add(&config, SOURCE_YAML, "lifted", slice_of(lifted), &failure));
    CHECK_OK(config_add(&config, SOURCE_ASSIGNMENT, "store", slice_of(store), &failure));
    struct watch_list watch_list = {0};
    struct settings *settings;
    CHECK_OK(config_resolve(&config, &watch_list, &settings, &failure));
    config_close(&config);
    watch_list_close(&watch_list);
    return settings;
}

TEST(lifts_the_default_capacity_of_the_memory_store) {
    struct settings *settings = resolve_without_limits("memory");
    const struct queue_settings *queue = settings_find(&settings->queues, DEFAULT_QUEUE);
    CHECK_EQUAL(UNLIMITED_CAPACITY, queue->capacity);
    settings_free(settings);
}

TEST(asks_no_feature_of_a_store_for_limits_that_are_lifted) {
    struct settings *settings = resolve_without_limits("rocketmq://localhost");
    CHECK_OK(features_check_settings(~0U, settings, &failure));
    settings_free(settings);
}
