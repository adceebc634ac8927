"use strict";
// The card "Choose a threshold". All that it shows follows from its box and its list of classes, so that nothing can
// disagree with them, whether they were changed by hand, restored by the browser, or kept through a live page's update.
const applyThreshold = (() => {
  const control = (name) => document.getElementById(`threshold-${name}`);
  const logOdds = (probability) => Math.log(probability / (1 - probability));
  const sum = (counts) => counts.reduce((total, count) => total + count, 0);
  const spelled = (value) => (value < 1e-6 ? value.toExponential() : String(value));
  let lastValid = null;

  function show(elements, text) {
    for (const element of elements) if (element.textContent !== text) element.textContent = text;
  }

  // Two digits of the probability, or of what it lacks of 1. The counts are exact for all of these.
  function fromSlider(position) {
    const nearer = Number((1 / (1 + Math.exp(Math.abs(position)))).toPrecision(2));
    return position < 0 ? nearer : Number((1 - nearer).toFixed(8));
  }

  // A live page's classes change places as their counts do, so the choice is kept by its value.
  function showClasses(section) {
    const list = control("class");
    const options = [...section.querySelectorAll("#threshold-class option")];
    if (!list || !options.length) return 0;
    const place = Math.max(options.findIndex((option) => option.value === list.value), 0);
    const values = (some) => [...some].map((option) => option.value).join("\n");
    if (values(options) !== values(list.options)) {
      list.replaceChildren(...options.map((option) => option.cloneNode(true)));
      list.selectedIndex = place;
    }
    show(section.querySelectorAll(".watched"), options[place].dataset.title);
    show(section.querySelectorAll("#config .classes"), options[place].value);
    for (const root of [section, document]) {
      root.querySelectorAll("#threshold-charts figure").forEach((figure, own) => (figure.hidden = own !== place));
    }
    return place;
  }

  // Returns a note if they are only those of a threshold nearby.
  function showCounts(section, choice, threshold) {
    const { values, choices } = JSON.parse(section.dataset.table);
    const { wanted, others } = choices[choice];
    const at = values.findIndex((value) => value >= threshold);
    const [caught, stopped] = [wanted, others].map((counts) => sum(counts.slice(at + 1)));
    const rows = {
      caught: [caught, sum(wanted)],
      missed: [sum(wanted) - caught, sum(wanted)],
      stopped: [stopped, sum(others)],
      raised: [caught + stopped, sum(wanted) + sum(others)],
    };
    for (const [id, [count, whole]] of Object.entries(rows)) {
      const [number, share] = section.querySelectorAll(`#${id} td`);
      show([number], count.toLocaleString("en-US"));
      show([share], whole ? `${((100 * count) / whole).toFixed(1)}%` : "–");
    }
    const isExact = values[at] === threshold || wanted[at] + others[at] === 0;
    return isExact ? "" : `These counts are for ${spelled(values[at])}, the next threshold that was worked out.`;
  }

  function showMark(section, threshold) {
    for (const mark of section.querySelectorAll("line.mark")) {
      const { low, high } = mark.closest("figure").dataset;
      const share = Math.min(Math.max((logOdds(threshold) - low) / (high - low), 0), 1);
      const left = Number(mark.dataset.left);
      for (const end of ["x1", "x2"]) mark.setAttribute(end, left + share * (mark.dataset.right - left));
    }
  }

  // `root` is this document, or a live page's next version.
  function apply(root) {
    const section = root.querySelector("#thresholds");
    const box = control("number");
    if (!section || !box) return;
    const isValid = box.valueAsNumber > 0 && box.valueAsNumber <= 1;
    const threshold = (lastValid = isValid ? box.valueAsNumber : (lastValid ?? Number(box.defaultValue)));
    const note = showCounts(section, showClasses(section), threshold);
    const complaint = `A threshold is over 0 and at most 1. This shows ${spelled(threshold)}.`;
    show(section.querySelectorAll("#threshold-note"), isValid ? note : complaint);
    show(section.querySelectorAll("#config .threshold"), spelled(threshold));
    showMark(section, threshold);
    control("slider").setAttribute("aria-valuetext", spelled(threshold));
  }

  function follow() {
    apply(document);
    if (lastValid && control("slider")) control("slider").value = Math.min(logOdds(lastValid), control("slider").max);
  }

  document.addEventListener("input", ({ target }) => {
    if (target === control("slider")) {
      control("number").value = fromSlider(target.valueAsNumber);
      apply(document);
    } else if (target.id.startsWith("threshold-")) follow();
  });
  // After Back, a browser puts the controls' values back only once this event is over, and sends no "input".
  addEventListener("pageshow", () => setTimeout(follow));
  return apply;
})();
