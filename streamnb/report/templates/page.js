"use strict";
// The server renders everything. This filters lists, and keeps a live page up to date.
const $ = (id) => document.getElementById(id);
const REFRESH_MS = 2000;
const TIMEOUT_MS = 4000;
const READERS_OWN = ["open", "hidden"]; // attributes that a refresh leaves as they are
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

// The line that says what a search found. The server does not render it, so `morph` leaves it alone.
function matchesOf(input) {
  const id = `${input.id}-matches`;
  if (!$(id)) {
    const line = Object.assign(document.createElement("p"), { id, role: "status", className: "matches" });
    line.setAttribute("data-own", "");
    input.parentElement.append(line);
  }
  return $(id);
}

function applyFilters() {
  for (const input of document.querySelectorAll("[data-filters]")) {
    const wanted = input.value.trim().toLowerCase();
    const rows = [...$(input.dataset.filters).children];
    for (const row of rows) row.hidden = !row.textContent.toLowerCase().includes(wanted);
    const found = rows.filter((row) => !row.hidden).length;
    const all = rows.length.toLocaleString("en-US");
    setText(matchesOf(input), wanted ? `${found ? found.toLocaleString("en-US") : "None"} of these ${all} match.` : "");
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

// Replace only the characters that differ, so that a selection of the others stays.
function editText(node, text) {
  const old = node.data;
  const most = Math.min(old.length, text.length);
  let [head, tail] = [0, 0];
  while (head < most && old[head] === text[head]) head++;
  while (tail < most - head && old.at(-1 - tail) === text.at(-1 - tail)) tail++;
  node.replaceData(head, old.length - head - tail, text.slice(head, text.length - tail));
}

// Make `old` like `fresh` by changing only what differs. A node that stays keeps its selection, focus and scroll.
function morph(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.data !== fresh.data) editText(old, fresh.data);
    return;
  }
  if (old.hasAttribute("data-keep") || (isPaused && old.id === "alert-rows")) return;
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (READERS_OWN.includes(name) || old.getAttribute(name) === value) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  for (const own of old.querySelectorAll(":scope > [data-own]")) fresh.append(own.cloneNode(true));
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
const PLAIN_TITLE = document.title;

// A tab in the background shows only its title, so that names anything grave.
function showTitle() {
  const grave = $("outage").textContent ? "Down" : document.querySelector(".answer.bad strong")?.textContent;
  document.title = [grave, document.body.dataset.title, PLAIN_TITLE].filter(Boolean).join(" · ");
}

async function refresh() {
  let complaint = "";
  try {
    const address = `${location.origin}${location.pathname}?have=${$("model").dataset.version}`;
    const response = await fetch(address, { signal: AbortSignal.timeout(TIMEOUT_MS) });
    if (response.status === 401) return location.reload(); // to sign in again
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
  showTitle();
  setTimeout(refresh, REFRESH_MS);
}

localiseTimes(document);
if (document.body.hasAttribute("data-live")) {
  setTimeout(refresh, REFRESH_MS);
  const showAge = () => setText($("age"), `Updated ${Math.round((new Date() - lastAnswer) / 1000)} s ago`);
  showAge();
  showTitle();
  setInterval(showAge, 1000);
}
