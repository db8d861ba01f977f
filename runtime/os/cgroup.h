/* Reads the CPU quota of this process's control group (cgroup v1 or v2). Linux only. */
#ifndef MOONQ_OS_CGROUP_H
#define MOONQ_OS_CGROUP_H

/* The smallest quota of the group and its ancestors, in cores and rounded up, or UINT_MAX if there is no quota.
 * `membership` is the path of a file like /proc/self/cgroup, and `mounts` is the path of a folder like /sys/fs/cgroup.
 */
unsigned cgroup_core_limit(const char *membership, const char *mounts);

#endif
