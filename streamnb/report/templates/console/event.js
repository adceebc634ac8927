// One event: its buttons, its state, and the card that shows it whole.
const MOST_KEYED_CLASSES = 9;
const MOST_CLASSES_IN_A_ROW = 4;
const SHOWN_CHARACTERS = 3000;
const RELOOK_MS = 20000;
const SHOWN_ROWS = 8;
const FLAGS = {
  warming_up: "The model had few labels",
  no_evidence: "The model knew nothing about it",
  new_group: "Its group was new",
};

const presentLabel = (item) => (onTheirWay.get(item.key) ?? item).label;
const harmlessClasses = () => setup.classes.filter((each) => !setup.alert_classes.includes(each));
const asItem = (answer) => ({ ...answer, seen: answer.label, changesKnown: changesBehindRows });

const textsOf = (item) => Object.entries(item.texts ?? {}).filter(([, text]) => text.trim());

// List a document's values as [path, value].
function fieldsOf(value, path = "") {
  const isNested = value && typeof value === "object" && !Array.isArray(value);
  return isNested ? Object.entries(value).flatMap(([name, inner]) => fieldsOf(inner, path ? `${path}.${name}` : name)) : [[path, value]];
}

const reasonsOf = (item) => (item.reasons ?? []).map((each) => theirs(each, 200));

// A row has room for few classes. Of many, it offers to clear the event, or to agree with the model.
function classesOffered(item, isInRow) {
  if (!isInRow || setup.classes.length <= MOST_CLASSES_IN_A_ROW) return setup.classes.slice(0, MOST_KEYED_CLASSES);
  return [...new Set([harmlessClasses().length === 1 && harmlessClasses()[0], item.prediction])].filter(Boolean);
}

// The buttons that label an item, and a function that brings them up to date. `give` is called with the label.
function labelButtons(item, give, { isInRow = false, extra = null }) {
  const root = h("div", { class: "verdicts" });
  const classButton = (label, place) => {
    const reach = reachOf(item, label);
    const key = isInRow ? null : String(place + 1);
    const text = [theirs(label, 24), reach > 1 && h("small", null, ` ×${grouped(reach)}`), key && h("kbd", { "aria-hidden": "true" }, key)];
    const name = `Label ${reach > 1 ? `${reach} copies of ` : ""}${item.key ? shortened(asText(item.id), 40) : "the episode"} as ${label}`;
    return button(text, () => give(label), { "aria-label": name, "aria-keyshortcuts": key, class: setup.alert_classes.includes(label) ? "alarming" : null });
  };
  const giveAnother = async () => {
    const label = await askForClass();
    if (label) give(label);
  };
  const takeBack = !isInRow && button(["Take back ", h("kbd", { "aria-hidden": "true" }, "0")], () => give(null), { class: "quiet", "aria-keyshortcuts": "0" });
  let buttons = new Map();
  let known = null; // how many classes there were when the buttons were made
  const paint = () => {
    if (known !== setup.classes.length) {
      known = setup.classes.length;
      buttons = new Map(classesOffered(item, isInRow).map((label, place) => [label, classButton(label, place)]));
      const mayLackOne = buttons.size < known || (!setup.has.fixed_classes && (!isInRow || known < 2));
      fill(root, [...buttons.values()], mayLackOne && button("Other…", giveAnother, { class: "quiet" }), extra, takeBack);
    }
    if (item.key) for (const [label, each] of buttons) each.setAttribute("aria-pressed", label === presentLabel(item));
    if (takeBack) takeBack.hidden = presentLabel(item) === null;
  };
  return [root, paint];
}

function stateInWords(item) {
  const label = presentLabel(item);
  if (onTheirWay.has(item.key)) return label === null ? "taking back…" : `${shortened(label, 40)}, learning…`;
  if (label === null) return item.isMeanwhile ? "taken back meanwhile" : "";
  return `✓ ${shortened(label, 40)}${item.by ? ` by ${shortened(item.by, 40)}` : ""}${item.isMeanwhile ? ", meanwhile" : ""}`;
}

function paintState(element, item) {
  setText(element, stateInWords(item));
  element.classList.toggle("meanwhile", Boolean(item.isMeanwhile) && !onTheirWay.has(item.key));
}

// Take in what the worker says of an item's label. Unless that is this person's doing, `seen` stays as it was.
function notePresent(item, { label, by }) {
  if (onTheirWay.has(item.key)) return;
  const isOwn = item.changesKnown !== changesBehindRows && (label === null || (by ?? undefined) === me());
  if (isOwn) item.seen = label;
  Object.assign(item, { label, by, isMeanwhile: label !== item.seen, changesKnown: changesBehindRows });
}

// Show the first few rows, with a button for the others.
function firstRows(parent, rows, make) {
  const more = button(`Show all ${grouped(rows.length)}`, () => {
    parent.append(...rows.slice(SHOWN_ROWS).map(make));
    parent.tabIndex = -1;
    parent.focus({ preventScroll: true });
    more.remove();
  }, { class: "quiet" });
  return [fill(parent, rows.slice(0, SHOWN_ROWS).map(make)), rows.length > SHOWN_ROWS && more];
}

function textPart(name, text, now) {
  const marked = (shown) => withWordsMarked(shown, now?.words?.[name] ?? [], now?.toward);
  const body = h("div", { class: "text", dir: "auto" }, marked(shortened(text, SHOWN_CHARACTERS)));
  const more = button(`Show all ${counted(text.length, "character")}`, () => (fill(body, marked(text)), more.remove()), { class: "quiet" });
  return h("section", null, h("h3", null, theirs(name)), body, text.length > SHOWN_CHARACTERS && more);
}

function readingRow({ feature, value, low, high }) {
  const hasRange = typeof value === "number" && low != null && high != null;
  const side = !hasRange ? "" : value < low ? "low" : value > high ? "high" : "";
  const spread = hasRange ? high - low : 0;
  const dot = h("i");
  // The usual range is the middle third of the gauge.
  if (hasRange) dot.style.left = `${Math.min(Math.max(spread ? (100 * (1 + (value - low) / spread)) / 3 : 50 + 50 * Math.sign(value - low), 1), 99)}%`;
  return h("li", { class: side && "unusual" },
    theirs(feature),
    h("b", null, typeof value === "number" ? figure(value, spread) : "missing", side && ` ${side}`),
    hasRange && [h("span", { class: "gauge", "aria-hidden": "true" }, dot), h("span", { class: "soft" }, `usually ${figure(low, spread)} to ${figure(high, spread)}`)]);
}

function fieldRow([path, value]) {
  const isName = (typeof value === "string" && value && value.length <= 200) || Number.isInteger(value);
  const isShared = isName && path !== setup.id_field && path !== setup.time_field && !path.includes("=");
  const where = `${path}=${value}`;
  const about = `${shortened(path, 40)} is ${shortened(asText(value), 40)}`;
  return h("li", null, h("span", { class: "soft" }, theirs(path)), h("span", { class: "text" }, theirs(value, SHOWN_CHARACTERS)),
    isShared && h("span", { class: "also" },
      setup.has.alerts && h("a", { href: listAddress("alerts", { where }), "aria-label": `Alerts where ${about}` }, "Alerts"),
      button("Label all…", () => labelMany(["Label every event whose ", theirs(path), " is ", theirs(value)], { where: [where] }), { class: "link", "aria-label": `Label all where ${about}` })));
}

const copiesOf = (fold) => `${grouped(fold.size)} ${fold.exact < fold.size ? "near-copies" : "copies"}`;

function foldPart(fold) {
  const unshown = fold.size - fold.exact - fold.variants.reduce((sum, each) => sum + each.count, 0);
  return h("section", { class: "fold" },
    h("h3", null, copiesOf(fold), fold.exact < fold.size && `, ${grouped(fold.exact)} with exactly this text`),
    fold.variants.length > 0 && h("ul", { class: "variants" }, fold.variants.map((each) =>
      h("li", null, h("span", { class: "text", dir: "auto" }, withDifferencesMarked(fold.text, each.text)), each.count > 1 && h("small", null, `×${grouped(each.count)}`)))),
    h("p", null, unshown > 0 && `${grouped(unshown)} more have other wordings. `, h("a", { href: listAddress("review", { fold: fold.id, as: "list" }) }, `List all ${grouped(fold.size)}`)));
}

function scorePart(item, now) {
  const watched = setup.alert_classes;
  const isAllButOne = watched.length > 2 && harmlessClasses().length === 1;
  const about = isAllButOne ? `not ${harmlessClasses()[0]}` : watched.length ? watched.join(" or ") : item.prediction;
  const notes = (item.flags ?? []).map((flag) => FLAGS[flag]).filter(Boolean);
  if (item.stuck) notes.push(`Stuck, and so left out: ${item.stuck.join(", ")}`);
  if (item.novel) notes.push(`Far outside anything seen: ${item.novel.join(", ")}`);
  const reasons = reasonsOf(item);
  const terms = item.weighed ?? [];
  const strongest = Math.max(...terms.map((each) => Math.abs(each.weight)));
  const weighed = [[1, "for"], [-1, "against"]].flatMap(([sign, side]) => {
    const named = ({ feature, value }) => theirs(setup.text_fields.includes(feature) && value ? `“${value}”` : feature);
    const names = terms.filter((each) => sign * each.weight > 0.15 * strongest).slice(0, 4).map(named);
    return names.length ? [[`${side}: `, joined(names, ", ")]] : [];
  });
  const score = (when, share, name) => h("div", null, h("span", { class: "soft" }, when), h("strong", null, percent(share)), " likely ", theirs(name ?? "", 60));
  return h("section", { class: "why" },
    h("div", { class: "scores" },
      item.score == null ? h("div", { class: "soft" }, "No score was kept from when it came.") : score("When it came", item.score, about),
      now?.score != null && score("By the model now", now.score, watched.length ? about : now.toward)),
    watched.length > 1 && item.prediction && h("p", null, "The likeliest class was ", asLabel(item.prediction), "."),
    reasons.length > 0 && [h("h3", null, "Why"), h("ul", null, reasons.map((each) => h("li", null, each)))],
    weighed.length > 0 && h("p", null, "Weighed when it came, ", joined(weighed, "; "), "."),
    notes.map((each) => h("p", null, theirs(each, 300), ".")));
}

function labelsPart(labels) {
  const row = ({ label, by, time }) => h("li", null, label === null ? "Taken back" : asLabel(label), by && [" by ", theirs(by)], time && h("span", { class: "soft" }, " · ", moment(time)));
  return h("section", { class: "history" }, h("h3", null, "Labels, latest first"), labels.length ? firstRows(h("ul"), [...labels].reverse(), row) : h("p", null, "None yet."));
}

// An event, whole. It shows what its list knew at once, and the rest when the worker has answered.
class EventCard {
  constructor(item, give, extra) {
    this.item = item;
    [this.buttons, this.paintButtons] = labelButtons(item, give, { extra });
    this.heading = h("h2", { tabindex: -1 }, h("a", { href: eventAddress(item.key) }, theirs(item.id, 200)));
    this.state = h("span", { class: "state" });
    this.parts = Object.fromEntries(["content", "score", "fields", "labels"].map((name) => [name, h("div")]));
    this.shown = {};
    const episode = item.episode != null && h("a", { href: listAddress("alerts", { episode: item.episode }), class: "soft" }, "Its episode");
    this.root = h("article", { class: "card event", "aria-label": "The event" },
      h("div", { class: "line" }, this.heading, item.alert && h("span", { class: "badge" }, "Alert"), h("span", { class: "soft" }, moment(item.time)), episode, this.state),
      this.buttons, Object.values(this.parts));
    this.show(null);
  }

  paint() {
    this.paintButtons();
    paintState(this.state, this.item);
  }

  // Rebuild only the parts whose data has changed, so that a selection or the focus in the others stays.
  show(detail) {
    const { item } = this;
    const now = detail?.now;
    item.scoreNow = now?.score ?? item.scoreNow;
    const texts = textsOf(detail?.event ? detail : item);
    const readings = [...(now?.readings ?? [])].sort((a, b) => Math.abs(b.weight) - Math.abs(a.weight));
    const taken = new Set([setup.id_field, ...readings.map((each) => each.feature)]);
    const fields = fieldsOf(detail?.event ?? item.event ?? {}).filter(([path, value]) => !taken.has(path) && !texts.some(([, text]) => text === value));
    // A listed item's own `because` is what its reasons put in words. Any other's reasons may be by today's model.
    const told = { ...item, reasons: item.reasons ?? detail?.reasons, weighed: item.because ? null : detail?.prediction?.because };
    const labels = detail?.labels;
    this.isLoaded = Boolean(labels);
    const update = (name, data, build) => {
      if (this.shown[name] !== JSON.stringify(data)) fill(this.parts[name], build());
      this.shown[name] = JSON.stringify(data);
    };
    update("content", [Boolean(now), texts, labels?.length, item.fold], () => {
      const parts = texts.map(([name, text]) => textPart(name, text, now));
      const key = parts.some((part) => part.querySelector("mark")) &&
        h("p", { class: "key" }, h("mark", { class: "for" }, "Points to ", theirs(now.toward, 40)), " ", h("mark", { class: "against" }, "Points away"));
      return [parts, key, item.fold && foldPart(item.fold), readings.length > 0 && h("section", null, h("h3", null, "Readings"), firstRows(h("ul", { class: "readings" }), readings, readingRow))];
    });
    update("score", [now && percent(now.score), now?.toward, told.reasons, told.weighed], () => scorePart(told, now));
    update("fields", [Boolean(detail), fields], () => detail && fields.length > 0 && h("section", null, h("h3", null, "Other fields"), firstRows(h("ul", { class: "fields" }), fields, fieldRow)));
    update("labels", [labels, detail?.complaint], () => (labels ? labelsPart(labels) : detail?.complaint && h("p", null, theirs(detail.complaint, 400))));
    this.paint();
  }

  // Fetch the rest. If the worker cannot give it, what the list knew is still enough to label by.
  // An event may be large, so it is fetched again only after a label, or now and then.
  async load() {
    const occasion = JSON.stringify([this.item.label, labelsGiven, this.item.fold, Math.floor(Date.now() / RELOOK_MS)]);
    if (this.isLoaded && occasion === this.occasion) return;
    this.occasion = occasion;
    const mine = (this.latest = {});
    const detail = await call(`/v1/events/${encodeURIComponent(this.item.key)}`).catch((error) => ({ complaint: sentence(error.message) }));
    if (mine === this.latest && (detail.labels || !this.isLoaded)) this.show(detail);
  }
}

// The view of one event, at its own address.
class EventView {
  constructor(key, back) {
    this.key = key;
    this.title = "Event";
    this.body = h("div", null, h("p", { class: "card empty" }, "Loading…"));
    this.root = h("section", { class: "single" }, back && h("a", { class: "back", href: back.address }, `← ${back.title}`), this.body);
    this.back = back;
  }

  async sync() {
    const given = labelsGiven;
    try {
      const present = this.card && (await presentLabels([this.key])).get(this.key);
      if (present) {
        if (given === labelsGiven) notePresent(this.card.item, present);
        this.paint();
        return await this.card.load();
      }
      const detail = await call(`/v1/events/${encodeURIComponent(this.key)}`);
      if (this.card) return;
      const { prediction, ...rest } = detail;
      const item = asItem({ id: detail.event?.[setup.id_field] ?? this.key, ...prediction, because: null, by: detail.labels.at(-1)?.by, ...rest });
      this.card = new EventCard(item, (label) => this.give(label));
      this.card.show(detail);
      fill(this.body, this.card.root);
      this.focus();
    } catch (error) {
      if (this.card && error.status !== 404) return; // the page says that the worker is down
      this.card = null;
      dropProgressOf(this.key);
      const isGone = error.answer?.reason === "unknown_id";
      const text = isGone ? "No such event is remembered. It may have been erased, or be older than the window." : sentence(error.message);
      if (this.body.textContent !== text) fill(this.body, h("p", { class: "card empty", role: "status" }, text));
    }
  }

  paint() {
    this.card?.paint();
  }

  focus() {
    this.card?.heading.focus({ preventScroll: true });
  }

  give(label) {
    if (this.card) labelItem(this.card.item, label);
  }

  leave() {
    if (this.back) location.hash = this.back.address;
  }
}
