// Marking a text: the words that told for or against a class, and how a near-copy differs.
const MOST_MARKED_WORDS = 8;
const MOST_COMPARED_WORDS = 600;
const WORDS_AROUND_A_CHANGE = 6;
const SPACED_LETTER = String.raw`[\p{sc=Latin}\p{sc=Cyrillic}\p{sc=Greek}\p{N}]`;

// Find a token in a text. It may be a stem, a pair of words, or have 0 for any digit.
function placesOf(token, text) {
  const body = token.replace(/[\\^$.*+?()[\]{}|/]/g, "\\$&").replaceAll("0", "\\d").replaceAll(" ", "[^\\p{L}\\p{N}]+");
  const isLetter = (character) => new RegExp(SPACED_LETTER, "u").test(character);
  const start = isLetter(token[0]) ? `(?<!${SPACED_LETTER})` : "";
  const ends = isLetter(token.at(-1)) ? [`(?!${SPACED_LETTER})`] : [""];
  if (token.length > 3) ends.push("\\p{L}{1,5}(?!\\p{L})");
  for (const end of ends) {
    const found = [...text.matchAll(new RegExp(start + body + end, "giu"))];
    if (found.length) return found.map((match) => [match.index, match.index + match[0].length]);
  }
  return [];
}

// Return the text as nodes, with the weightiest of `words` marked. A mark is underlined too, so colour is not its only sign.
function withWordsMarked(text, words, toward) {
  const ranked = words.filter((each) => each.word).sort((a, b) => Math.abs(b.weight) - Math.abs(a.weight));
  const strongest = Math.abs(ranked[0]?.weight ?? 0);
  const owners = new Array(text.length).fill(null);
  for (const each of ranked.slice(0, MOST_MARKED_WORDS).filter((each) => Math.abs(each.weight) > 0.25 * strongest)) {
    for (const [start, end] of placesOf(each.word, text)) for (let at = start; at < end; at++) owners[at] ??= each;
  }
  const nodes = [];
  for (let start = 0, end = 1; start < text.length; end++) {
    if (end < text.length && owners[end] === owners[start]) continue;
    const [owner, piece] = [owners[start], text.slice(start, end)];
    const [style, verb] = owner?.weight > 0 ? ["for", "Points to"] : ["against", "Points away from"];
    nodes.push(owner ? h("mark", { class: style, title: `${verb} ${toward}` }, piece) : piece);
    start = end;
  }
  return nodes;
}

// Return runs of words as [kind, words], where the kind is "same", "del" or "ins", by their longest common subsequence.
function wordRuns(before, after) {
  const split = (text) => text.match(/\S+\s*/g) ?? [];
  let [a, b] = [split(before), split(after)];
  const isSame = (x, y) => x.trimEnd() === y.trimEnd();
  let head = 0;
  while (head < Math.min(a.length, b.length) && isSame(a[head], b[head])) head++;
  const runs = head ? [["same", b.slice(0, head)]] : [];
  [a, b] = [a, b].map((words) => words.slice(head, head + MOST_COMPARED_WORDS));
  const common = Array.from({ length: a.length + 1 }, () => new Uint16Array(b.length + 1));
  for (let i = a.length - 1; i >= 0; i--) {
    for (let j = b.length - 1; j >= 0; j--) {
      common[i][j] = isSame(a[i], b[j]) ? common[i + 1][j + 1] + 1 : Math.max(common[i + 1][j], common[i][j + 1]);
    }
  }
  const add = (kind, word) => (runs.at(-1)?.[0] === kind ? runs.at(-1)[1].push(word) : runs.push([kind, [word]]));
  for (let i = 0, j = 0; i < a.length || j < b.length; ) {
    if (i < a.length && j < b.length && isSame(a[i], b[j])) add("same", b[(i++, j++)]);
    else if (i < a.length && (j === b.length || common[i + 1][j] >= common[i][j + 1])) add("del", a[i++]);
    else add("ins", b[j++]);
  }
  return runs;
}

// Return `after` as nodes, with what it drops from `before` struck out, and what it adds marked.
function withDifferencesMarked(before, after) {
  return wordRuns(before, after).map(([kind, words]) => {
    if (kind === "same" && words.length > 3 * WORDS_AROUND_A_CHANGE) words.splice(WORDS_AROUND_A_CHANGE, words.length - 2 * WORDS_AROUND_A_CHANGE, "… ");
    const text = shortened(words.join("").trimEnd(), 400);
    return [kind === "same" ? text : h(kind, null, h("span", { class: "unseen" }, kind === "ins" ? "adds " : "drops "), text), " "];
  });
}
