"use strict";
// The server renders everything. This filters lists, and keeps a live page up to date.
const $ = (id) => document.getElementById(id);
const REFRESH_MS = 2000;
const TIMEOUT_MS = 4000;
let isPaused = false;

function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

function clock(moment) {
  const isToday = moment.toDateString() === new Date().toDateString();
  return isToday ? moment.toLocaleTimeString() : moment.toLocaleString();
}

function localiseTimes(root) {
  for (const time of root.querySelectorAll("time")) setText(time, clock(new Date(time.dateTime)));
}

function applyFilters() {
  for (const input of document.querySelectorAll("[data-filters]")) {
    const wanted = input.value.trim().toLowerCase();
    for (const row of $(input.dataset.filters).children) row.hidden = !row.textContent.toLowerCase().includes(wanted);
  }
}

document.addEventListener("input", ({ target }) => {
  if (target.dataset.filters) applyFilters();
});

document.addEventListener("click", ({ target }) => {
  if (target.id !== "pause") return;
  isPaused = !isPaused;
  target.setAttribute("aria-pressed", isPaused);
  setText(target, isPaused ? "Resume" : "Pause");
});

// Make `old` like `fresh` by changing only what differs. A node that stays keeps its selection, focus and scroll.
function morph(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.data !== fresh.data && !getSelection().containsNode(old, true)) old.data = fresh.data;
    return;
  }
  if (old.hasAttribute("data-keep") || (isPaused && old.id === "alert-rows")) return;
  for (const { name, value } of fresh.attributes) {
    if (name !== "open" && old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  const elements = (parent) => new Map([...parent.children].filter((each) => each.id).map((each) => [each.id, each]));
  const known = elements(old);
  const wanted = elements(fresh);
  for (const [id, element] of known) if (!wanted.has(id)) element.remove();
  let cursor = old.firstChild;
  for (const child of [...fresh.childNodes]) {
    const match = child.id ? known.get(child.id) : !cursor?.id && cursor?.nodeName === child.nodeName && cursor;
    if (!match) {
      old.insertBefore(child, cursor);
      continue;
    }
    while (cursor && cursor !== match) {
      const passed = cursor;
      cursor = cursor.nextSibling;
      passed.remove();
    }
    if (cursor) cursor = cursor.nextSibling;
    else old.append(match);
    morph(match, child);
  }
  while (cursor) {
    const passed = cursor;
    cursor = cursor.nextSibling;
    passed.remove();
  }
}

let lastAnswer = new Date();

async function refresh() {
  let complaint = "";
  try {
    const address = `${location.origin}${location.pathname}?have=${$("model").dataset.version}`;
    const response = await fetch(address, { signal: AbortSignal.timeout(TIMEOUT_MS) });
    const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
    if (!response.ok || !fresh.getElementById("now")) throw new Error(`it answers with status ${response.status}`);
    localiseTimes(fresh);
    applyThreshold(fresh);
    for (const part of fresh.querySelectorAll("#now, #model")) morph($(part.id), part);
    applyFilters();
    lastAnswer = new Date();
  } catch (error) {
    const causes = { TimeoutError: "it does not answer", TypeError: "it cannot be reached" };
    complaint = `Down since ${clock(lastAnswer)}: ${causes[error.name] ?? error.message}. `;
    complaint += "What is below is from then. This page will come back by itself.";
  }
  setText($("outage"), complaint);
  document.body.classList.toggle("stale", complaint !== "");
  setTimeout(refresh, REFRESH_MS);
}

localiseTimes(document);
if (document.body.hasAttribute("data-live")) {
  setTimeout(refresh, REFRESH_MS);
  const showAge = () => setText($("age"), `Updated ${Math.round((new Date() - lastAnswer) / 1000)} s ago`);
  showAge();
  setInterval(showAge, 1000);
}
