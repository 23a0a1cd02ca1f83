// Every page works without this. It adds live updates, keys, and menus that close.
"use strict";

const REFRESH_MS = 1500;
const main = document.querySelector("main");
const connection = document.getElementById("connection");

// What the server last sent for each live part, as the page's own copy changes when a reader unfolds things.
const served = new Map([...main.querySelectorAll("[data-live]")].map((part) => [part.id, part.outerHTML]));

// Something that names an element in both the old and the new copy of a part.
function placeOf(element) {
  const home = element.closest("[id]");
  return `${home.id} ${element.tagName} ${[...home.querySelectorAll(element.tagName)].indexOf(element)}`;
}

function swap(part, fresh) {
  const unfolded = new Set([...part.querySelectorAll("details[open]")].map(placeOf));
  const focused = part.contains(document.activeElement) && document.activeElement;
  const focusedPlace = focused && placeOf(focused);
  part.replaceWith(fresh);
  for (const details of fresh.querySelectorAll("details")) {
    if (unfolded.has(placeOf(details))) details.open = true;
  }
  if (focused) {
    const again = [...fresh.querySelectorAll(focused.tagName)].find((other) => placeOf(other) === focusedPlace);
    again?.focus({ preventScroll: true });
  }
}

async function refresh() {
  const response = await fetch(main.dataset.refresh);
  if (response.status === 204) return;
  if (!response.ok) throw new Error(response.statusText);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  for (const fresh of page.querySelectorAll("[data-live]")) {
    const part = document.getElementById(fresh.id);
    if (!part) return location.reload();
    if (served.get(fresh.id) === fresh.outerHTML) continue;
    served.set(fresh.id, fresh.outerHTML);
    swap(part, fresh);
  }
  if (!page.querySelector("[data-live]")) return location.reload();
  main.dataset.refresh = page.querySelector("main").dataset.refresh;
}

async function keepFresh() {
  let took = 0;
  while (main.dataset.refresh) {
    // A slow page is asked for less often, so that watching never takes much of the server.
    await new Promise((wake) => setTimeout(wake, REFRESH_MS + 4 * took));
    if (document.hidden || !getSelection().isCollapsed) continue;
    const started = performance.now();
    const problem = await refresh().then(() => "", () => "Not updating: trying again");
    if (connection.textContent !== problem) connection.textContent = problem;
    took = Math.min(performance.now() - started, 10_000);
  }
}

function move(by) {
  const stops = [...main.querySelectorAll(".row-link, .steps .number, .pair:not(.same) .number")];
  const here = document.activeElement.closest(".step, tr") ?? document.querySelector(".step:target");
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
  if (event.target.matches("input, select") || event.ctrlKey || event.metaKey || event.altKey) return;
  const search = document.querySelector("input[type=search]");
  if (event.key === "j") move(1);
  if (event.key === "k") move(-1);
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

keepFresh();
