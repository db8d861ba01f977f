/* The CPU quota of this process's control group, in version 1 or 2. Like platform.h, it is particular to Linux. */
#ifndef MOONQ_OS_CGROUP_H
#define MOONQ_OS_CGROUP_H

/* The least quota of the group and its ancestors in cores, rounded up, or UINT_MAX if there is none. `membership` is
 * the path of a file like /proc/self/cgroup, and `mounts` that of a folder like /sys/fs/cgroup. */
unsigned cgroup_core_limit(const char *membership, const char *mounts);

#endif
