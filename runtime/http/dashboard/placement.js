// Where the jobs of a workflow go in its drawing. Each job stands to the right of all its dependencies.
//
// An arrow that passes a column gets a lane there, so that it never runs behind a job. The arrows from one job share
// their lanes.

export const NODE = { width: 176, height: 48 };
export const GAP = { across: 48, down: 12 };

const MARGIN = 6;

function measureDepths(jobs) {
  const byId = new Map(jobs.map((job) => [job.id, job]));
  const depths = new Map();
  const depthOf = (id) => {
    if (!depths.has(id)) {
      // A job that was enqueued again under its old id can form a cycle.
      depths.set(id, 0);
      depths.set(id, Math.max(-1, ...byId.get(id).after.map(depthOf)) + 1);
    }
    return depths.get(id);
  };
  jobs.forEach((job) => depthOf(job.id));
  return depths;
}

// Each column maps a job's id to its slot, or to the lane of its arrows. `sources` are ids in the column before.
function sortIntoColumns(jobs) {
  const depths = measureDepths(jobs);
  const columns = Array.from({ length: Math.max(...depths.values()) + 1 }, () => new Map());
  for (const job of [...jobs].sort((one, other) => one.id.localeCompare(other.id))) {
    const depth = depths.get(job.id);
    const sources = job.after.filter((id) => depths.get(id) < depth);
    columns[depth].set(job.id, { job, sources, height: NODE.height });
    for (const id of sources) {
      for (let passed = depth - 1; !columns[passed].has(id); passed -= 1) {
        columns[passed].set(id, { job: null, sources: [id], height: 0 });
      }
    }
  }
  return columns;
}

// Each slot is put level with the middle of its sources, or as close below that as it fits.
function placeColumn(column, before, left) {
  const slots = [...column.values()].map((slot) => {
    const sources = slot.sources.map((id) => before.get(id));
    const levels = sources.map((source) => source.middle);
    const middle = levels.length > 0 ? (Math.min(...levels) + Math.max(...levels)) / 2 : 0;
    return Object.assign(slot, { sources, left, middle });
  });
  let free = MARGIN;
  for (const slot of slots.sort((one, other) => one.middle - other.middle || other.height - one.height)) {
    slot.middle = Math.max(slot.middle, free + slot.height / 2);
    free = slot.middle + slot.height / 2 + GAP.down;
  }
  return slots;
}

// A slot has its `left` and `middle`, the slots that are its `sources`, and a `job` unless it is a lane.
export function place(jobs) {
  const columns = sortIntoColumns(jobs);
  const leftOf = (depth) => MARGIN + depth * (NODE.width + GAP.across);
  const slots = columns.flatMap((column, depth) => placeColumn(column, columns[depth - 1], leftOf(depth)));
  const bottom = slots.reduce((lowest, slot) => Math.max(lowest, slot.middle + slot.height / 2), 0);
  return { slots, width: leftOf(columns.length - 1) + NODE.width + MARGIN, height: bottom + MARGIN };
}
