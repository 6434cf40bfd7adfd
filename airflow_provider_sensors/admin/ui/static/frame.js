// In Airflow's UI the page is in a frame. This gives it Airflow's colour mode, time zone, address bar and login.
"use strict";

const { root, airflowRoot } = document.documentElement.dataset;
const framed = window.frameElement !== null;
const here = () => location.pathname + location.search;
const find = (selector) => document.querySelector(selector);
const findAll = (selector) => [...document.querySelectorAll(selector)];
const on = (name, listener) => document.addEventListener(name, listener);

// Adds a place to the browser's history. In a frame, this is replaced below.
let pushPlace = (place) => history.pushState(null, "", place);

// Writes a time in the zone that the user has chosen in Airflow's UI, or else in the browser's.
function localTime(time) {
  // Swedish writes dates and times in the order of ISO 8601.
  const day = { year: "numeric", month: "2-digit", day: "2-digit" };
  const clock = { hour: "2-digit", minute: "2-digit", second: "2-digit", timeZoneName: "short" };
  const format = (timeZone) => new Date(time).toLocaleString("sv-SE", { ...day, ...clock, timeZone });
  try {
    return format(JSON.parse(localStorage.getItem("timezone")) ?? undefined);
  } catch {
    return format(undefined);
  }
}

// The server has written every time in a message in this form. A preposition tells it from a key.
function withLocalTimes(text) {
  const times = /\b(at|by|since|until) (\d{4}-\d\d-\d\d) (\d\d:\d\d:\d\d[+-]\d\d:\d\d)/g;
  return text.replace(times, (_, word, day, clock) => `${word} ${localTime(`${day}T${clock}`)}`);
}

function logIn() {
  const next = new URLSearchParams({ next: parent.location.href });
  openOutside(`${airflowRoot}/api/v2/auth/login?${next}`);
}

// The frame's sandbox keeps it from navigating Airflow, opening tabs and downloading. A link of Airflow's own may.
function openOutside(href, properties = {}) {
  Object.assign(parent.document.createElement("a"), { href, ...properties }).click();
}

on("DOMContentLoaded", () => find("#login") && logIn());

on("click", (event) => {
  const link = event.target.closest("a");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  if (link.hasAttribute("data-login")) {
    logIn();
  } else if (framed && link.target === "_blank") {
    openOutside(link.href, { target: "_blank" });
  } else if (framed && link.hasAttribute("data-airflow")) {
    parent.history.pushState(null, "", link.getAttribute("href"));
    parent.dispatchEvent(new PopStateEvent("popstate")); // For Airflow's router.
  } else {
    return;
  }
  event.preventDefault();
});

if (framed) {
  const theirs = parent.document.documentElement;
  const followMode = () => {
    document.documentElement.dataset.mode = theirs.classList.contains("dark") ? "dark" : "light";
  };
  const observer = new MutationObserver(followMode);
  observer.observe(theirs, { attributeFilter: ["class"] });
  followMode();

  // A frame's own history does not outlast a reload, so the place is kept in Airflow's. It follows the plugin's
  // path, where Airflow 3.4 expects it. In a DAG's tab it follows a "#", as that page reads the query itself.
  const [view, inDag] = parent.location.pathname.match(/^.*?\/plugin\/(dag-)?sensors(?=\/|$)/) ?? [];
  const prefix = inDag ? `${view}#` : view;
  const first = inDag ? new URL(frameElement.src).pathname : `${root}/`;

  const followPlace = () => {
    const { pathname, search, hash } = parent.location;
    if (!pathname.startsWith(view)) return;
    const kept = new URL((inDag ? hash.slice(1) : pathname.slice(view.length) + search) || first, location.origin);
    const place = kept.pathname + kept.search;
    if (kept.origin === location.origin && place.startsWith(`${root}/`) && place !== here()) location.replace(place);
  };

  // Airflow's own link to the plugin changes the address without an event, and leaves the frame as it is.
  const followLink = ({ target }) => target.closest?.("a")?.pathname === view && setTimeout(followPlace);

  if (view) {
    pushPlace = (place) => {
      history.replaceState(null, "", place);
      parent.history.pushState(parent.history.state, "", prefix + here());
    };
    parent.addEventListener("popstate", followPlace);
    parent.addEventListener("click", followLink);
    addEventListener("pagehide", () => {
      parent.removeEventListener("popstate", followPlace);
      parent.removeEventListener("click", followLink);
      observer.disconnect();
    });
    // A DAG with one sensor is redirected to that sensor.
    if (parent.location.hash || !inDag) followPlace();
  }
} else {
  addEventListener("popstate", () => location.reload());
}
