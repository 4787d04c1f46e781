// The address holds the view and the selected node, as in #graph/kernel3, so Back works.
// Everything that this shows is copied from the page's elements, and never parsed as HTML.
"use strict";

const MAX_RESULTS = 200;
const MIN_ZOOM = 0.001, READABLE_ZOOM = 0.75, MAX_ZOOM = 200;
const DRAG_PIXELS = 4, PANE_MARGIN = 46;
const TOKENS = /(\/\/.*)|\b(const|for|if|else|return|void|KERNEL|kernel\.\w+)\b|\b(\d[\w.]*)/g;

const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const about = (id) => document.getElementById(`about-${id}`);
const panel = document.getElementById("details");
const search = document.getElementById("search");
const views = all("[data-view]");
const openParts = { ir: false, source: true };
let view = views[0];
let selected = all("#kernels [data-id]")[0]?.dataset.id ?? "";

function element(tag, text, className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

function mark(className, elements) {
  for (const each of all(`main .${className}`)) each.classList.remove(className);
  for (const each of elements) each.classList.add(className);
}

function withIds(ids) {
  const wanted = new Set(ids);
  return all("[data-id]").filter((each) => wanted.has(each.dataset.id));
}

// Selection

function colour(pre, text) {
  let end = 0;
  pre.replaceChildren();
  for (const found of text.matchAll(TOKENS)) {
    const kind = found[1] ? "comment" : found[2] ? "keyword" : "literal";
    pre.append(text.slice(end, found.index), element("span", found[0], kind));
    end = found.index + found[0].length;
  }
  pre.append(text.slice(end));
}

function showDetails() {
  panel.replaceChildren(about(selected)?.content.cloneNode(true) ?? "");
  for (const pre of all("pre", panel)) {
    const source = document.getElementById(`source-${pre.dataset.source}`);
    colour(pre, (source?.content ?? pre).textContent);
  }
  for (const part of all("[data-part]", panel)) {
    part.open = openParts[part.dataset.part];
    part.addEventListener("toggle", () => (openParts[part.dataset.part] = part.open));
  }
}

// Brings the selection, or else what is related to it, into sight.
function reveal(scroller) {
  const target = scroller.querySelector(".selected") ?? scroller.querySelector(".related");
  if (!target) return;
  const [inner, outer] = [target, scroller].map((each) => each.getBoundingClientRect());
  const x = inner.x + inner.width / 2, y = inner.y + inner.height / 2;
  if (x < outer.left || x > outer.right || y < outer.top || y > outer.bottom)
    scroller.scrollBy(x - outer.x - outer.width / 2, y - outer.y - outer.height / 2);
}

// The one view that has this op or buffer. A kernel leaves the view as it is.
function homeOf(id) {
  const homes = new Set(withIds([id]).map((each) => each.closest("[data-view]")));
  return homes.size === 1 ? [...homes][0] : undefined;
}

function navigate() {
  const [id, name] = location.hash.slice(1).split("/").reverse();
  view = views.find((each) => each.dataset.view === name) ?? homeOf(id) ?? view;
  if (about(id)) selected = id;
  history.replaceState(null, "", `#${view.dataset.view}/${selected}`);
  for (const each of views) each.hidden = each !== view;
  for (const tab of all("nav a")) tab.ariaCurrent = tab.hash === `#${view.dataset.view}/`;
  mark("selected", withIds([selected]));
  mark("touching", all(`[data-ends~="${selected}"]`));
  mark("related", withIds(about(selected)?.dataset.related.split(" ") ?? []));
  showDetails();
  all(".viewer", view).forEach(reveal);
}

addEventListener("hashchange", navigate);
document.addEventListener("click", (event) => {
  const row = event.target.closest("tr[data-id]");
  if (row && !event.target.closest("a")) location.hash = row.dataset.id;
});

// Search

let texts;

function searchable(template) {
  const parts = all("h2, .caption, .kind, dd > span", template.content);
  return [template, parts.map((part) => part.textContent).join(" ").toLowerCase()];
}

function showResults() {
  texts ??= all("template[id^=about-]").map(searchable);
  const words = search.value.toLowerCase().split(/\s+/).filter(Boolean);
  const found = texts.filter(([, text]) => words.every((word) => text.includes(word)));
  const ids = found.map(([template]) => template.id.slice("about-".length));
  document.body.classList.toggle("searching", words.length > 0);
  mark("found", words.length ? withIds(ids) : []);
  if (!words.length) return showDetails();
  const links = found.slice(0, MAX_RESULTS).map(([template], index) => {
    const [kind, title, caption] = template.content.children;
    const link = Object.assign(element("a", title.textContent, "result"), { href: `#${ids[index]}` });
    link.append(element("span", `${kind.textContent} · ${caption.textContent}`, "muted"));
    return link;
  });
  const shown = found.length > MAX_RESULTS ? `; the first ${MAX_RESULTS} are listed` : "";
  panel.replaceChildren(element("p", `${found.length} found${shown}`, "kind"), ...links);
}

search.addEventListener("input", showResults);
search.addEventListener("focus", showResults);
document.addEventListener("keydown", (event) => {
  if (event.target === search) {
    if (event.key !== "Enter") return;
    search.blur();
    panel.querySelector(".result")?.click();
  } else if (event.key === "/") {
    event.preventDefault();
    search.select();
  }
});

// Pan and zoom

for (const viewer of all(".viewer")) {
  const canvas = viewer.firstElementChild;
  let scale = 1, dragged = 0;
  if (canvas.viewBox) {
    // Small enough to show its width, while its text can still be read.
    const room = document.querySelector("main").clientWidth / 2 - PANE_MARGIN;
    scale = Math.min(Math.max(room / canvas.viewBox.baseVal.width, READABLE_ZOOM), 1);
    canvas.style.setProperty("--zoom", scale);
  }

  // Keeps the point that is at (x, y) on the screen where it is.
  function zoom(factor, x, y) {
    const before = canvas.getBoundingClientRect();
    const least = canvas.matches(".arena") ? 1 : MIN_ZOOM;
    scale = Math.min(Math.max(scale * factor, least), MAX_ZOOM);
    canvas.style.setProperty("--zoom", scale);
    const after = canvas.getBoundingClientRect();
    viewer.scrollBy(
      after.x + ((x - before.x) / before.width) * after.width - x,
      after.y + ((y - before.y) / before.height) * after.height - y,
    );
  }

  for (const button of all("[data-zoom]", viewer.parentElement))
    button.addEventListener("click", () => {
      const [inner, outer] = [canvas, viewer].map((each) => each.getBoundingClientRect());
      const fit = Math.min(viewer.clientWidth / inner.width, viewer.clientHeight / inner.height);
      zoom(Number(button.dataset.zoom) || fit, outer.x + outer.width / 2, outer.y + outer.height / 2);
    });
  viewer.addEventListener("wheel", (event) => {
    if (!event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    zoom(Math.exp(-Math.min(Math.max(event.deltaY, -25), 25) / 100), event.x, event.y);
  }, { passive: false });
  viewer.addEventListener("dragstart", (event) => event.preventDefault());
  viewer.addEventListener("pointerdown", () => (dragged = 0));
  canvas.addEventListener("pointermove", (event) => {
    if (event.buttons !== 1 || event.pointerType !== "mouse") return;
    dragged += Math.hypot(event.movementX, event.movementY);
    if (dragged > DRAG_PIXELS) canvas.setPointerCapture(event.pointerId);
    viewer.scrollBy(-event.movementX, -event.movementY);
  });
}

// Tables and the theme

for (const button of all(".sortable th button"))
  button.addEventListener("click", () => {
    const heading = button.parentElement, body = heading.closest("table").tBodies[0];
    const ascends = heading.ariaSort ? heading.ariaSort === "descending" : "ascending" in heading.dataset;
    const value = (row) => row.cells[heading.cellIndex].dataset.value * (ascends ? 1 : -1);
    for (const other of heading.parentElement.cells) other.ariaSort = null;
    heading.ariaSort = ascends ? "ascending" : "descending";
    body.append(...[...body.rows].sort((a, b) => value(a) - value(b)));
  });

document.getElementById("theme").addEventListener("click", () => {
  const style = document.documentElement.style;
  const isDark = style.colorScheme ? style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  style.colorScheme = isDark ? "light" : "dark";
});

navigate();
