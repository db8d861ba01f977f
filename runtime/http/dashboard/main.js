// Opens the view that the address names, and draws the frame around it.
//
// A view is made from the route and the feed of /v1/info. It has a `title`, the `feeds` that it needs, and `draw`,
// which describes it as it now is.
import { get } from "./api.js";
import { element, render } from "./dom.js";
import { enqueueView } from "./enqueue.js";
import { failuresView } from "./failures.js";
import { sentence } from "./format.js";
import { jobView } from "./job.js";
import { jobsView } from "./jobs.js";
import { overviewView } from "./overview.js";
import { feed, outage, poll, watch } from "./poller.js";
import { currentRoute } from "./routes.js";
import { schedulesView } from "./schedules.js";
import { forgetToken, hasToken } from "./token.js";
import { button, emptyState, link, placeholder } from "./widgets.js";
import { workersView } from "./workers.js";

const HEALTH_INTERVAL_MS = 5000;

const PAGES = [
  { name: "", label: "Overview", open: overviewView },
  { name: "jobs", label: "Jobs", open: jobsView, openOne: jobView, feature: "inspect" },
  { name: "failures", label: "Failures", open: failuresView, feature: "inspect" },
  { name: "workers", label: "Workers", open: workersView },
  { name: "schedules", label: "Schedules", open: schedulesView, feature: "schedules" },
  { name: "enqueue", open: enqueueView },
];

const main = document.getElementById("view");
const info = feed(() => get("v1/info"));
const health = feed(() => get("healthz"), () => HEALTH_INTERVAL_MS);

let route = currentRoute();
let view = null;

function availablePages() {
  return PAGES.filter((page) => !page.feature || info.value.features[page.feature]);
}

function missingView() {
  const advice = ["The address is wrong, or this store lacks what the page needs. ", link("#/", "Go to the overview.")];
  return { title: "No such page", feeds: [], draw: () => emptyState("No such page", advice) };
}

function openView() {
  const page = availablePages().find((each) => each.name === route.name) || { open: missingView };
  view = ((route.id && page.openOne) || page.open)(route, info);
  document.title = `${view.title} · moonq`;
  watch([info, ...view.feeds, health]);
}

function navigation() {
  return availablePages().filter((page) => page.label).map((page) =>
    element("a", { href: `#/${page.name}`, "aria-current": page.name === route.name && "page" }, page.label));
}

function banner(error) {
  const headings = { unreachable: "The server cannot be reached.", forbidden: "The server refuses this page." };
  return element("p", {},
    element("strong", {}, headings[error.code] || "Jobs cannot be run."),
    ` ${sentence(error.message)} What you see may be out of date. The page keeps trying.`);
}

function footer() {
  return [
    element("span", {}, `moonq ${info.value.version} · ${info.value.store} store`),
    hasToken() && button("Forget the token", forgetToken),
  ];
}

function draw() {
  const hadFocus = main.contains(document.activeElement);
  const error = outage();
  render(document.getElementById("banner"), error && banner(error));
  if (!info.value) {
    render(main, placeholder(info));
    return;
  }
  if (!view) {
    openView();
  }
  render(document.getElementById("navigation"), navigation());
  render(document.getElementById("footer"), footer());
  render(main, element("div", { key: `${route.name}/${route.id}`, class: "stack" }, view.draw()));
  if (hadFocus && !main.contains(document.activeElement)) {
    main.focus({ preventScroll: true });
  }
}

function followAddress() {
  const before = route;
  route = currentRoute();
  view = null;
  // A reload of the configuration can change the tasks and queues that the form offers.
  if (route.name === "enqueue") {
    info.isStale = true;
  }
  window.getSelection().removeAllRanges();
  draw();
  window.scrollTo(0, 0);
  if (route.name !== before.name || route.id !== before.id) {
    main.focus({ preventScroll: true });
  }
}

document.getElementById("skip").addEventListener("click", () => main.focus());
window.addEventListener("hashchange", followAddress);
watch([info]);
poll(draw);
