"use strict";
const all = (root, selector) => [...root.querySelectorAll(selector)];
const control = (root, name) => root.querySelector(`[name=${name}]`);
const counted = number => Number(number).toLocaleString("en");
const folded = text => text.normalize("NFKC").toLowerCase().replace(/(\d),(?=\d)/g, "$1");
const AT_FIRST = 8, FURTHER = 50, LOOKS = 3;

// The address holds a section and every control that is set: #mistakes&mistakes.search=film
const keyOf = field => `${field.closest("section").id}.${field.name}`;
const placeInAddress = () => location.hash.slice(1).split("&")[0];

function address(place = placeInAddress()) {
  const set = all(document, ".controls [name]").filter(field => field.value);
  const state = new URLSearchParams(set.map(field => [keyOf(field), field.value]));
  return `#${place}${set.length ? "&" : ""}${state}`;
}

function choose(field, value) {
  if (field.value === value) return;
  field.value = value;
  // The page may have no room for any example of a kind.
  if (field.name === "kind" && field.value !== value) field.add(new Option(value, value, false, true));
  field.closest(".controls").dispatchEvent(new Event("input"));  // which leaves the address alone
}

function followAddress() {
  const state = new URLSearchParams(location.hash.slice(1));
  for (const field of all(document, ".controls [name]")) choose(field, state.get(keyOf(field)) ?? "");
}

function goToPlace() {
  const section = document.getElementById(placeInAddress());
  if (!section) return;
  section.tabIndex = -1;
  section.focus({preventScroll: true});
  section.scrollIntoView();
}

function textNodes(item) {
  const nodes = [], walker = document.createTreeWalker(item, NodeFilter.SHOW_TEXT);
  while (walker.nextNode()) {
    const parent = walker.currentNode.parentElement;
    if (parent.closest("bdi, dd") && !parent.closest("small, button")) nodes.push(walker.currentNode);
  }
  return nodes;
}

function rangesOf(words, nodes) {
  const patterns = words.map(word => word.replace(/[$()*+.?[\\\]^{|}]/g, "\\$&").replace(/\d(?=\d)/g, "$&,?"));
  const pattern = new RegExp(patterns.join("|"), "giu");
  return nodes.flatMap(node => [...node.data.matchAll(pattern)].map(found => new StaticRange(
    {startContainer: node, startOffset: found.index, endContainer: node, endOffset: found.index + found[0].length})));
}

function setUpList(root, highlight) {
  const controls = root.querySelector(".controls");
  if (!controls) return;
  const list = root.querySelector("ol"), more = root.querySelector(".more"), clear = root.querySelector(".clear");
  const items = all(list, "li").map(element => {
    const nodes = textNodes(element), part = node => node?.parentElement.closest("bdi, dd");
    const text = nodes.map((node, n) => (part(node) === part(nodes[n - 1]) ? "" : "\n") + node.data).join("");
    const figures = all(element, "data").map(figure => Number(figure.value));
    return {element, nodes, figures, text: folded(text), kinds: element.dataset.kinds.split(" ").map(Number)};
  });
  let limit = AT_FIRST, ranges = [];

  function show() {
    const words = folded(control(root, "search").value).match(/\S+/g) ?? [], kind = control(root, "kind");
    const [figure, sign] = control(root, "sort").value.split(" ");
    const held = items.filter(item => !kind.value || item.kinds.includes(kind.selectedIndex));
    const found = held.filter(item => words.every(word => item.text.includes(word)));
    const rank = item => figure in item.figures ? sign * item.figures[figure] : Number.MAX_VALUE;
    if (sign) found.sort((a, b) => rank(a) - rank(b));
    const shown = found.slice(0, limit), {total} = kind.selectedOptions[0].dataset;
    list.replaceChildren(...shown.map(item => item.element));
    list.classList.toggle("searched", words.length);
    ranges.forEach(range => highlight?.delete(range));
    ranges = words.length ? rangesOf(words, shown.flatMap(item => item.nodes)) : [];
    ranges.forEach(range => highlight?.add(range));
    const holds = total ? ` The page holds ${counted(held.length)} of the ${counted(total)} of this kind.`
      : held.length ? "" : " The page holds none of this kind.";
    root.querySelector("[role=status]").textContent = `Showing ${shown.length} of ${counted(found.length)}.${holds}`;
    more.hidden = found.length <= limit;
    clear.hidden = !kind.value && !words.length;
  }

  controls.addEventListener("input", () => { limit = AT_FIRST; show(); });
  clear.addEventListener("click", () => {
    for (const name of ["search", "kind"]) choose(control(root, name), "");
    history.pushState(null, "", address());
    control(root, "kind").focus();
  });
  more.addEventListener("click", () => {
    const next = limit;
    limit += FURTHER;
    show();
    list.children[next].tabIndex = -1;
    list.children[next].focus();
  });
  controls.hidden = false;
  show();
}

function setUpLook(look, number) {
  const root = look.parentElement, {layers, heads} = root.dataset;
  const targets = all(look, ".target span"), sources = all(look, ".source span");
  const weights = Uint8Array.from(atob(look.dataset.weights), byte => byte.charCodeAt(0));
  let word = Math.min(1, targets.length - 1);

  function chosen(name, count) {
    const {value} = control(root, name);
    return value ? [value - 1] : [...Array(Number(count)).keys()];
  }

  function show(at) {
    word = at;
    const example = control(root, "kind").selectedIndex;
    look.hidden = example ? example !== number + 1 : number >= LOOKS;
    const rows = chosen("layer", layers).flatMap(layer => chosen("head", heads).map(
      head => ((layer * heads + head) * targets.length + word) * sources.length));
    const shares = sources.map((_, column) => rows.reduce((sum, row) => sum + weights[row + column], 0) / 255 / rows.length);
    const most = Math.max(...shares) || 1;
    sources.forEach((source, column) => {
      source.style.setProperty("--share", `${75 * shares[column] / most}%`);
      source.title = `${Math.round(100 * shares[column])}%`;
    });
    targets.forEach((target, row) => {
      target.setAttribute("aria-pressed", row === word);
      target.tabIndex = row === word ? 0 : -1;
    });
    const first = [...shares.keys()].sort((a, b) => shares[b] - shares[a]).slice(0, 3);
    look.querySelector("[role=status]").textContent =
      first.map(column => `\u2068${sources[column].textContent}\u2069 ${sources[column].title}`).join(" · ");
  }

  targets.forEach((target, row) => {
    for (const event of ["pointerenter", "focus", "click"]) target.addEventListener(event, () => show(row));
    target.addEventListener("keydown", event => {
      const right = target.parentElement.dir === "rtl" ? -1 : 1;
      const next = {ArrowRight: row + right, ArrowLeft: row - right, Home: 0, End: targets.length - 1}[event.key];
      if (next === undefined) return;
      event.preventDefault();
      targets[next]?.focus();
    });
  });
  root.querySelector(".controls").addEventListener("input", () => show(word));
  show(word);
}

const highlight = window.Highlight && new Highlight();
if (highlight) CSS.highlights.set("found", highlight);
all(document, ".examples").forEach(root => setUpList(root, highlight));
all(document, ".look").forEach(setUpLook);

document.addEventListener("input", () => history.replaceState(null, "", address()));
document.addEventListener("click", event => {
  event.target.closest(".fold")?.remove();
  const link = event.target.closest("a");
  if (!link) return;
  event.preventDefault();
  const place = link.hash.slice(1), {kind} = link.dataset;
  const fields = kind === undefined ? [] : all(document, `#${place} :is([name=kind], [name=search])`);
  for (const field of fields) choose(field, field.name === "kind" ? kind : "");
  history.pushState(null, "", address(place));
  goToPlace();
});
addEventListener("popstate", followAddress);
followAddress();
if (performance.getEntriesByType("navigation")[0]?.type === "navigate") goToPlace();
