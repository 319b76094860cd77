"use strict";
const all = (root, selector) => [...root.querySelectorAll(selector)];
const AT_FIRST = 8, FURTHER = 50;

function setUpList(root) {
  const controls = root.querySelector(".controls");
  if (!controls) return;
  const list = root.querySelector("ol"), more = root.querySelector(".more");
  const folded = text => text.normalize("NFKC").toLowerCase();
  const items = all(list, "li").map(element => ({
    element,
    text: folded(all(element, "bdi, dd").map(part => part.textContent).join("\n")),
    kinds: element.dataset.kinds.split("\n"),
    figures: all(element, "data").map(figure => Number(figure.value)),
  }));
  const value = selector => controls.querySelector(selector)?.value ?? "";
  let limit = AT_FIRST;

  function show() {
    const wanted = folded(value("input").trim()), kind = value("[name=kind]");
    const [figure, sign] = value("[name=sort]").split(" ");
    const found = items.filter(item => item.text.includes(wanted) && (!kind || item.kinds.includes(kind)));
    if (sign) found.sort((a, b) => sign * (a.figures[figure] - b.figures[figure]));
    list.replaceChildren(...found.slice(0, limit).map(item => item.element));
    more.firstElementChild.hidden = found.length <= limit;
    more.lastElementChild.textContent = `${Math.min(limit, found.length)} of ${found.length.toLocaleString("en")}`;
  }

  controls.addEventListener("input", () => { limit = AT_FIRST; show(); });
  more.firstElementChild.addEventListener("click", () => {
    const next = limit;
    limit += FURTHER;
    show();
    list.children[next].tabIndex = -1;
    list.children[next].focus();
  });
  controls.hidden = more.hidden = false;
  show();
}

function setUpLook(look) {
  const root = look.parentElement, {layers, heads} = root.dataset;
  const targets = all(look, ".target button"), sources = all(look, ".source span");
  const weights = Uint8Array.from(atob(look.dataset.weights), byte => byte.charCodeAt(0));
  let word = Math.min(1, targets.length - 1);

  function chosen(name, count) {
    const value = root.querySelector(`[name=${name}]`).value;
    return value ? [Number(value)] : [...Array(Number(count)).keys()];
  }

  function show(at) {
    word = at;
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
  root.addEventListener("input", () => show(word));
  show(word);
}

all(document, ".examples").forEach(setUpList);
all(document, ".look").forEach(setUpLook);
