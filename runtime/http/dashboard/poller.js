// Polling. A feed is a value that is loaded from the server and kept fresh. The feeds of the current view are loaded
// one at a time, and not at all while the tab is hidden.
import { ApiError } from "./api.js";

const RETRY_MS = 1000;
const REDRAW_MS = 1000;

// A feed pauses for this many times its load time, so a slow store or a large answer is polled less often.
const PAUSE_FACTOR = 10;
const LONGEST_PAUSE_MS = 60000;

const PERMANENT_CODES = ["not_found", "invalid", "unsupported"];

let feeds = [];
let wake = () => {};

// `load` fetches the value. `intervalMs` is given the last value, and returns how long that stays fresh, which may be
// Infinity. It is called at least once a second.
export function feed(load, intervalMs = () => Infinity) {
  return { load, intervalMs, value: null, error: null, isStale: true, startedMs: 0, tookMs: 0, pauseMs: 0 };
}

export function watch(newFeeds) {
  feeds = newFeeds;
  wake();
}

export function refresh() {
  for (const each of feeds) {
    each.isStale = true;
  }
  wake();
}

// The error that says that the server or its store cannot be reached, if there is one.
export function outage() {
  const errors = feeds.map((each) => each.error).filter((error) => error && !PERMANENT_CODES.includes(error.code));
  return errors.find((error) => error.code === "unreachable") || errors[0];
}

function dueMs(each) {
  if (each.isStale) {
    return 0;
  }
  if (each.error) {
    return PERMANENT_CODES.includes(each.error.code) ? Infinity : each.startedMs + each.tookMs + RETRY_MS;
  }
  return each.startedMs + Math.max(each.intervalMs(each.value), each.pauseMs);
}

async function update(each) {
  const hadFailed = each.error !== null;
  each.isStale = false;
  each.startedMs = performance.now();
  try {
    each.value = await each.load();
    each.error = null;
  } catch (error) {
    each.error = error;
    if (!(error instanceof ApiError)) {
      reportError(error);
    }
  }
  const tookMs = performance.now() - each.startedMs;
  // One slow answer, or the time that it took to type the token, is no reason to slow down.
  each.pauseMs = Math.min(Math.min(tookMs, each.tookMs) * PAUSE_FACTOR, LONGEST_PAUSE_MS);
  each.tookMs = tookMs;
  if (hadFailed && !each.error && !outage()) {
    refresh();
  }
}

function sleep(milliseconds) {
  return new Promise((resolve) => {
    wake = resolve;
    if (!document.hidden) {
      setTimeout(resolve, milliseconds);
    }
  });
}

export async function poll(draw) {
  document.addEventListener("visibilitychange", () => wake());
  for (;;) {
    const next = feeds.reduce((soonest, each) => (dueMs(each) < dueMs(soonest) ? each : soonest));
    const waitMs = dueMs(next) - performance.now();
    await (waitMs > 0 || document.hidden ? sleep(Math.min(Math.ceil(waitMs), REDRAW_MS)) : update(next));
    draw();
  }
}
