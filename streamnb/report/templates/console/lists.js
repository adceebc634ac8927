// The lists: alerts, episodes, the review queue, and labels that were not applied.
// A list never moves by itself under someone's hand. Its rows change in place, and newer ones are offered by a button.
const PAGE = 50;
const MOST_POLLED = 200; // rows, around those in sight
const TYPING_MS = 300;
const LONGEST_QUERY = 4000;
const PERIODS = { "Any time": "", "Last hour": "3600", "Last 24 hours": "86400", "Last 7 days": "604800" };
const API_FILTERS = ["q", "labeled", "label", "since", "until", "where", "episode", "fold"];
const hasRoomForCard = matchMedia("(min-width: 980px)");

function summaryOf(item) {
  const texts = textsOf(item).map(([, text]) => shortened(text.trim(), 300));
  const category = Object.keys(setup.features).map((name) => setup.features[name] === "categorical" && item.event?.[name]).find(Boolean); // such as its author
  if (texts.length) return h("p", { class: "excerpt" }, category && h("span", { class: "soft" }, theirs(category, 30), " · "), h("bdi", null, texts.join(" — ")));
  const reasons = reasonsOf(item);
  const fields = fieldsOf(item.event ?? {}).filter(([path]) => path !== setup.id_field && path !== setup.time_field);
  return h("p", { class: "excerpt" }, reasons.length ? joined(reasons, "; ") : joined(fields.slice(0, 6).map(([path, value]) => theirs(`${path} ${asText(value)}`)), ", "));
}

function eventSummary(item, state) {
  return [
    h("div", { class: "line tight" },
      item.score != null && h("b", { class: "score" }, percent(item.score)),
      h("a", { href: eventAddress(item.key), class: "open" }, theirs(item.id, 60)),
      h("span", { class: "soft" }, moment(item.time)),
      item.fold && h("span", { class: "badge plain" }, copiesOf(item.fold)),
      state),
    summaryOf(item),
  ];
}

function episodeSummary(item) {
  const group = Object.entries(item.group ?? {}).map(([name, value]) => [theirs(name), " ", theirs(value ?? "unknown")]);
  const isSensor = item.kind === "sensor";
  const faults = item.reasons.filter((each) => each.fault).map((each) => [theirs(each.feature), ` is ${each.fault === "stuck" ? "stuck" : "giving no readings"}`]);
  const features = item.reasons.filter((each) => !each.fault).map((each) => theirs(each.feature));
  const alerts = [counted(item.alerts, "alert"), item.labeled > 0 && `, ${grouped(item.labeled)} labeled`, `, up to ${percent(item.peak_score)}`];
  const address = item.alerts ? listAddress("alerts", { episode: item.episode }) : "#/";
  return [
    h("div", { class: "line" },
      h("a", { href: address, class: "open" }, h("b", null, group.length ? joined(group, ", ") : isSensor ? "A sensor failed" : "A run of alerts")),
      h("span", { class: item.state === "open" ? "badge" : "badge plain" }, item.state === "open" ? "Still going" : "Over"),
      item.first && h("span", { class: "soft" }, moment(item.first), item.last !== item.first && [" to ", moment(item.last)])),
    h("p", { class: "excerpt" }, joined([...faults, item.alerts > 0 && alerts, features.length > 0 && ["mainly for ", joined(features, ", ")]].filter(Boolean), "; ")),
  ];
}

function failureSummary(item) {
  return [
    h("div", { class: "line" }, asLabel(item.label), " for ", h("a", { href: eventAddress(item.key), class: "open" }, theirs(item.key)), item.by && h("span", null, "by ", theirs(item.by)), h("span", { class: "soft" }, moment(item.time))),
    h("p", { class: "excerpt" }, theirs(sentence(item.message), 400)),
  ];
}

const LISTS = {
  alerts: { title: "Alerts", path: "/v1/alerts", noun: "alert", summary: eventSummary, hasEvents: true, none: "No alerts yet. They will appear here as they are raised." },
  review: { title: "Review", path: "/v1/review", noun: "item", summary: eventSummary, hasEvents: true, none: "Nothing is waiting for review." },
  episodes: { title: "Episodes", path: "/v1/episodes", noun: "episode", summary: episodeSummary, none: "No episodes yet. One opens when alerts come close together." },
  failed: { title: "Labels that were not applied", path: "/v1/labels/failed", noun: "label", summary: failureSummary, isPlain: true, none: "Every label has been applied." },
};

// Fetch a page of any list. The queue's route is older than the others, and has its paging in headers.
async function pageOf(path) {
  const { answer, headers } = await request(path);
  if (!Array.isArray(answer)) return answer;
  const total = headers.get("X-Total-Count");
  return { items: answer, next: headers.get("Link")?.match(/<([^>]+)>; *rel="next"/)?.[1] ?? null, total: total === null ? null : Number(total) };
}

// Ask for the present labels of some events, by key. One that is erased or expired is absent.
async function presentLabels(keys) {
  const found = new Map();
  for (let start = 0; start < keys.length; ) {
    const query = new URLSearchParams();
    for (let size = 0; start < keys.length && size < 100 && String(query).length < LONGEST_QUERY; size++) query.append("key", keys[start++]);
    for (const each of (await call(`/v1/labels?${query}`)).items) found.set(each.key, each);
  }
  return found;
}

// The form above a list. It edits `filters`, the parameters of the list's address, and calls `changed`.
function filterForm(name, filters, changed) {
  const set = (values) => {
    for (const [key, value] of Object.entries(values)) value ? filters.set(key, value) : filters.delete(key);
    showChips();
    changed();
  };
  const select = (title, options, chosen, choose) =>
    h("select", { "aria-label": title, change: ({ target }) => choose(options[target.selectedIndex][1]) }, options.map(([text, value]) => h("option", { selected: chosen(value) }, text)));
  let typing;
  const search = h("input", { type: "search", id: "search", value: filters.get("q"), "aria-label": "Search", placeholder: "Search", autocomplete: "off" });
  const searchNow = () => (clearTimeout(typing), search.value.trim() !== (filters.get("q") ?? "") && set({ q: search.value.trim() }));
  search.addEventListener("input", () => (clearTimeout(typing), (typing = setTimeout(searchNow, TYPING_MS))));
  const states = [["All", {}], ["Not labeled", { labeled: "false" }], ["Labeled", { labeled: "true" }]];
  if (name === "alerts") states.push(...setup.classes.map((label) => [`Labeled ${shortened(label, 30)}`, { label }]));
  const isState = (value) => ["labeled", "label"].every((key) => (value[key] ?? null) === filters.get(key));
  const state = name !== "review" && select("Which to show", states, isState, (value) => set({ labeled: null, label: null, ...value }));
  const period = select("Period", Object.entries(PERIODS), (value) => value === (filters.get("within") ?? ""), (within) => set({ within, since: null, until: null }));

  const more = async () => {
    const inputs = { since: { type: "datetime-local", step: 1 }, until: { type: "datetime-local", step: 1 }, field: { list: "field-names", autofocus: true }, value: {} };
    for (const key in inputs) inputs[key] = h("input", { id: `filter-${key}`, autocomplete: "off", ...inputs[key] });
    const field = (title, key) => h("label", { class: "field" }, title, inputs[key]);
    const isApplied = await ask("Filter by a field or a time", (close) =>
      h("form", { submit: (event) => (event.preventDefault(), close(true)) },
        h("div", { class: "pair" }, field("Field", "field"), field("is exactly", "value"), field("From", "since"), field("Until", "until")),
        h("datalist", { id: "field-names" }, Object.keys(setup.features).slice(0, 200).map((each) => h("option", { value: each }))),
        choices(h("button", { class: "primary" }, "Filter"), button("Cancel", () => close(false)))));
    if (!isApplied) return;
    if (inputs.field.value.trim()) filters.append("where", `${inputs.field.value.trim()}=${inputs.value.value}`);
    const times = ["since", "until"].filter((key) => inputs[key].value).map((key) => [key, new Date(inputs[key].value).toISOString()]);
    if (times.length) period.selectedIndex = 0;
    set({ ...Object.fromEntries(times), ...(times.length && { within: null }) });
  };

  const chips = h("div", { class: "chips" });
  const wording = {
    where: (value) => theirs(value.replace("=", " is ")),
    since: (value) => ["From ", moment(value)],
    until: (value) => ["Until ", moment(value)],
    episode: () => "One episode",
    fold: () => "Near-copies of one text",
  };
  function showChips() {
    const chip = ([key, value]) => button([h("span", { class: "unseen" }, "Remove the filter: "), wording[key](value), h("span", { "aria-hidden": "true" }, " ×")], () => {
      filters.delete(key, value);
      set({});
      search.focus();
    }, { class: "chip" });
    fill(chips, [...filters].filter(([key]) => Object.hasOwn(wording, key)).map(chip));
  }
  showChips();
  const submit = (event) => (event.preventDefault(), searchNow(), search.blur());
  return h("form", { class: "filters", role: "search", "aria-label": "Filters", submit }, search, state, period, button("More…", more, { "aria-label": "More filters" }), chips);
}

class ListView {
  constructor(name, filters) {
    Object.assign(this, { name, filters, kind: LISTS[name], title: LISTS[name].title, rows: [], selected: null, card: null });
    this.isOneAtATime = name === "review" && filters.get("as") !== "list";
    this.heading = h("h2", { tabindex: -1 }, this.title);
    this.count = h("span", { class: "soft", role: "status", id: "list-count" });
    this.newer = button("Newer", () => this.load(), { class: "newer", hidden: true });
    this.all = button("Label all…", () => this.labelAll(), { hidden: true, id: "label-all", "aria-keyshortcuts": "m" });
    this.list = h("ul", { class: "rows", id: "rows", "aria-label": this.title, hidden: true });
    this.message = h("div", { class: "card empty", id: "list-message", hidden: true });
    this.more = button("Show more", () => this.loadMore(), { class: "more", hidden: true });
    this.pane = h("div", { class: "pane" });
    const layout = this.isOneAtATime ? "single" : this.kind.hasEvents ? "split" : "";
    this.root = h("section", { class: `listing ${layout}` },
      h("div", { class: "line top" }, this.heading, this.count, h("span", { class: "end" }, this.newer, name === "review" && this.modeLink(), this.all)),
      !this.kind.isPlain && filterForm(name, filters, () => this.refilter()),
      this.message,
      h("div", { class: "columns" }, h("div", { hidden: this.isOneAtATime }, this.list, this.more), this.pane));
    this.load();
  }

  get address() {
    return String(this.filters) ? listAddress(this.name, this.filters) : `#/${this.name}`;
  }

  // Its rows are about to be replaced, so a key must not label one.
  get isLoading() {
    return this.root.hasAttribute("aria-busy");
  }

  get isFiltered() {
    return [...API_FILTERS, "within"].some((key) => this.filters.has(key));
  }

  modeLink() {
    return button(this.isOneAtATime ? "As a list" : "One at a time", () => {
      const filters = new URLSearchParams(this.filters);
      this.isOneAtATime ? filters.set("as", "list") : filters.delete("as");
      location.hash = listAddress(this.name, filters);
    });
  }

  refilter() {
    if (currentView !== this) return;
    history.replaceState(null, "", this.address);
    this.load();
  }

  firstPage(limit, { reasons } = {}) {
    const query = new URLSearchParams([...this.query, ["limit", limit]]);
    if (reasons) query.set("reasons", "true");
    if (this.name === "review" && !query.has("fold")) query.set("folded", "true");
    return pageOf(`${this.kind.path}?${query}`);
  }

  async load() {
    const mine = (this.latest = {});
    const query = new URLSearchParams([...this.filters].filter(([key]) => API_FILTERS.includes(key)));
    if (this.filters.has("within")) query.set("since", String(Date.now() - 1000 * this.filters.get("within")));
    this.query = query;
    this.root.setAttribute("aria-busy", "true");
    const page = await this.firstPage(PAGE, { reasons: this.kind.hasEvents }).catch((error) => error);
    if (mine !== this.latest) return;
    this.root.removeAttribute("aria-busy");
    const focused = document.activeElement;
    this.error = page instanceof Error ? page : null;
    this.rows = [];
    fill(this.list);
    this.newer.hidden = true;
    this.total = page.total ?? null;
    this.append(this.error ? { items: [], next: null } : page);
    this.select(this.rows[0] ?? null);
    if (currentView === this && !focused.getClientRects().length) this.focus();
  }

  async loadMore() {
    if (!this.next || this.loading) return this.loading;
    const mine = this.latest;
    const first = this.rows.length;
    this.loading = pageOf(this.next).then(
      (page) => {
        if (mine !== this.latest) return;
        const hadFocus = document.activeElement === this.more;
        this.append(page);
        if (hadFocus && this.rows[first]) this.select(this.rows[first], true);
      },
      (error) => trouble(`No more could be loaded: ${error.message}.`),
    );
    await this.loading;
    this.loading = null;
  }

  append({ items, next }) {
    const wanted = items.filter((each) => !(this.name === "review" && onTheirWay.get(each.key)?.label));
    const rows = wanted.map((each) => this.row(this.kind.hasEvents ? asItem(each) : each));
    this.rows.push(...rows);
    this.list.append(...rows.map((row) => row.root));
    this.next = next;
    this.paint();
  }

  row(item) {
    const state = h("span", { class: "state" });
    const [buttons, paintButtons] = this.kind.isPlain || item.alerts === 0 ? [] : labelButtons(item, (label) => labelItem(item, label), { isInRow: true });
    const summary = h("div", { class: "summary" }, this.kind.summary(item, state));
    const row = { item, summary, root: h("li", { tabindex: -1 }, summary, buttons) };
    row.paint = () => {
      paintButtons?.();
      if (!this.kind.hasEvents) return;
      paintState(state, item);
      row.root.classList.toggle("done", presentLabel(item) !== null);
    };
    row.root.addEventListener("focusin", () => this.select(row));
    summary.addEventListener("click", (event) => {
      if (event.ctrlKey || event.metaKey || event.shiftKey || !getSelection().isCollapsed) return;
      event.preventDefault();
      this.select(row);
      if (!(this.kind.hasEvents && hasRoomForCard.matches)) this.open();
    });
    return row;
  }

  paint() {
    for (const row of this.rows) row.paint();
    this.card?.paint();
    const { rows, kind } = this;
    const total = this.total ?? (this.next ? null : rows.length);
    let count = total === null ? `The newest ${grouped(rows.length)}, of more` : counted(total, kind.noun);
    if (this.next && total > rows.length) count = `The newest ${grouped(rows.length)} of ${grouped(total)}`;
    if (this.isOneAtATime) count = `${grouped(rows.indexOf(this.selected) + 1)} of ${total === null ? `over ${grouped(rows.length)}` : grouped(total)}`;
    setText(this.count, rows.length ? count : "");
    this.list.hidden = !rows.length;
    this.more.hidden = !this.next;
    this.all.hidden = !(kind.hasEvents && rows.length) || (this.isOneAtATime && !this.isFiltered);
    const text = this.error ? `This list could not be loaded: ${this.error.message}.` : this.isFiltered ? "Nothing matches these filters." : kind.none;
    this.message.hidden = rows.length > 0 || this.next === undefined;
    if (!this.message.hidden && this.message.firstChild?.textContent !== text) {
      const clear = this.isFiltered && h("a", { class: "button", href: listAddress(this.name, this.isOneAtATime || this.name !== "review" ? {} : { as: "list" }) }, "Clear the filters");
      fill(this.message, h("p", { role: "status" }, text), this.error && button("Try again", () => this.load()), clear);
    }
  }

  select(row, takesFocus = false) {
    if (row !== this.selected || !row) {
      this.selected?.root.removeAttribute("aria-current");
      row?.root.setAttribute("aria-current", "true");
      this.selected = row;
      this.showCard();
      this.paint();
    }
    if (takesFocus) this.focus();
  }

  showCard() {
    const item = this.kind.hasEvents && (this.isOneAtATime || hasRoomForCard.matches) && this.selected?.item;
    const skip = this.isOneAtATime && button(["Skip ", h("kbd", { "aria-hidden": "true" }, "j")], () => this.step(1), { class: "quiet", "aria-keyshortcuts": "j" });
    this.card = item ? new EventCard(item, (label) => this.give(label), skip) : null;
    fill(this.pane, this.card?.root);
    this.pane.scrollTop = 0;
    // Someone who holds a key down passes many rows, and only the one at which they stop is looked up.
    clearTimeout(this.lookup);
    this.lookup = setTimeout(() => this.card?.load(), 40);
  }

  focus() {
    if (!this.selected) return this.heading.focus({ preventScroll: true });
    (this.isOneAtATime ? this.card.heading : this.selected.root).focus({ preventScroll: true });
    (this.isOneAtATime ? this.card.heading : this.selected.root).scrollIntoView({ block: "nearest" });
  }

  // Move by one row, or to the next that `isWanted`. The queue starts again at its end, with what was skipped or is new.
  async step(by, isWanted = (row) => !this.isOneAtATime || presentLabel(row.item) === null) {
    const find = () => {
      const place = this.rows.indexOf(this.selected);
      return by > 0 ? this.rows.slice(place + 1).find(isWanted) : this.rows[place - 1];
    };
    if (!find() && by > 0) await this.loadMore();
    if (find()) this.select(find(), true);
    else if (by > 0 && this.isOneAtATime) await this.load();
    if (this.rows.length - this.rows.indexOf(this.selected) < 5) this.loadMore();
  }

  // Label the selected item. A first label moves on to the next that lacks one; a correction stays, to be seen.
  async give(label) {
    const item = this.selected?.item;
    if (!item || this.kind.isPlain || item.alerts === 0 || this.isLoading) return;
    const movesOn = label !== null && this.kind.hasEvents && (this.isOneAtATime || presentLabel(item) === null);
    if ((await labelItem(item, label)) && movesOn) this.step(1, (row) => presentLabel(row.item) === null);
  }

  labelAll() {
    if (this.all.hidden) return;
    const filter = { ...Object.fromEntries(this.query), where: this.query.getAll("where") };
    if (filter.labeled) filter.labeled = filter.labeled === "true";
    if (!filter.where.length) delete filter.where;
    const things = this.name === "alerts" ? "alerts" : "events in the queue";
    labelMany(`Label all ${things}${this.isFiltered ? " that match" : ""}`, { list: this.name, filter });
  }

  open() {
    if (this.selected) location.hash = this.selected.root.querySelector("a.open").getAttribute("href");
  }

  async returnTo(item) {
    const find = () => this.rows.find((row) => row.item.key === item.key);
    if (!find() && this.name === "review") await this.load();
    if (find()) this.select(find(), true);
  }

  // Bring the rows up to date in place: labels that others gave, and events that were erased.
  async sync() {
    if (this.isLoading) return;
    const isCostly = this.query.has("q") || this.query.has("where");
    if (this.error ? this.error.status === 0 || this.error.status >= 500 : !this.rows.length && !isCostly) return this.load();
    const mine = this.latest;
    try {
      if (this.kind.hasEvents) await this.syncEvents();
      if (isCostly && this.kind.hasEvents) return;
      const page = await this.firstPage(this.kind.hasEvents ? 1 : Math.min(Math.max(this.rows.length, PAGE), 1000));
      if (mine !== this.latest) return;
      const identity = (item) => (this.name === "episodes" ? item.episode : `${item.time} ${item.key}`);
      const [newest] = page.items;
      this.newer.hidden = !newest || this.isOneAtATime || this.rows.some((row) => identity(row.item) === identity(newest));
      if (this.kind.hasEvents) return;
      const fresh = new Map(page.items.map((item) => [identity(item), item]));
      for (const row of [...this.rows]) {
        const item = fresh.get(identity(row.item));
        if (item && JSON.stringify(item) !== JSON.stringify(row.item)) fill(row.summary, this.kind.summary((row.item = item)));
        else if (!item && (!page.next || this.newer.hidden)) this.remove(row);
      }
    } catch {
      // The page says that the worker is down, and the next poll tries again.
    }
  }

  async syncEvents() {
    const given = labelsGiven;
    const inSight = this.rows.findIndex((row) => (this.isOneAtATime ? row === this.selected : row.root.getBoundingClientRect().bottom > 0));
    const start = Math.max(inSight - MOST_POLLED / 2, 0);
    const rows = [...new Set([...this.rows.slice(start, start + MOST_POLLED), this.selected])].filter(Boolean);
    const fold = this.selected?.item.fold;
    const present = await presentLabels([...rows.map((row) => row.item), ...(fold?.variants ?? [])].map((each) => each.key));
    for (const row of rows.filter((each) => this.rows.includes(each))) {
      if (!present.has(row.item.key)) this.remove(row);
      else if (given === labelsGiven) notePresent(row.item, present.get(row.item.key));
    }
    if (fold) fold.variants = fold.variants.filter((each) => present.has(each.key));
    this.paint();
    this.card?.load();
  }

  remove(row) {
    const place = this.rows.indexOf(row);
    const hadFocus = [row.root, this.pane].some((each) => each.contains(document.activeElement));
    this.rows.splice(place, 1);
    row.root.remove();
    dropProgressOf(row.item.key);
    if (this.total) this.total--;
    if (row === this.selected) this.select(this.rows[place] ?? this.rows.at(-1) ?? null, hadFocus);
    this.paint();
  }
}
