// The failed jobs, grouped by their error.
import { get } from "./api.js";
import { element } from "./dom.js";
import { firstLine, formatCount, textOf } from "./format.js";
import { retryGroup } from "./commands.js";
import { feed } from "./poller.js";
import { jobAddress, jobsAddress } from "./routes.js";
import { countJobs } from "./states.js";
import {
  badge, button, emptyState, isTableInUse, link, muted, pageHeading, placeholder, relativeTime, table,
} from "./widgets.js";

const STATS_INTERVAL_MS = 3000;
const GROUPS_INTERVAL_MS = 10000;

function errorCell(group) {
  const message = firstLine(group.message) || "(no message)";
  return element("a", { class: "message", href: jobAddress(group.last_job), title: "Open the latest job" }, message);
}

function taskCell({ task }) {
  return typeof task === "string" ? link(jobsAddress({ state: "failed", task }), task) : textOf(task);
}

function retryCell(group) {
  const description = `Retry ${textOf(group.task)}: ${firstLine(group.message)}`;
  return button("Retry…", () => retryGroup(group), { "aria-label": description });
}

function groupTable({ groups, complete }) {
  if (groups.length === 0) {
    return emptyState("No failed jobs", "A job shows here once it has failed and has no retries left.");
  }
  return [
    table("Failures", [
      { label: "Latest error", kind: "lead", cell: errorCell },
      { label: "Jobs", kind: "number", cell: (group) => element("strong", {}, formatCount(group.count)) },
      { label: "Task", kind: "name", cell: taskCell },
      { label: "Kind", kind: "name", cell: (group) => badge(group.kind, "failed") },
      { label: "When", kind: "time", cell: (group) => relativeTime(group.last_failed_at) },
      { label: "Commands", kind: "commands", cell: retryCell },
    ], groups, (group) => group.id),
    !complete && element("footer", {}, muted("Some failed jobs are in none of these groups. The list has them all.")),
  ];
}

async function loadFailedCounts() {
  const stats = await get("v1/stats");
  return `${stats.failed} ever, ${countJobs(stats, "failed")} kept`;
}

// Grouping reads thousands of jobs, so it is repeated only after the cheap counts have changed.
export function failuresView() {
  const failedCounts = feed(loadFailedCounts, () => STATS_INTERVAL_MS);
  const failures = feed(
    async () => ({ failedCounts: failedCounts.value, ...await get("v1/failures") }),
    (last) => (last.failedCounts === failedCounts.value || isTableInUse() ? Infinity : GROUPS_INTERVAL_MS),
  );
  const draw = () => [
    pageHeading("Failures", "Failed jobs by task and error, largest group first. Numbers may differ within a group.",
      element("a", { class: "button", href: jobsAddress({ state: "failed" }) }, "List the failed jobs")),
    element("div", { class: "card" }, failures.value ? groupTable(failures.value) : placeholder(failures)),
  ];
  return { title: "Failures", feeds: [failedCounts, failures], draw };
}
