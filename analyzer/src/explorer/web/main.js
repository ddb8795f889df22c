// The frame of the page: the heading, the tabs, the keys, and drawing whatever the state asks for.

const isDark = () => (state.get("theme") || (matchMedia("(prefers-color-scheme: dark)").matches && "dark")) === "dark";
const switchTheme = () => state.set({ theme: isDark() ? "light" : "dark" }, true);

const page = {
  title: box("title"),
  tabs: make("nav", {}),
  search: make("input", { type: "search", placeholder: "Type, field, root or id", ariaLabel: "Search" }),
  dumps: make("select", { ariaLabel: "Dump" }),
  theme: make("button", { onclick: switchTheme }),
  results: box(""),
  content: box(""),
  main: make("main", {}),
  aside: make("aside", { ariaLabel: "Selection", hidden: true }),
};

/** So many panels are kept as they were left, for Back and Forward. */
const KEPT_PANELS = 50;

/** What the page shows now, each with the number of its dump if it is about one. */
const drawn = { tab: "", selection: "", search: "", way: "", map: "" };
/** How far each tab was scrolled when it was left. @type {Map<string, number>} */
const scrolls = new Map();
/** The panel of each selection that has been left, with the rows that were added to it. @type {Map<string, Panel>} */
const panels = new Map();
/** Counts the calls of `draw`, so that a slow one can see that it is no longer wanted. */
let drawings = 0;

/** @param {string} place @returns {HTMLElement | null} */
const elementAt = (place) => document.querySelector(`[data-place="${CSS.escape(place)}"]`);

/** Fetches whatever the state needs, and then changes the page at once. @param {boolean} [isReturn] It has been shown before. */
async function draw(isReturn) {
  const drawing = ++drawings;
  document.documentElement.dataset.theme = isDark() ? "dark" : "light";
  document.body.ariaBusy = "true";
  page.theme.textContent = isDark() ? "Light" : "Dark";
  if (page.search.value !== state.get("search")) page.search.value = state.get("search");
  const failure = await turnToDump().then(() => undefined, apology);
  await prepareSearch();
  if (drawing !== drawings) return;
  const tabs = availableTabs();
  const tab = tabs.find(({ id }) => id === state.get("tab")) ?? tabs[0];
  const [number, key] = [wantedDump(), failure && !tab.isOfAll ? "" : state.get("select")];
  const text = failure || tab.id === "processes" ? "" : searchText();
  const [way, map] = [state.get("way"), state.get("map")];
  const wanted = { tab: tab.isOfAll ? tab.id : `${number} ${tab.id}`, selection: `${number} ${key}`, search: `${number} ${text}`, way, map };
  /** What has failed is asked for again. @param {"search" | "selection"} part @param {Element} element */
  const isNeeded = (part, element) => wanted[part] !== drawn[part] || Boolean(element.querySelector(".retry"));
  const [content, results, panel] = await Promise.all([
    failure && !tab.isOfAll ? failure : Promise.resolve(tab.draw()).catch(apology),
    isNeeded("search", page.results) && (text ? searchResults() : box("")),
    isNeeded("selection", page.aside) && ((isReturn && panels.get(wanted.selection)) || newPanel(key, failure)),
  ]);
  if (drawing !== drawings) return;

  const focused = /** @type {HTMLElement | null} */ (document.activeElement);
  const wasInPanel = page.aside.contains(focused);
  scrolls.set(drawn.tab, page.main.scrollTop);
  drawHeader(tabs, tab, !failure);
  if (results) page.results.replaceChildren(results);
  if (content !== page.content.firstChild) page.content.replaceChildren(content);
  if (panel) drawPanel(panel);
  page.main.scrollTop = results && text ? 0 : (scrolls.get(wanted.tab) ?? 0);
  const hasMoved = panel || wanted.tab !== drawn.tab || map !== drawn.map || (drawn.way && !way);
  // The lines of evidence stay in sight while they are read one after the other.
  if (hasMoved && !(wanted.tab === drawn.tab && focused?.closest(".evidence"))) page.content.querySelector(".selected")?.scrollIntoView({ block: "nearest" });
  if (focused && !focused.isConnected) restoreFocus(focused.dataset.place, wasInPanel);
  for (const anchor of document.querySelectorAll("header a, aside a, .results a, .query a")) {
    anchor.setAttribute("href", state.link(linkChanges.get(anchor) ?? {}));
  }
  Object.assign(drawn, wanted);
  document.body.ariaBusy = "false";
}

/** @param {Tab[]} tabs @param {Tab} current @param {boolean} isOpen Whether the dump that the state names could be opened. */
function drawHeader(tabs, current, isOpen) {
  const number = current.isOfAll ? data.last : wantedDump();
  const [file, service] = [data.files[number] ?? { program: "", name: "" }, current.isOfAll ? data.service : undefined];
  const { program, headline } = service ?? (isOpen || current.isOfAll ? data.dumps[number] : { ...file, headline: "" });
  const source = service ? `${count(service.processes.total)} processes, each page counted once` : file.name;
  document.title = `${program} · heapstats`;
  page.title.replaceChildren(make("h1", {}, program), span("id", source), span("headline", headline));
  Object.assign(page.dumps, { value: String(number), hidden: current.isOfAll || page.dumps.length < 2 });
  /** @param {Tab} tab */
  const tabLink = (tab) => Object.assign(placed(`tab ${tab.id}`, link(toTab(tab.id), tab.title)), { ariaCurrent: String(tab === current) });
  page.tabs.replaceChildren(...tabs.map(tabLink));
  elementAt(`tab ${current.id}`)?.scrollIntoView({ block: "nearest", inline: "nearest" });
}

/** The panel about the thing with this `key`, or about the `failure` to open its dump. @param {string} key @param {Child} failure @returns {Promise<Panel>} */
async function newPanel(key, failure) {
  const parts = !key ? [] : failure ? [failure] : await details(key).catch((error) => [apology(error)]);
  const close = Object.assign(link({ select: "" }, "×"), { className: "close", ariaLabel: "Close" });
  return { element: parts.length ? make("div", { tabIndex: -1 }, close, ...parts) : null, scroll: 0 };
}

/** @param {Panel} panel */
function drawPanel({ element, scroll }) {
  panels.delete(drawn.selection);
  if (!page.aside.querySelector(".retry")) panels.set(drawn.selection, { element: page.aside.firstElementChild, scroll: page.aside.scrollTop });
  if (panels.size > KEPT_PANELS) panels.delete([...panels.keys()][0]);
  page.aside.replaceChildren(element ?? "");
  page.aside.hidden = !element;
  page.aside.scrollTop = scroll;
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
  if (event.ctrlKey || event.metaKey || event.altKey || event.target === page.dumps) return;
  if (event.target === query.text) {
    if (event.key === "Escape") query.run.focus();
  } else if (event.key === "Escape") {
    const last = isSearching ? "search" : ["select", "zoom", "map", "search"].find(state.get);
    if (last) await state.set({ [last]: "" });
    if (isSearching || document.activeElement === document.body) focusContent();
  } else if (isSearching) {
    if (event.key !== "Enter") return;
    await draw();
    const best = /** @type {HTMLElement | null} */ (page.results.querySelector("a.best"));
    best?.focus();
    best?.click();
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

page.search.oninput = () => state.set({ search: page.search.value }, true);
page.dumps.append(...data.files.flatMap(({ name, opens }, number) => (opens ? [new Option(name, String(number))] : [])));
page.dumps.onchange = () => state.set({ dump: page.dumps.value, zoom: "", map: "" });
page.main.append(page.results, page.content);
document.body.append(
  make("header", {}, page.title, box("bar", page.tabs, page.search, page.dumps, page.theme)),
  box("panes", page.main, page.aside),
  make("footer", {}, "1–9 tabs · / search · arrows move · Enter opens · Esc goes back · t theme"),
);
addEventListener("hashchange", () => draw(true));
addEventListener("keydown", onKey);
draw();
