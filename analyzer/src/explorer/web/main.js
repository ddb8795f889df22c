// The frame of the page: the heading, the tabs, the keys, and drawing whatever the state asks for.

/** @param {string[]} sentences */
const findings = (sentences) => box("findings", ...sentences.map((sentence) => box("finding", sentence)));

/** @param {NonNullable<Data["diff"]>} diff */
function diffTab(diff) {
  const lists = { Path: diff.paths, Root: diff.roots, Type: diff.types };
  const [title, list] = Object.entries(lists).find(([title]) => title === state.get("by")) ?? ["Path", diff.paths];
  const choices = Object.keys(lists).map((by) => Object.assign(link({ by }, `By ${by.toLowerCase()}`), { ariaCurrent: String(by === title) }));
  return box(
    "",
    box("hint", diff.headline),
    findings(diff.sentences.length ? diff.sentences : ["Nothing grew."]),
    ...diff.notes.map((note) => box("hint", `Note: ${note}`)),
    flamegraph(diff.picture, true),
    make("nav", {}, ...choices),
    changesTable(list, title),
  );
}

/** @param {NonNullable<Data["timeline"]>} timeline */
function timelineTab({ sentences: [headline, ...trends], chart }) {
  const svg = new DOMParser().parseFromString(chart, "image/svg+xml").documentElement;
  return box("timeline", box("hint", headline), findings(trends), svg);
}

function flameTab() {
  const suspects = data.suspects.map(({ sentence, path }) => box("finding", link({ zoom: String(branchAt(path)) }, sentence)));
  const notes = data.notes.map((note) => box("hint", `Note: ${note}`));
  return box("", box("findings", ...suspects, ...notes), flamegraph(data.picture, false));
}

/** @type {{id: string, title: string, draw: () => HTMLElement}[]} */
const tabs = [
  { id: "flame", title: "Flamegraph", draw: flameTab },
  { id: "tree", title: "Dominators", draw: dominatorTree },
  { id: "types", title: "Types", draw: typesTable },
  { id: "roots", title: "Roots", draw: rootsTable },
];
if (data.diff) tabs.push({ id: "diff", title: "Diff", draw: diffTab.bind(null, data.diff) });
if (data.timeline) tabs.push({ id: "timeline", title: "Timeline", draw: timelineTab.bind(null, data.timeline) });

/** @param {string} tab */
const toTab = (tab) => ({ tab, zoom: "", sort: "" });
const isDark = () => (state.get("theme") || (matchMedia("(prefers-color-scheme: dark)").matches && "dark")) === "dark";
const switchTheme = () => state.set({ theme: isDark() ? "light" : "dark" }, true);

const page = {
  links: tabs.map(({ id, title }) => link(toTab(id), title)),
  search: make("input", { type: "search", placeholder: "Search  /", ariaLabel: "Search" }),
  theme: make("button", { onclick: switchTheme }),
  main: make("main", {}),
  aside: make("aside", { ariaLabel: "Selection" }),
};

function draw() {
  const tab = tabs.find(({ id }) => id === state.get("tab")) ?? tabs[0];
  document.documentElement.dataset.theme = isDark() ? "dark" : "light";
  page.theme.textContent = isDark() ? "Light" : "Dark";
  page.links.forEach((anchor, index) => (anchor.ariaCurrent = String(tabs[index] === tab)));
  if (page.search.value !== state.get("search")) page.search.value = state.get("search");
  const hadFocus = page.main.contains(document.activeElement);
  const content = tab.draw();
  if (content !== page.main.firstChild) {
    page.main.replaceChildren(content);
    if (hadFocus) focusContent();
  }
  drawSelection();
}

function focusContent() {
  const first = [".selected a", "[tabindex='0']", "[aria-sort] a"].map((query) => page.main.querySelector(query)).find(Boolean);
  /** @type {HTMLElement | undefined} */ (first)?.focus({ preventScroll: true });
}

async function drawSelection() {
  const key = state.get("select");
  const parts = key ? await details(key).catch((error) => [apology(error)]) : [];
  if (key !== state.get("select")) return;
  const close = Object.assign(link({ select: "" }, "×"), { className: "close", ariaLabel: "Close" });
  page.aside.replaceChildren(box("", close, ...parts));
  page.aside.hidden = !key;
}

/** @param {KeyboardEvent} event */
function onKey(event) {
  const [isTyping, tab] = [event.target === page.search, tabs[Number(event.key) - 1]];
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.key === "Escape") {
    const last = isTyping ? "search" : ["select", "zoom", "search"].find(state.get);
    if (last) state.set({ [last]: "" });
    focusContent();
  } else if (isTyping) {
    if (event.key === "Enter") focusContent();
  } else if (event.key === "/") {
    event.preventDefault();
    page.search.select();
  } else if (event.key === "t") {
    switchTheme();
  } else if (tab) {
    state.set(toTab(tab.id));
    focusContent();
  }
}

document.title = `${data.program} · heapstats`;
page.search.oninput = () => state.set({ search: page.search.value }, true);
document.body.append(
  make(
    "header",
    {},
    box("title", make("h1", {}, data.program), span("id", data.file), span("headline", data.headline)),
    make("nav", {}, ...page.links, page.search, page.theme),
  ),
  box("panes", page.main, page.aside),
  make("footer", {}, `1–${tabs.length} tabs · / search · arrows move · Enter opens · Esc goes back · t theme`),
);
addEventListener("hashchange", draw);
addEventListener("keydown", onKey);
draw();
