// The console is a client of the /v1 routes. This part builds elements, calls the routes and words figures.
// Users' text only ever becomes a text node or an attribute's value, so nothing in it is markup.
const PATIENCE_MS = 20000;
let setup = null; // the answer of /v1/console

// Make an element. A function among the attributes listens for that event; null and false leave things out.
function h(tag, attributes, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value != null && value !== false) element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, ...children);
}

function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((each) => each != null && each !== false && each !== ""));
  return element;
}

const button = (text, click, attributes) => h("button", { type: "button", click, ...attributes }, text);
const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
const asText = (value) => (typeof value === "string" ? value : JSON.stringify(value ?? null));
const shortened = (text, most) => (text.length > most ? `${text.slice(0, most)}…` : text);
const theirs = (value, most = 80) => h("bdi", null, shortened(asText(value), most));
const grouped = (count) => count.toLocaleString("en-US");
const counted = (count, noun) => `${grouped(count)} ${noun}${count === 1 ? "" : "s"}`;
const joined = (parts, separator) => parts.flatMap((part, place) => (place ? [separator, part] : [part]));
const moment = (iso) => (iso ? h("time", { datetime: iso }, clock(new Date(iso))) : null);
const eventAddress = (key) => `#/events/${encodeURIComponent(key)}`;
const listAddress = (view, filters) => `#/${view}?${new URLSearchParams(filters)}`;

function percent(share) {
  if (share > 0.999) return ">99.9%";
  if (share < 0.0001) return "<0.01%";
  return `${share > 0.99 ? (100 * share).toFixed(1) : Number((100 * share).toPrecision(2))}%`;
}

// Write two shares with enough digits to tell them apart, or return null if they are as good as equal.
function percentsApart(before, after) {
  const forms = [percent, ...[1, 2].map((decimals) => (share) => `${(100 * share).toFixed(decimals)}%`)];
  const form = forms.find((each) => each(before) !== each(after));
  return form ? [form(before), form(after)] : null;
}

// A reading, with as many digits as its usual spread makes meaningful.
function figure(value, spread) {
  if (!(spread > 1e-6 && spread < 1e12) || Math.abs(value) >= 1e12) return String(Number(value.toPrecision(6)));
  return value.toLocaleString("en-US", { maximumFractionDigits: Math.max(2 - Math.floor(Math.log10(spread)), 0) });
}

// A browser may refuse to store anything, and then a preference lasts as long as the page.
function preference(name, value) {
  try {
    if (value !== undefined) localStorage.setItem(`streamnb.${name}`, value);
    return localStorage.getItem(`streamnb.${name}`);
  } catch {
    return null;
  }
}

class Refused extends Error {
  constructor(status, answer) {
    super(answer.message);
    Object.assign(this, { status, answer });
  }
}

// An id of 64 bits would lose its last digits as a number, and then name someone else.
const keepLongIds = (_, value, context) => (typeof value === "number" && /^-?\d{16,}$/.test(context?.source) ? context.source : value);

// GET a route, or POST a body to it. Paths are taken as relative to the page, so a proxy may put it under a prefix.
async function request(path, body, method = body ? "POST" : "GET") {
  const address = new URL(path.replace(/^\//, ""), location.origin + location.pathname);
  const post = body && { headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  let response, text;
  try {
    response = await fetch(address, { signal: AbortSignal.timeout(PATIENCE_MS), method, ...post });
    text = await response.text();
  } catch (error) {
    throw new Refused(0, { message: `the worker ${error.name === "TimeoutError" ? "does not answer" : "cannot be reached"}` });
  }
  if (response.status === 401 && setup) location.reload(); // to sign in again
  const isJson = response.headers.get("Content-Type")?.startsWith("application/json");
  const answer = isJson ? JSON.parse(text, keepLongIds) : { message: `the worker answers with status ${response.status}` };
  if (!response.ok) throw new Refused(response.status, answer);
  return { answer, headers: response.headers };
}

const call = async (path, body) => (await request(path, body)).answer;
const sentence = (text) => `${text[0].toUpperCase()}${text.slice(1).replace(/\.$/, "")}.`;

// Show a dialog, and resolve to the value that `build`'s content closes it with; to null on Escape.
function ask(title, build) {
  const dialog = $("dialog");
  const shown = async () => {
    let result = null;
    const close = (value) => {
      result = value;
      dialog.close();
    };
    fill(dialog, h("h2", { id: "dialog-title" }, title), build(close));
    dialog.showModal();
    await new Promise((resolve) => dialog.addEventListener("close", resolve, { once: true }));
    fill(dialog);
    return result;
  };
  return (ask.last = (ask.last ?? Promise.resolve()).then(shown));
}

const choices = (...buttons) => h("div", { class: "choices" }, buttons);
