// Every page works without this. It adds live updates, keys, and menus that close.
"use strict";

const MIN_PAUSE_MS = 1000;
const MAX_PAUSE_MS = 5000;
const LONGEST_PAUSE_MS = 30_000;
const LATE_MS = 8000;
const GIVE_UP_MS = 120_000;
const NOTICES = {
  late: "Not updating: the server is taking a long time to answer.",
  unreachable: "Not updating: the server cannot be reached. Trying again.",
  failing: "Not updating: the server reports a fault. Trying again.",
  signedOut: "Not updating: your session has ended.",
  gone: "Not updating: this is no longer in the store.",
  selected: "Updates are waiting while text is selected.",
};
const TARGET = ".step:is(:target, .target, :has(> :target))";
const main = document.querySelector("main");
const connection = document.getElementById("connection");

// What the server last sent for each live part, as the page's own copy changes when a reader unfolds things.
const served = new Map([...main.querySelectorAll("[data-live]")].map((part) => [part.id, part.outerHTML]));

// A key that identifies an element in both the old and the new copy of a part.
function placeOf(element) {
  const ancestor = element.closest("[id]");
  return `${ancestor.id} ${element.tagName} ${[...ancestor.querySelectorAll(element.tagName)].indexOf(element)}`;
}

function swap(part, fresh) {
  const unfolded = new Set([...part.querySelectorAll("details[open]")].map(placeOf));
  const focused = part.contains(document.activeElement) && document.activeElement;
  const focusedPlace = focused && placeOf(focused);
  const target = part.querySelector(TARGET);
  const expanded = document.getElementById("expand-all")?.checked;
  part.replaceWith(fresh);
  if (expanded) document.getElementById("expand-all").checked = true;
  if (target) document.getElementById(target.id)?.classList.add("target"); // :target is not passed on
  for (const details of fresh.querySelectorAll("details")) {
    if (unfolded.has(placeOf(details))) details.open = true;
  }
  if (focused) {
    const again = [...fresh.querySelectorAll(focused.tagName)].find((other) => placeOf(other) === focusedPlace);
    again?.focus({ preventScroll: true });
  }
}

function tell(words) {
  connection.hidden = !words;
  if (connection.firstChild.textContent !== words) connection.firstChild.textContent = words;
  const signIn = connection.querySelector("a");
  signIn.hidden = words !== NOTICES.signedOut;
  signIn.search = new URLSearchParams({ next: location.pathname + location.search });
}

function holdsSelection(part) {
  const selection = getSelection();
  return !selection.isCollapsed && selection.containsNode(part, true);
}

// Resolves to whether anything changed, and to the notice to show if something could not.
async function refresh() {
  const response = await fetch(main.dataset.refresh, {
    headers: { "X-Refresh": "1" },
    redirect: "manual", // as a sign-in proxy answers once its session is over
    signal: AbortSignal.timeout(GIVE_UP_MS),
  });
  if (response.status === 204) return [false, ""];
  if (response.status === 401 || response.type === "opaqueredirect") return [false, NOTICES.signedOut];
  if (response.status === 404) return [false, NOTICES.gone];
  if (!response.ok) return [false, NOTICES.failing];
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  const parts = [...page.querySelectorAll("[data-live]")];
  if (parts.length !== served.size || !parts.every((part) => served.has(part.id))) {
    location.reload(); // it has become another page, as an empty store's does with its first run
    return [false, ""];
  }
  const changed = parts.filter((part) => served.get(part.id) !== part.outerHTML);
  const free = changed.filter((part) => !holdsSelection(document.getElementById(part.id)));
  for (const fresh of free) {
    served.set(fresh.id, fresh.outerHTML);
    swap(document.getElementById(fresh.id), fresh);
  }
  if (free.length < changed.length) return [true, NOTICES.selected];
  main.dataset.refresh = page.querySelector("main").dataset.refresh;
  return [changed.length > 0, ""];
}

// A page that is quiet, or slow to make, is asked for less often.
async function poll() {
  let pause = document.getElementById("pending") ? 0 : MIN_PAUSE_MS;
  let tookBefore = 0;
  while (main.dataset.refresh) {
    await new Promise((wake) => setTimeout(wake, pause));
    if (document.hidden) {
      await new Promise((wake) => document.addEventListener("visibilitychange", wake, { once: true }));
    }
    const started = performance.now();
    const late = setTimeout(tell, LATE_MS, NOTICES.late);
    const [changed, notice] = await refresh().catch(() => [false, NOTICES.unreachable]);
    clearTimeout(late);
    tell(notice);
    if (notice === NOTICES.gone) return;
    if (notice === NOTICES.signedOut) {
      await new Promise((wake) => addEventListener("focus", wake, { once: true })); // another tab may sign in
    }
    const took = notice ? 0 : performance.now() - started;
    const usual = Math.min(took, tookBefore); // one slow answer may be a hiccup
    tookBefore = took;
    const whenQuiet = changed ? 0 : Math.min(1.25 * pause, MAX_PAUSE_MS);
    pause = Math.max(whenQuiet, MIN_PAUSE_MS, Math.min(4 * usual, LONGEST_PAUSE_MS));
  }
}

function move(by) {
  const stops = [...main.querySelectorAll(".row-link, .steps .number, .pair:not(.same) .number")].filter((stop) =>
    stop.checkVisibility(),
  );
  const here = document.activeElement.closest(".step, tr") ?? document.querySelector(TARGET);
  const next = stops[stops.findIndex((stop) => here?.contains(stop)) + by];
  next?.focus({ preventScroll: true });
  next?.closest(".step, tr").scrollIntoView({ block: "nearest" });
}

document.addEventListener("keydown", (event) => {
  const menu = document.querySelector(".menu[open]");
  if (event.key === "Escape" && menu) {
    menu.open = false;
    menu.querySelector("summary").focus();
  }
  if (event.target.matches("input:not([type=checkbox]), select") || event.ctrlKey || event.metaKey || event.altKey) return;
  const search = document.querySelector("input[type=search]");
  if (event.key === "j") move(1);
  if (event.key === "k") move(-1);
  if (event.key === "e") document.getElementById("expand-all")?.click();
  if (event.key === "/" && search) {
    event.preventDefault();
    search.select();
  }
});

document.addEventListener("click", (event) => {
  for (const menu of document.querySelectorAll(".menu[open]")) {
    if (!menu.contains(event.target)) menu.open = false;
  }
});

// Going back can restore what was typed, which the address and the list then no longer match.
addEventListener("pageshow", (event) => {
  if (event.persisted) for (const form of document.querySelectorAll(".toolbar form")) form.reset();
});

addEventListener("hashchange", () => document.querySelector(".target")?.classList.remove("target"));

// A link to a step that is now on another page, or is gone. The server finds it, or says so.
const address = new URL(location);
const wanted = address.hash.startsWith("#step-") && main.querySelector(".run") && decodeURIComponent(address.hash.slice(6));
if (wanted && !document.getElementById(`step-${wanted}`) && !address.searchParams.has("step")) {
  address.searchParams.set("step", wanted);
  location.replace(address);
}

poll();
