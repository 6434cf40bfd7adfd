// htmx loads each view. This refreshes it, keeps the user's place, says when Airflow does not answer, and adds keys.
"use strict";

history.scrollRestoration = "manual";

const isRefresh = ({ detail }) => detail.requestConfig.elt.id === "refresh";
// Session storage outlasts a reload of the frame, which is how Airflow goes back.
const recall = (name) => JSON.parse(sessionStorage.getItem(`sensors:${name}`));
const keep = (name, value) => sessionStorage.setItem(`sensors:${name}`, JSON.stringify(value));

// Two links to one place may order their arguments differently.
function scrollName({ pathname, search }) {
  const given = [...new URLSearchParams(search.toLowerCase())].filter(([, value]) => value);
  return `scroll:${pathname}?${given.sort()}`;
}

let pressing = false;
let navigating = false;
let freshAt = new Date();
let askedAt = Date.now();
let timer;
// What a swap would lose: the row that has the focus, and how far the grid of blocks is scrolled.
let before = {};

on("pointerdown", () => (pressing = true));
for (const name of ["pointerup", "pointercancel", "keydown"]) on(name, () => (pressing = false));

function refresh() {
  if (navigating) return;
  htmx.trigger("#refresh", "htmx:abort"); // An earlier refresh may have read the cursor before an action.
  htmx.trigger("#refresh", "refresh");
}

// A slow page asks less often.
function refreshLater() {
  const seconds = find("[aria-busy]") ? 1 : Math.max(5, (5 * (Date.now() - askedAt)) / 1000);
  clearTimeout(timer);
  timer = setTimeout(function due() {
    if (document.hidden || navigating) timer = setTimeout(due, 1000);
    else refresh();
  }, 1000 * seconds);
}

function showTrouble(text, needsLogin = false) {
  find("#trouble span").textContent = text;
  find("#trouble a").hidden = !needsLogin;
  find("#trouble").hidden = false;
}

function showStale(reason, needsLogin) {
  showTrouble(`This page is as it was at ${localTime(freshAt)}. ${reason}`, needsLogin);
}

on("htmx:configRequest", ({ detail }) => {
  if (detail.elt.id === "refresh") detail.path = here();
});

on("htmx:beforeSend", (event) => {
  clearTimeout(timer);
  askedAt = Date.now();
  navigating = !isRefresh(event);
});

on("htmx:afterRequest", () => {
  navigating = false;
  refreshLater();
});

for (const name of ["htmx:sendError", "htmx:timeout"]) on(name, () => showStale("Airflow does not answer."));

on("htmx:beforeSwap", (event) => {
  const { detail } = event;
  const { status, responseURL, responseText } = detail.xhr;
  const isOurs = detail.xhr.getResponseHeader("content-type")?.startsWith("text/html") && status < 500 && status !== 401;
  detail.isError = false;
  detail.shouldSwap = isOurs && !(isRefresh(event) && status >= 400);
  if (!detail.shouldSwap) {
    const reason = new DOMParser().parseFromString(responseText, "text/html").querySelector("#reason")?.textContent;
    if (status === 401) showStale("You have been logged out.", true);
    else showStale(reason ?? `Airflow answers with error ${status}.`);
    return;
  }
  freshAt = new Date();
  find("#trouble").hidden = true;
  // A refresh must not move what is being clicked, or clear text that is selected for copying.
  if (isRefresh(event) && (pressing || !getSelection().isCollapsed)) {
    detail.shouldSwap = false;
    return;
  }
  const active = document.activeElement;
  before = {
    row: find("#page").contains(active) ? (active.closest("#rows tbody tr")?.sectionRowIndex ?? -1) : null,
    blocks: find("#block-grid")?.scrollTop ?? 0,
    scroll: scrollY,
  };
  if (isRefresh(event)) return;
  const { pathname, search, searchParams } = new URL(responseURL);
  keep(scrollName(location), scrollY);
  const opensKey = searchParams.has("key");
  const goesBack = detail.requestConfig.elt.hasAttribute("data-back") || pathname !== location.pathname;
  before.scroll = opensKey ? 0 : goesBack ? (recall(scrollName({ pathname, search })) ?? 0) : scrollY;
  before.isNewPlace = true;
  if (pathname + search !== here()) pushPlace(pathname + search);
});

on("htmx:afterSwap", () => {
  if (before.isNewPlace && find("#search")) find("#search").value = find("#search-form").dataset.search;
  find("#block-grid")?.scrollTo(0, before.blocks);
  decorate(before.scroll);
  // htmx gives the focus back by id. If that element has gone, the row that takes its place gets the focus.
  if (before.row === null || document.activeElement !== document.body) return;
  const keys = findAll("#rows .key");
  (keys[Math.min(Math.max(before.row, 0), keys.length - 1)] ?? find("#page")).focus({ preventScroll: true });
});

on("DOMContentLoaded", () => {
  decorate(recall(scrollName(location)) ?? 0);
  askedAt = Date.now() - performance.now();
  if (!find("#reason, #login")) refreshLater();
});

addEventListener("scroll", () => keep(scrollName(location), scrollY), { passive: true });

function decorate(scroll) {
  const ticked = recall(`ticks:${location.pathname}`) ?? [];
  for (const box of findAll("[data-key]")) box.checked = ticked.includes(box.dataset.key);
  for (const time of findAll("time")) time.title = localTime(time.dateTime);
  for (const message of findAll(".message")) message.textContent = withLocalTimes(message.textContent);
  scrollTo(0, scroll);
}

// Ticks are kept for each sensor, by key, so they outlast a refresh, a change of tab and an action on another row.
function tick(boxes, checked) {
  const ticked = new Set(recall(`ticks:${location.pathname}`));
  for (const box of boxes) {
    box.checked = checked;
    ticked[checked ? "add" : "delete"](box.dataset.key);
  }
  keep(`ticks:${location.pathname}`, [...ticked]);
}

on("change", ({ target }) => {
  if (target.id === "tick-all") tick(findAll("[data-key]"), target.checked);
  if (target.dataset.key) tick([target], target.checked);
});

function clearSearch() {
  find("#search").value = "";
  if (find("#search-form").dataset.search) find("#search-form").requestSubmit();
}

on("input", ({ target }) => target.id === "search" && !target.value && clearSearch());

on("keydown", (event) => {
  const { key, target } = event;
  if (event.ctrlKey || event.metaKey || event.altKey || find("dialog").open) return;
  if (key === "/" && target.id !== "search" && find("#search")) {
    find("#search").select();
    find("#search").focus();
  } else if (key === "Escape" && target.id === "search") {
    clearSearch();
  } else if (key === "Escape") {
    find(".toast").hidden = true;
  } else if (key.startsWith("Arrow") && target.matches(".grid a")) {
    const cells = [...target.parentNode.children];
    const columns = getComputedStyle(target.parentNode).gridTemplateColumns.split(" ").length;
    cells[cells.indexOf(target) + { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columns, ArrowDown: columns }[key]]?.focus();
  } else {
    return;
  }
  event.preventDefault();
});
