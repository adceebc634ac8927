// Giving labels and following them until they are learned. The rules, and why:
// 1. A label shows at once and is sent behind, in order, so nobody waits between two keys.
// 2. Each says which label its giver saw (`seen`). A poll changes what a row shows, but never `seen`, so a label that
//    appeared a moment before the key was pressed is still asked about.
// 3. Labeling many counts them first, and then labels only those.
// 4. A failure stays on the screen until it is dismissed.
const FOLLOW_MS = 300;
const SLOW_AFTER_MS = 5000;
const MOST_UNDONE = 100;
const onTheirWay = new Map(); // by key: the latest label that was given here and is not yet learned
const undoable = [];
let sending = Promise.resolve();
let labelsGiven = 0; // by which a poll knows that its answer is out of date
let changesBehindRows = 0; // this person's, made in some other way than through the rows that show them

const me = () => $("me").value.trim() || undefined;
const byWhom = (name) => (name ? theirs(name) : "someone");
const asLabel = (label) => (label === null ? "no label" : h("b", null, theirs(label, 40)));

function inTurn(work) {
  const result = sending.then(work);
  sending = result.catch(() => {});
  return result;
}

function showOwnChanges() {
  labelsGiven++;
  changesBehindRows++;
  return currentView.sync();
}

// Start the line that tells what becomes of an action, in place of the last one's. Returns a function that rewrites it.
function progressLine(item) {
  const line = h("div", { class: "notice", "data-key": item?.key });
  fill($("progress"), line);
  const [words, actions] = [h("span"), h("div")];
  fill(line, words, actions, button("×", () => line.remove(), { class: "quiet", "aria-label": "Hide this" }));
  return (text, action) => {
    if (!text) return line.remove();
    fill(words, text);
    if (actions.firstChild !== action) fill(actions, action); // a button that is put in again loses the focus
  };
}

// Take an erased event's id off the screen.
function dropProgressOf(key) {
  if ($("progress").firstChild?.dataset.key === key) fill($("progress"));
}

function trouble(text, retry) {
  const notice = h("div", { class: "notice trouble" }, h("span", null, text));
  if (retry) notice.append(button("Try again", () => (notice.remove(), retry())));
  notice.append(button("Dismiss", () => notice.remove(), { class: "quiet" }));
  $("troubles").append(notice);
}

// Poll an action until the worker has applied it, through any outage, and report whatever did not go as meant.
async function outcomeOf(href, whenSlow) {
  for (let waited = 0; ; waited += FOLLOW_MS) {
    const outcome = await call(href).catch((error) => {
      if (error.status >= 400 && error.status < 500) throw error;
    });
    if (outcome?.done) {
      const link = (key) => h("a", { href: eventAddress(key) }, theirs(key));
      const [failure] = outcome.failures;
      if (outcome.failed) trouble([`${counted(outcome.failed, "label")} could not be applied. `, failure && [link(failure.key), ": ", theirs(failure.message, 300)]]);
      for (const { key, label, by } of outcome.overruled.slice(0, 3)) {
        trouble([byWhom(by), " gave ", link(key), " ", asLabel(label), " a moment before you, and your label replaced that."]);
      }
      return outcome;
    }
    if (waited >= SLOW_AFTER_MS && waited < SLOW_AFTER_MS + FOLLOW_MS) whenSlow();
    await sleep(waited < SLOW_AFTER_MS ? FOLLOW_MS : 5 * FOLLOW_MS);
  }
}

const WAITING = " It is saved, and will be learned when the worker gets to it.";
const learnedInWords = (outcome) => ` Learned. The model holds ${counted(outcome.labels_seen, "label")}.`;

// Remember an action for `undo`, and return its button. `sent` resolves to the route's answer, or to null.
function undoButton(what, sent, item) {
  const action = { what, sent, item };
  undoable.push(action);
  undoable.splice(0, undoable.length - MOST_UNDONE);
  sent.then((answer) => answer?.href || forget(action));
  return button(["Undo ", h("kbd", { "aria-hidden": "true" }, "u")], () => undo(action), { "aria-keyshortcuts": "u" });
}

const forget = (action) => undoable.includes(action) && undoable.splice(undoable.indexOf(action), 1);

async function undo(action = undoable.at(-1)) {
  const say = progressLine(action?.item);
  if (!forget(action)) return say("There is nothing to undo.");
  say(["Undoing ", action.what, "…"]);
  try {
    const sent = await action.sent;
    if (!sent?.href) return say(null);
    while (onTheirWay.has(action.item?.key) || !(await call(sent.href)).done) await sleep(FOLLOW_MS);
    const { href, skipped } = await inTurn(() => call(`${sent.href}/undo`, { by: me() }));
    if (href) await outcomeOf(href, () => say(["Undoing ", action.what, ".", WAITING]));
    await showOwnChanges();
    if (action.item) currentView?.returnTo?.(action.item);
    const left = skipped ? ` ${counted(skipped, "event")} had been labeled again since, and ${skipped === 1 ? "stays" : "stay"} so.` : "";
    say([href ? ["Undid ", action.what, "."] : "Nothing was undone.", left]);
  } catch (error) {
    say(null);
    undoable.push(action);
    trouble(["Could not undo ", action.what, `: ${error.message}.`], () => undo(action));
  }
}

function overrules(item, label, other) {
  return ask("Someone else got there first", (close) => [
    h("p", null, byWhom(other.by), other.label === null ? " took back the label of " : " labeled ", theirs(item.id), other.label !== null && [" ", asLabel(other.label)], " meanwhile."),
    choices(button("Keep theirs", () => close(false), { class: "primary", autofocus: true }), button(["Change it to ", asLabel(label)], () => close(true))),
  ]);
}

// Send one label, and ask if another person's is in its way. Resolves to the route's answer, or to null if theirs stands.
async function sendOne(item, label) {
  for (;;) {
    try {
      return await inTurn(async () => {
        const answer = await call("/v1/labels", { label, by: me(), keys: [item.key], seen: { [item.key]: item.seen } });
        item.seen = label;
        return answer;
      });
    } catch (error) {
      const [other] = error.answer?.conflicts ?? [];
      if (!other) throw error;
      item.seen = other.label;
      if (other.label === label || !(await overrules(item, label, other))) {
        Object.assign(item, { label: other.label, by: other.by });
        return null;
      }
    }
  }
}

// Give one event a label, or take its label back with null.
async function labelOne(item, label) {
  if (label === (onTheirWay.get(item.key) ?? item).label) return;
  const say = progressLine(item);
  const scoreBefore = item.scoreNow ?? item.score;
  const mine = { label };
  const what = label === null ? ["taking back the label of ", theirs(item.id)] : [asLabel(label), " for ", theirs(item.id)];
  const given = label === null ? [theirs(item.id), " has no label now."] : [theirs(item.id), " is ", asLabel(label), "."];
  onTheirWay.set(item.key, mine);
  labelsGiven++;
  currentView.paint();
  const sent = sendOne(item, label);
  const undoIt = undoButton(what, sent.catch(() => null), item);
  say([given, " Learning…"], undoIt);
  let outcome = null;
  let isLearned = false;
  try {
    const answer = await sent;
    if (answer?.href) outcome = await outcomeOf(answer.href, () => say([given, WAITING], undoIt));
    isLearned = outcome?.failed === 0;
    if (isLearned) Object.assign(item, { label, by: me() ?? null, isMeanwhile: false });
    else if (answer?.href) (say(null), (item.seen = item.label));
    else say([theirs(item.id), " keeps ", asLabel(item.label), item.by && [" from ", theirs(item.by)], "."]);
  } catch (error) {
    say(null);
    const retry = error.status === 0 || error.status >= 500 ? () => labelOne(item, label) : null;
    trouble([error.status ? "Not saved: " : "Perhaps not saved: ", what, ". ", theirs(sentence(error.message), 300)], retry);
  }
  if (onTheirWay.get(item.key) === mine) onTheirWay.delete(item.key);
  labelsGiven++;
  currentView?.paint();
  if (!isLearned) return;
  say([given, learnedInWords(outcome)], undoIt);
  const after = await call(`/v1/events/${encodeURIComponent(item.key)}`).catch(() => null);
  const scores = after?.now.score != null && scoreBefore != null && setup.alert_classes.length > 0 && percentsApart(scoreBefore, after.now.score);
  if (scores) say([given, ` Learned. Its score went from ${scores[0]} to ${scores[1]}.`], undoIt);
  item.scoreNow = after?.now.score;
  currentView?.sync();
}

function countedInWords(plan, { label, overwrite }) {
  const have = (count) => `${counted(count, "event")} ${count === 1 ? "has" : "have"}`;
  return [
    h("p", { class: "lead" }, plan.count ? [counted(plan.count, "event"), ...(label === null ? [" will lose their label."] : [" will be labeled ", asLabel(label), "."])] : "No event would change."),
    plan.already > 0 && label !== null && h("p", null, `${have(plan.already)} that already.`),
    plan.labeled_otherwise > 0 && label !== null && h("p", null, `${have(plan.labeled_otherwise)} another label, which ${overwrite ? "is replaced" : "stays"}.`),
    plan.note ? h("p", null, plan.note) : plan.not_exact > 0 && h("p", null, `${have(plan.not_exact)} other wording, and will stay in the queue.`),
  ];
}

// Ask which label to give a `target`, showing how many events it reaches. Resolves to the request's body, or to null.
function confirmMany(title, target, label) {
  return ask(title, (close) => {
    const options = [...new Set([...setup.classes, label ?? null, null])];
    const chosen = h("select", { id: "many-label", change: count }, options.map((each) => h("option", { selected: each === label }, each === null ? "No label (take it back)" : shortened(each, 60))));
    const overwrite = h("input", { type: "checkbox", change: count });
    const overwriting = h("label", { class: "check", hidden: true }, overwrite, "Also change those that have another label");
    const counts = h("div", { role: "status", id: "many-counts" });
    let body = null;
    let latest = 0;
    // It is never `disabled`, so that it has the focus while the count is made.
    const confirm = button("Label", () => body && close(body), { class: "primary", autofocus: true, id: "many-confirm" });
    async function count() {
      const mine = ++latest;
      const label = options[chosen.selectedIndex];
      const wanted = { ...target, label, by: me(), overwrite: overwrite.checked };
      body = null;
      confirm.setAttribute("aria-disabled", "true");
      fill(counts, h("p", { class: "lead" }, "Counting…"));
      const plan = await call("/v1/labels", { ...wanted, dry_run: true }).catch((error) => error);
      if (mine !== latest) return;
      if (plan instanceof Error) return fill(counts, h("p", { class: "lead" }, theirs(sentence(plan.message), 300)));
      fill(counts, countedInWords(plan, wanted));
      overwriting.hidden = label === null || !(plan.labeled_otherwise || overwrite.checked);
      fill(confirm, label === null ? `Take back ${counted(plan.count, "label")}` : `Label ${counted(plan.count, "event")}`);
      confirm.setAttribute("aria-disabled", String(!plan.count));
      body = plan.count ? { ...wanted, confirm: plan.confirm } : null;
    }
    count();
    return [h("label", { class: "field" }, "Label", chosen), counts, overwriting, choices(confirm, button("Cancel", () => close(null)))];
  });
}

// Label an episode, a fold, a field's value or a filter. Resolves, once that is confirmed, to whether it was.
async function labelMany(title, target, label = setup.alert_classes[0] ?? setup.classes[0], item = null) {
  const body = await confirmMany(title, target, label);
  if (!body) return false;
  const mine = { label: body.label };
  if (item) onTheirWay.set(item.key, mine);
  labelsGiven++;
  currentView.paint();
  const say = progressLine();
  const sent = inTurn(() => call("/v1/labels", body));
  const what = [asLabel(body.label), " for many events"];
  const undoThem = undoButton(what, sent.catch(() => null), item);
  const follow = async () => {
    try {
      const { count, href } = await sent;
      what[1] = ` for ${counted(count, "event")}`;
      const given = body.label === null ? `Took back ${counted(count, "label")}.` : [`Labeled ${counted(count, "event")} `, asLabel(body.label), "."];
      say([given, " Learning…"], undoThem);
      const outcome = href && (await outcomeOf(href, () => say([given, WAITING], undoThem)));
      say([given, outcome?.failed ? ` ${grouped(outcome.learned)} learned.` : outcome && learnedInWords(outcome)], undoThem);
    } catch (error) {
      say(null);
      const cause = error.answer?.reason === "changed" ? "They changed after they were counted." : sentence(error.message);
      trouble([error.status ? "Not saved: " : "Perhaps not saved: ", what, ". ", theirs(cause, 300)], () => labelMany(title, target, body.label, item));
    }
    if (onTheirWay.get(item?.key) === mine) onTheirWay.delete(item.key);
    await showOwnChanges();
  };
  follow();
  return true;
}

// How many events a class would reach through an item. A near-copy of a harmless text may not be harmless.
const reachOf = (item, label) => (!item.fold || label === null ? 1 : setup.alert_classes.includes(label) ? item.fold.size : item.fold.exact);

// Label an item of any list. Resolves to whether a label was given.
async function labelItem(item, label) {
  if (!item.key) return labelMany("Label the alerts of this episode", { episode: item.episode }, label);
  if (reachOf(item, label) > 1) return labelMany("Label these copies", { fold: item.fold.id, key: item.key }, label, item);
  labelOne(item, label);
  return true;
}

function askForClass() {
  return ask("Which label?", (close) => {
    const name = h("input", { id: "class-name", list: "class-names", autofocus: true, required: true, autocomplete: "off" });
    const submit = (event) => (event.preventDefault(), name.value.trim() && close(name.value.trim()));
    return h("form", { submit },
      h("label", { class: "field" }, setup.has.fixed_classes ? "A class" : "A class, or the name of a new one", name),
      h("datalist", { id: "class-names" }, setup.classes.map((each) => h("option", { value: each }))),
      choices(h("button", { class: "primary" }, "Label"), button("Cancel", () => close(null))));
  });
}
