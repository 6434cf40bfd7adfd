// The page works without this. It adds Airflow's colour mode, links out of the frame, and refreshing.
"use strict";

const REFRESH_MS = 5000;
const framed = window.frameElement !== null;

if (framed) {
  const theirs = parent.document.documentElement;
  const follow = () => {
    document.documentElement.dataset.mode = theirs.classList.contains("dark") ? "dark" : "light";
  };
  follow();
  new MutationObserver(follow).observe(theirs, { attributeFilter: ["class"] });
}

document.addEventListener("click", (event) => {
  const link = event.target.closest("a");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  if (link.hasAttribute("data-back") && history.length > 1) {
    event.preventDefault();
    history.back();
  } else if (framed && link.hasAttribute("data-airflow")) {
    // Airflow's router takes it from here, so that a run opens in the UI and not in this frame.
    event.preventDefault();
    parent.history.pushState(null, "", link.getAttribute("href"));
    parent.dispatchEvent(new PopStateEvent("popstate"));
  }
});

// Rows must not move under someone who is typing, selecting text or about to press a button.
const inUse = () =>
  document.hidden ||
  !getSelection().isCollapsed ||
  document.querySelector("main :focus-visible, .keys tbody:hover, input:not(:placeholder-shown)[type=search]");

async function refresh() {
  const main = document.querySelector("main[data-live]");
  if (!main) return;
  const started = performance.now();
  if (!inUse()) {
    const reply = await fetch(location.href).catch(() => null);
    main.classList.toggle("stale", !reply?.ok);
    if (reply?.ok) {
      const fresh = new DOMParser().parseFromString(await reply.text(), "text/html").querySelector("main");
      if (!inUse()) main.replaceWith(fresh);
    }
  }
  // A slow page asks less often.
  setTimeout(refresh, Math.max(REFRESH_MS, 10 * (performance.now() - started)));
}

setTimeout(refresh, REFRESH_MS);
