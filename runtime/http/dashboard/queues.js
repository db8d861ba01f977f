// The table of queues.
import { secondsUntil } from "./api.js";
import { element } from "./dom.js";
import { capitalize, formatCount, formatSpan } from "./format.js";
import { retryQueue, setPaused } from "./commands.js";
import { jobsAddress } from "./routes.js";
import { STATES } from "./states.js";
import { badge, button, link, muted, table } from "./widgets.js";

function nameCell({ name, paused }, features) {
  const label = features.inspect ? link(jobsAddress({ queue: name }), name) : name;
  return [label, paused && [" ", badge("paused", "ready")]];
}

function countCell(queue, state, features) {
  const count = formatCount(queue[state]);
  if (queue[state] === 0 || !features.inspect) {
    return muted(count);
  }
  return element("a", {
    href: jobsAddress({ queue: queue.name, state }),
    class: state === "failed" ? "alarming" : "plain",
    "aria-label": `${count} ${state} in ${queue.name}`,
  }, count);
}

function ageCell({ oldest_ready_at: time }) {
  return time ? formatSpan(-secondsUntil(time)) : muted("–");
}

// A store that cannot list its failed jobs can still retry them, and there is no other page to offer that.
function commandCell({ name, paused }, features) {
  const label = paused ? "Resume" : "Pause";
  return [
    features.pause && button(label, () => setPaused(name, !paused), { "aria-label": `${label} ${name}` }),
    !features.inspect && button("Retry failed…", () => retryQueue(name), { "aria-label": `Retry failed in ${name}` }),
  ];
}

export function queueTable(stats, features) {
  const queues = Object.entries(stats.queues).map(([name, counts]) => ({ ...counts, name }));
  const countColumn = (state) =>
    ({ label: capitalize(state), kind: "number", cell: (queue) => countCell(queue, state, features) });
  return table("Queues", [
    { label: "Queue", kind: "lead", cell: (queue) => nameCell(queue, features) },
    ...(features.counts ? STATES.map(countColumn) : []),
    features.counts && { label: "Oldest ready", kind: "number", cell: ageCell },
    { label: "Commands", kind: "commands", cell: (queue) => commandCell(queue, features) },
  ], queues, (queue) => queue.name);
}
