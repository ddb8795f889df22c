// The frame of the page: the heading, the tabs, the keys, and drawing whatever the state asks for.

const isDark = () => (state.get("theme") || (matchMedia("(prefers-color-scheme: dark)").matches && "dark")) === "dark";
const switchTheme = () => state.set({ theme: isDark() ? "light" : "dark" }, true);

const page = {
  title: box("title"),
  tabs: make("nav", {}),
  search: make("input", { type: "search", placeholder: "Type, field, root or id", ariaLabel: "Search" }),
  theme: make("button", { onclick: switchTheme }),
  results: box(""),
  content: box(""),
  main: make("main", {}),
  aside: make("aside", { ariaLabel: "Selection", hidden: true }),
};

/** What the page shows now, each with the number of its dump. */
const drawn = { tab: "", selection: "", search: "", way: "" };
/** How far each tab was scrolled when it was left. @type {Map<string, number>} */
const scrolls = new Map();
/** Counts the calls of `draw`, so that a slow one can see that it is no longer wanted. */
let drawings = 0;

/** @param {string} place @returns {HTMLElement | null} */
const elementAt = (place) => document.querySelector(`[data-place="${CSS.escape(place)}"]`);

/** Fetches whatever the state needs, and then changes the page at once. */
async function draw() {
  const drawing = ++drawings;
  document.documentElement.dataset.theme = isDark() ? "dark" : "light";
  document.body.ariaBusy = "true";
  page.theme.textContent = isDark() ? "Light" : "Dark";
  if (page.search.value !== state.get("search")) page.search.value = state.get("search");
  const failure = await turnToDump().then(() => undefined, apology);
  const tabs = availableTabs();
  const tab = tabs.find(({ id }) => id === state.get("tab")) ?? tabs[0];
  const isOfDump = !failure && tab.id !== "processes";
  const [key, search] = isOfDump ? [state.get("select"), searchText()] : ["", ""];
  const wanted = { tab: `${dumpNumber} ${tab.id}`, selection: `${dumpNumber} ${key}`, search: `${dumpNumber} ${search}`, way: state.get("way") };
  const [content, results, panel] = await Promise.all([
    failure && tab.id !== "processes" ? failure : tab.draw(),
    wanted.search !== drawn.search && (search ? searchResults() : box("")),
    wanted.selection !== drawn.selection && (key ? details(key).catch((error) => [apology(error)]) : []),
  ]);
  if (drawing !== drawings) return;

  const focused = /** @type {HTMLElement | null} */ (document.activeElement);
  const wasInPanel = page.aside.contains(focused);
  scrolls.set(drawn.tab, page.main.scrollTop);
  drawHeader(tabs, tab);
  if (results) page.results.replaceChildren(results);
  if (content !== page.content.firstChild) page.content.replaceChildren(content);
  if (panel) drawPanel(panel);
  page.main.scrollTop = results && search ? 0 : (scrolls.get(wanted.tab) ?? 0);
  if (panel || wanted.tab !== drawn.tab || (drawn.way && !wanted.way)) page.content.querySelector(".selected")?.scrollIntoView({ block: "nearest" });
  if (focused && !focused.isConnected) restoreFocus(focused.dataset.place, wasInPanel);
  for (const anchor of document.querySelectorAll("header a, aside a, .results a, .query a")) {
    anchor.setAttribute("href", state.link(linkChanges.get(anchor) ?? {}));
  }
  Object.assign(drawn, wanted);
  document.body.ariaBusy = "false";
}

/** @param {Tab[]} tabs @param {Tab} current */
function drawHeader(tabs, current) {
  const service = current.id === "processes" ? data.service : undefined;
  const { program, file, headline } = service ?? dump;
  const source = service ? `${count(service.processes.total)} processes, each page counted once` : file;
  document.title = `${program} · heapstats`;
  page.title.replaceChildren(make("h1", {}, program), span("id", source), span("headline", headline));
  /** @param {Tab} tab */
  const tabLink = (tab) => Object.assign(placed(`tab ${tab.id}`, link(toTab(tab.id), tab.title)), { ariaCurrent: String(tab === current) });
  page.tabs.replaceChildren(...tabs.map(tabLink));
  elementAt(`tab ${current.id}`)?.scrollIntoView({ block: "nearest", inline: "nearest" });
}

/** @param {Child[]} parts */
function drawPanel(parts) {
  const close = Object.assign(link({ select: "" }, "×"), { className: "close", ariaLabel: "Close" });
  page.aside.replaceChildren(make("div", { tabIndex: -1 }, close, ...parts));
  page.aside.hidden = !parts.length;
  page.aside.scrollTop = 0;
}

/** Gives the focus to whatever has replaced the element that had it. @param {string | undefined} place @param {boolean} wasInPanel */
function restoreFocus(place, wasInPanel) {
  const successor = wasInPanel && !page.aside.hidden ? page.aside.querySelector("div") : place && elementAt(place);
  if (successor) successor.focus({ preventScroll: true });
  else focusContent();
}

function focusContent() {
  const candidates = [".selected a", ".heap [tabindex='0']", "[tabindex='0']", "tbody [data-place]"];
  const first = candidates.map((selector) => page.content.querySelector(selector)).find(Boolean);
  /** @type {HTMLElement | undefined} */ (first)?.focus({ preventScroll: true });
}

/** @param {KeyboardEvent} event */
async function onKey(event) {
  const [isSearching, tab] = [event.target === page.search, availableTabs()[Number(event.key) - 1]];
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.target === query.text) {
    if (event.key === "Escape") query.run.focus();
  } else if (event.key === "Escape") {
    const last = isSearching ? "search" : ["select", "zoom", "map", "search"].find(state.get);
    if (last) await state.set({ [last]: "" });
    if (isSearching || document.activeElement === document.body) focusContent();
  } else if (isSearching) {
    if (event.key !== "Enter") return;
    await draw();
    const first = page.results.querySelector("a");
    first?.focus();
    first?.click();
  } else if (event.key === "/") {
    event.preventDefault();
    page.search.select();
  } else if (event.key === "t") {
    switchTheme();
  } else if (tab) {
    await state.set(toTab(tab.id));
    focusContent();
  }
}

page.search.oninput = () => state.set({ search: page.search.value, rows: "" }, true);
page.main.append(page.results, page.content);
document.body.append(
  make("header", {}, page.title, box("bar", page.tabs, page.search, page.theme)),
  box("panes", page.main, page.aside),
  make("footer", {}, "1–9 tabs · / search · arrows move · Enter opens · Esc goes back · t theme"),
);
addEventListener("hashchange", draw);
addEventListener("keydown", onKey);
draw();
