// Requests to the server. Paths are relative, so that the page works under a proxy's sub-path.
import { secondsOf, textOf } from "./format.js";
import { parseJson } from "./json.js";
import { askForToken, tokenHeaders } from "./token.js";

const READ_TIMEOUT_MS = 30000;

// The Date header has whole seconds, so a smaller difference between the clocks means nothing.
const CLOCK_TOLERANCE_MS = 2000;

let serverLeadMs = 0;

// `code` is the API's error code, or "unreachable" if moonq did not answer.
export class ApiError extends Error {
  constructor(code, message) {
    super(message);
    this.code = code;
  }
}

// Uses the server's clock. The result is negative for a time in the past.
export function secondsUntil(time) {
  return secondsOf(time) - (Date.now() + serverLeadMs) / 1000;
}

function compareClocks(response) {
  const leadMs = Date.parse(response.headers.get("Date")) - Date.now();
  serverLeadMs = Math.abs(leadMs) > CLOCK_TOLERANCE_MS ? leadMs : 0;
}

// Leaves out the parameters that are empty.
export function withQuery(path, parameters) {
  const query = Object.entries(parameters)
    .filter(([, value]) => value)
    .map(([name, value]) => `${name}=${encodeURIComponent(value)}`);
  return query.length > 0 ? `${path}?${query.join("&")}` : path;
}

async function fetchJson(path, options) {
  let response = null;
  try {
    const signal = options.method === "GET" ? AbortSignal.timeout(READ_TIMEOUT_MS) : null;
    response = await fetch(path, { ...options, signal, headers: tokenHeaders() });
    compareClocks(response);
    return { status: response.status, answer: parseJson(await response.text()) };
  } catch {
    const reason = response ? `the answer, with status ${response.status}, is not moonq's` : "no answer came";
    throw new ApiError("unreachable", reason);
  }
}

async function request(path, options) {
  const { status, answer } = await fetchJson(path, options);
  if (status === 401) {
    await askForToken();
    return request(path, options);
  }
  if (status >= 400) {
    throw new ApiError(answer.code || "unreachable", textOf(answer.message) || `the status is ${status}`);
  }
  return answer;
}

export function get(path, parameters = {}) {
  return request(withQuery(path, parameters), { method: "GET" });
}

export function post(path, body) {
  return request(path, { method: "POST", body });
}

export function jobPath(id) {
  return `v1/jobs/${encodeURIComponent(id)}`;
}
