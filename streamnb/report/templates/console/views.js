// Which view the address shows, the keys, and the poll that keeps it all current.
const LATEST_ALERTS = 5;
let currentView = null;
let lastList = null; // kept while one of its events is open, so that Back finds it as it was

// The status view is the server's. This adds the latest alerts, from the ledger.
const statusView = {
  keys: [],
  paint() {},
  async sync() {
    const parent = $("latest-alerts");
    try {
      // While they are pointed at, the rows hold still, unless one has been erased.
      const isHeld = parent?.matches(":hover, :focus-within") && parent.querySelector("li");
      if (!parent || (isHeld && (await presentLabels(this.keys)).size === new Set(this.keys).size)) return;
      const { items, total } = await pageOf(`/v1/alerts?limit=${LATEST_ALERTS}&reasons=true`);
      if (currentView !== this) return;
      this.keys = items.map((item) => item.key);
      const rows = items.map((item) => h("li", null, h("div", { class: "summary" }, eventSummary(item, h("span", { class: "state" }, stateInWords(item))))));
      const cut = total > rows.length && h("p", { class: "cut" }, `The newest ${rows.length} of ${grouped(total)}.`);
      const fresh = h("div", null, rows.length ? h("ul", { class: "rows" }, rows) : h("p", null, LISTS.alerts.none), cut);
      morph(parent.firstChild ?? parent.appendChild(h("div")), fresh);
    } catch {
      // The page says that the worker is down, and the next poll tries again.
    }
  },
};

function viewAt(address) {
  const [, name, key, query] = address.match(/^#\/([a-z]+)(?:\/([^?]*))?(?:\?(.*))?$/s) ?? [];
  if (name === "events" && key) {
    try {
      return new EventView(decodeURIComponent(key), lastList);
    } catch {
      return new EventView(key, lastList); // a % that someone typed
    }
  }
  if (!Object.hasOwn(LISTS, name)) return ((lastList = null), statusView);
  const isReturn = currentView instanceof EventView && lastList?.address === address;
  return (lastList = isReturn ? lastList : new ListView(name, new URLSearchParams(query)));
}

function showView() {
  const [left, list] = [currentView, lastList];
  currentView = viewAt(location.hash);
  $("status").hidden = currentView !== statusView;
  fill($("view"), currentView.root);
  if (currentView !== statusView) fill($("latest-alerts") ?? h("div")); // it would go stale
  const tab = `to-${currentView === statusView ? "status" : lastList?.name}`;
  for (const link of $("views").children) link.id === tab ? link.setAttribute("aria-current", "page") : link.removeAttribute("aria-current");
  document.body.dataset.title = currentView.title ?? "";
  showTitle();
  if (left) scrollTo(0, 0);
  if (left) currentView.focus?.();
  if (currentView === list) changesBehindRows++;
  currentView.sync();
}

function showSetup() {
  const { has, counts } = setup;
  const tabs = {
    alerts: [has.alerts, counts.unlabeled_alerts, "not labeled"],
    episodes: [has.episodes, counts.open_episodes, "still going"],
    review: [has.review, counts.review, "waiting"],
    failed: [counts.failed_labels > 0, counts.failed_labels, "labels"],
  };
  for (const [name, [isShown, count, meaning]] of Object.entries(tabs)) {
    const link = $(`to-${name}`);
    link.hidden = !isShown;
    link.title = count ? `${grouped(count)} ${meaning}` : "";
    setText(link.lastElementChild, count ? grouped(count) : "");
  }
  $("views").hidden = $("tools").hidden = false;
  $("sign-out").hidden = !has.sign_in;
}

function showKeys() {
  const rows = [
    ...setup.classes.slice(0, MOST_KEYED_CLASSES).map((label, place) => [String(place + 1), ["Label it ", asLabel(label)]]),
    ["0", "Take its label back"],
    ["u", "Undo, up to 100 times"],
    ["j k", "Next, previous"],
    ["Enter", "Open it"],
    ["Esc", "Back to the list"],
    ["m", "Label all that match"],
    ["n", "Show newer"],
    ["/", "Search"],
    ["s a e r", "Status, alerts, episodes, review"],
  ];
  const areOn = h("input", { type: "checkbox", checked: usesKeys, change: () => preference("keys", (usesKeys = areOn.checked) ? "on" : "off") });
  ask("Keys", (close) => [
    h("dl", { class: "keys" }, rows.map(([keys, meaning]) => [h("dt", null, keys.split(" ").map((key) => h("kbd", null, key))), h("dd", null, meaning)])),
    h("label", { class: "check" }, areOn, "Use these keys"),
    choices(button("Close", () => close(), { class: "primary", autofocus: true })),
  ]);
}

let usesKeys = preference("keys") !== "off"; // they can get in the way of speech input
const goTo = (name) => () => $(`to-${name}`).hidden || $(`to-${name}`).click();
const KEYS = {
  j: () => currentView.step?.(1),
  k: () => currentView.step?.(-1),
  0: () => currentView.give?.(null),
  u: () => undo(),
  m: () => currentView.labelAll?.(),
  n: () => currentView.load?.(),
  "/": () => ($("search") ?? $("find-id")).focus(),
  "?": showKeys,
  Escape: () => currentView.leave?.(),
  s: goTo("status"),
  a: goTo("alerts"),
  e: goTo("episodes"),
  r: goTo("review"),
};

function onKey(event) {
  const { key, target } = event;
  if (!currentView || !usesKeys || event.ctrlKey || event.metaKey || event.altKey || $("dialog").open) return;
  if (target.matches("input, select")) return key === "Escape" && target.blur();
  const label = /^[1-9]$/.test(key) ? setup.classes[key - 1] : undefined;
  const isOnRow = target.matches("#rows > li");
  let act = label === undefined ? KEYS[key] : () => currentView.give?.(label);
  if (isOnRow && key.startsWith("Arrow")) act = KEYS[{ ArrowDown: "j", ArrowUp: "k" }[key]];
  if (key === "Enter" && !target.matches("a, button, summary")) act = () => currentView.open?.();
  if (!act || (event.repeat && act !== KEYS.j && act !== KEYS.k)) return; // a key that is held must not label a whole list
  event.preventDefault();
  act();
}

async function poll() {
  // The status view says whether the config has [feedback], without which there is no console.
  if (!document.hidden && document.querySelector("[data-console]")) {
    const earlier = setup;
    setup = await call("/v1/console").catch(() => setup);
    if (setup && earlier) setup.classes = [...new Set([...earlier.classes, ...setup.classes])]; // a class keeps its key
    if (setup) showSetup();
    if (setup && !earlier) showView();
    else await currentView?.sync();
  }
  setTimeout(poll, setup ? REFRESH_MS : FOLLOW_MS);
}

$("me").value = preference("name") ?? "";
$("me").addEventListener("input", () => preference("name", $("me").value));
$("me").addEventListener("keydown", ({ key, target }) => key === "Enter" && target.blur());
$("find").addEventListener("submit", (event) => {
  event.preventDefault();
  if ($("find-id").value.trim()) location.hash = eventAddress($("find-id").value.trim());
  $("find").reset();
  $("find-id").blur();
});
$("help").addEventListener("click", showKeys);
$("sign-out").addEventListener("click", () => request("/v1/session", null, "DELETE").then(() => location.reload(), (error) => trouble(`You are still signed in: ${error.message}.`)));
hasRoomForCard.addEventListener("change", () => lastList?.showCard());
addEventListener("hashchange", () => setup && showView());
addEventListener("keydown", onKey);
poll();
