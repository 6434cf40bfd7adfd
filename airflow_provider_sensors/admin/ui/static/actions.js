// A button with data-call calls the JSON API. With data-ask, a dry run comes first, and the user confirms its result.
"use strict";

let acting = false;
let toastTimer;

class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

on("click", async (event) => {
  if (event.target.hasAttribute("data-close")) find(".toast").hidden = true;
  const button = event.target.closest("[data-call]");
  // The second click of a double click could land on the button of another row, which has moved up meanwhile.
  if (!button || acting || event.detail > 1) return;
  acting = true;
  document.body.classList.add("acting");
  try {
    await act(button);
  } catch (error) {
    report(error);
  } finally {
    acting = false;
    document.body.classList.remove("acting");
  }
});

async function act(button) {
  const { call, method = "POST", ask, download } = button.dataset;
  const boxes = button.hasAttribute("data-ticked") ? findAll("[data-key]:checked") : [];
  const body = bodyOf(button, boxes);
  const send = (query) => request(`${root}/api/v1/${call}?${new URLSearchParams(query)}`, method, body);
  if (download) return save(await (await send({})).blob(), download);
  const json = async (query) => (await send(query)).json();
  const result = ask ? await confirmed(json, button) : await json({});
  if (!result) return;
  if (result.changed) tick(boxes, false);
  if (result.effect) tell(result);
  refresh();
}

function bodyOf(button, boxes) {
  if (boxes.length) return JSON.stringify({ keys: boxes.map((box) => JSON.parse(box.dataset.key)) });
  if (!button.hasAttribute("data-upload")) return button.dataset.body;
  const [file] = find("#backup").files;
  if (!file) throw new Refusal(422, "Choose the file to import first.");
  return file;
}

async function request(url, method, body) {
  const headers = typeof body === "string" ? { "Content-Type": "application/json" } : {};
  const response = await fetch(url, { method, body, headers });
  if (response.ok) return response;
  const { detail } = await response.json().catch(() => ({}));
  throw new Refusal(response.status, detail ?? `Airflow answers with error ${response.status}.`);
}

// Asks again for as long as the action would do something else than the user has confirmed.
async function confirmed(send, button) {
  for (let outdated = false; ; outdated = true) {
    const plan = await send({ dry_run: true });
    if (!plan.consequence) return plan;
    if (!(await askUser(button, plan, outdated))) return null;
    try {
      return await send({ confirmation: plan.confirmation });
    } catch (error) {
      if (error.status !== 412) throw error;
    }
  }
}

function askUser(button, plan, outdated) {
  const dialog = find("dialog");
  const { ask, call } = button.dataset;
  find("#question").textContent = `${ask}?`;
  find("#outdated").hidden = !outdated;
  find("#asked").textContent = `This will ${plan.asked}.`;
  find("#consequence").textContent = withLocalTimes(plan.consequence);
  find("#note").textContent = withLocalTimes(plan.note ?? "");
  Object.assign(find("#confirm"), { textContent: ask, className: /(retry|adopt)$/.test(call) ? "primary" : "danger" });
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      document.getElementById(button.id)?.focus({ preventScroll: true }); // A refresh may have replaced the button.
      resolve(dialog.returnValue === "yes");
    };
  });
}

function save(blob, download) {
  const href = URL.createObjectURL(blob);
  openOutside(href, { download });
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

function tell({ changed, asked, effect, note }) {
  toast(changed ? "succeeded" : "attention", [changed && `Done: ${asked}.`, effect, note].filter(Boolean).join(" "));
}

function toast(tone, text) {
  Object.assign(find(".toast"), { className: `toast ${tone}`, hidden: false });
  find(".toast p").textContent = withLocalTimes(text);
  clearTimeout(toastTimer);
  if (tone === "succeeded") toastTimer = setTimeout(() => (find(".toast").hidden = true), 30_000);
}

function report(error) {
  if (error.status === 401) {
    showTrouble("That was not done. You have been logged out.", true);
  } else if (error.status < 500) {
    // The page has buttons in the place of shell commands.
    toast("failed", error.message.split(/(?<=\.) /).filter((each) => !each.includes("`airflow ")).join(" "));
    refresh();
  } else {
    const reason = error.status ? error.message : "Airflow does not answer.";
    toast("failed", `That may not have been done. ${reason} The page shows the result once it can be refreshed.`);
  }
}
