#include "check.h"
#include "os/cgroup.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

static void write_file(const char *path, const char *text) {
    char folder[PATH_MAX];
    for (const char *slash = path; (slash = strchr(slash + 1, '/'));) {
        snprintf(folder, sizeof folder, "%.*s", (int)(slash - path), path);
        mkdir(folder, S_IRWXU);
    }
    FILE *file = fopen(path, "w");
    CHECK(file && fputs(text, file) >= 0 && fclose(file) == 0);
}

static void enter_scratch_folder(void) {
    const char *folder = getenv("SCRATCH");
    CHECK(folder && chdir(folder) == 0);
}

static unsigned limit_in(const char *membership) {
    write_file("membership", membership);
    return cgroup_core_limit("membership", "groups");
}

TEST(the_core_limit_is_the_least_quota_of_a_group_and_its_ancestors) {
    enter_scratch_folder();
    write_file("groups/pods/cpu.max", "800000 100000\n");
    write_file("groups/pods/a:b/cpu.max", "125000 50000\n");
    write_file("groups/pods/a:b/free/cpu.max", "max 100000\n");
    write_file("groups/pods/a:b/wide/cpu.max", "1600000 100000\n");
    write_file("groups/pods/small/cpu.max", "1000 100000\n");
    CHECK_EQUAL(8, limit_in("0::/pods\n"));
    CHECK_EQUAL(3, limit_in("0::/pods/a:b/free\n"));
    CHECK_EQUAL(3, limit_in("0::/pods/a:b/wide\n"));
    CHECK_EQUAL(1, limit_in("0::/pods/small\n"));
    CHECK_EQUAL(UINT_MAX, limit_in("0::/\n"));
}

TEST(the_core_limit_of_version_1_is_that_of_the_cpu_controller) {
    enter_scratch_folder();
    write_file("groups/cpu/jobs/cpu.cfs_quota_us", "400000\n");
    write_file("groups/cpu/jobs/cpu.cfs_period_us", "100000\n");
    write_file("groups/cpu/jobs/one/cpu.cfs_quota_us", "-1\n");
    write_file("groups/cpu/jobs/one/cpu.cfs_period_us", "100000\n");
    CHECK_EQUAL(4, limit_in("5:memory:/other\n3:cpuacct,cpu:/jobs/one\n0::/\n"));
    CHECK_EQUAL(UINT_MAX, limit_in("4:cpuset:/jobs\n3:cpuacct:/jobs\n2:cpu:/\n"));
}

TEST(the_core_limit_of_a_container_is_at_the_root_that_it_sees) {
    enter_scratch_folder();
    write_file("groups/cpu.max", "200000 100000\n");
    write_file("groups/cpu/cpu.cfs_quota_us", "500000\n");
    write_file("groups/cpu/cpu.cfs_period_us", "100000\n");
    CHECK_EQUAL(2, limit_in("0::/\n"));
    CHECK_EQUAL(5, limit_in("3:cpu,cpuacct:/docker/0123\n"));
}

TEST(there_is_no_core_limit_where_the_files_are_missing_or_damaged) {
    enter_scratch_folder();
    CHECK_EQUAL(UINT_MAX, cgroup_core_limit("missing", "groups"));
    write_file("groups/cpu.max", "100000 0\n");
    write_file("groups/empty/cpu.max", "");
    CHECK_EQUAL(UINT_MAX, limit_in("rubbish\n1:\n\n0::/empty"));
}
