// Keeps the parts of a page that are marked `data-live` up to date, and carries on a search that has
// found nothing yet. It also enters with a link's token. Pages also work without it.

const PAUSE_MS = 1000;
const LONGEST_PAUSE_MS = 5000;
const LIMIT_MS = 15000;
const SILENT = "the server does not answer";

const parts = [...document.querySelectorAll("[data-live]")];
const pulse = document.getElementById("pulse");

// Replacing a button between its press and its release would lose the click.
let pressed = false;
addEventListener("pointerdown", () => (pressed = true));
for (const type of ["pointerup", "pointercancel", "contextmenu"]) {
  addEventListener(type, () => (pressed = false));
}

/** @param {Element} control */
function identity(control) {
  return ["href", "value", "formaction", "popovertarget"].map((name) => control.getAttribute(name)).join();
}

/**
 * Replaces a part's content, unless someone is using it, and keeps the keyboard's place.
 * @param {Element} part
 * @param {Element} fresh
 */
function replace(part, fresh) {
  const selection = getSelection();
  const selected = selection?.type === "Range" && selection.containsNode(part, true);
  if (pressed || selected || part.querySelector(":popover-open") || part.isEqualNode(fresh)) return;
  const controls = () => [...part.querySelectorAll("a, button")];
  const old = controls().find((control) => control === document.activeElement);
  part.replaceChildren(...fresh.childNodes);
  const same = old && controls().find((control) => identity(control) === identity(old));
  if (same instanceof HTMLElement) same.focus({ preventScroll: true });
}

/** @param {string} path With its query. A user name in the page's own address would be refused. */
async function load(path) {
  const response = await fetch(location.origin + path, { signal: AbortSignal.timeout(LIMIT_MS) });
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  return { page, fault: page.getElementById("failure")?.textContent ?? `the server answered ${response.status}` };
}

/** @returns {Promise<string>} What went wrong, or nothing. */
async function refresh() {
  try {
    const { page, fault } = await load(location.pathname + location.search);
    for (const part of parts) {
      const fresh = page.getElementById(part.id);
      if (!fresh) return fault;
      replace(part, fresh);
    }
    return "";
  } catch {
    return SILENT;
  }
}

/**
 * Shows how the last refresh went, and plans the next. A page that is slow to make is asked for less often.
 * @param {string} fault
 * @param {number} tookMs
 */
function carryOn(fault, tookMs) {
  const words = fault ? `Out of date: ${fault}` : "Live";
  // Screen readers announce every change.
  if (pulse && pulse.textContent !== words) {
    pulse.textContent = words;
    pulse.className = fault ? "failed" : "completed";
  }
  const pause = Math.min(Math.max(PAUSE_MS, 3 * tookMs), LONGEST_PAUSE_MS);
  setTimeout(async () => {
    const began = performance.now();
    carryOn(document.hidden ? fault : await refresh(), performance.now() - began);
  }, pause);
}

/** Follows "Older" until there is a match, or no job is left. */
async function search() {
  const note = document.getElementById("searching");
  const older = document.querySelector("a[rel=next]");
  if (!note || !(older instanceof HTMLAnchorElement)) return;
  const { page, fault } = await load(older.pathname + older.search).catch(() => ({ page: null, fault: SILENT }));
  const found = page?.getElementById("found");
  if (!found) {
    note.textContent = `The search stopped: ${fault}`;
    return;
  }
  document.getElementById("found")?.replaceWith(found);
  await search();
}

/** Takes a link's token out of the address, and trades it for a cookie. */
async function enter() {
  // In a query a plus sign stands for a space, which no token has.
  const token = new URLSearchParams(location.hash.slice(1).replaceAll("+", "%2B")).get("token");
  if (token === null) return;
  history.replaceState(null, "", location.pathname + location.search);
  try {
    await fetch("enter", { method: "POST", body: new URLSearchParams({ token }), redirect: "manual" });
  } finally {
    location.reload();
  }
}

addEventListener("hashchange", enter);
await enter();
if (parts.length > 0) carryOn("", 0);
await search();
