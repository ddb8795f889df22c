// What each tab shows, apart from the dominator tree and the query.

/** The rows of each card of the overview. */
const CARD_ROWS = 5;

/** The sentence of `row`, and below it the lines of its evidence. @param {Row} row */
const statement = (row) => [row.name, ...(row.evidence?.length ? [box("evidence", row.evidence.join("\n"))] : [])];

/** @param {Row[]} rows */
const findings = (rows) => box("findings", ...rows.map((row) => box("finding", ...statement(row))));

/** @param {List} notes @param {string} kind */
function notesOf(notes, kind) {
  const rows = notes.rows.filter((note) => note.kind === kind);
  return rows.map((note) => box(kind === "Warning" ? "finding warning" : "hint", `${kind}: ${note.name}`));
}

/** The warnings and the findings, each of which leads to its objects or its process. @param {Report} report */
function answerOf(report) {
  /** @param {Row} row */
  function finding(row) {
    const target = row.key ? toBranch(row.key) : targetOf(row);
    return target ? Object.assign(placed(`finding ${row.name}`, link(target, ...statement(row))), { className: "finding" }) : box("finding", ...statement(row));
  }
  const rows = report.findings.length ? report.findings.map(finding) : [box("hint", "Nothing stands out.")];
  return box("findings", ...notesOf(report.notes, "Warning"), ...rows);
}

async function enterHeap() {
  await state.set({ zoom: "", select: "b0" });
  elementAt("zoom 0")?.focus({ preventScroll: true });
  elementAt("zoom 0")?.closest("section")?.scrollIntoView({ block: "nearest" });
}

/** Where a frame of the resident map leads, by the names from its top down. @param {string[]} names */
function exitOfMap([, heading, kind]) {
  if (heading === "heap") return enterHeap;
  return ["free, but pinned", "free, and can be returned"].includes(kind) && dump.pins.total ? () => state.set(toTab("waste")) : undefined;
}

/** A name without its modules, and a path without its middle. @param {string} name */
function brief(name) {
  const items = name.split(" → ");
  if (items.length > 3) items.splice(1, items.length - 2, "…");
  return [withoutModules(items[0]), ...items.slice(1)].join(" → ");
}

/** The first rows of a tab's table. @param {string} title @param {string} tab @param {List} list @param {(row: Row) => Partial<Row>} remark */
function card(title, tab, list, remark) {
  const lines = list.rows.slice(0, CARD_ROWS).map((row) => listLine({ ...row, name: brief(row.name), ...remark(row) }));
  return list.total > 0 && section("", link(toTab(tab), title, span("size", count(list.total))), ...lines);
}

function overviewTab() {
  const cards = [
    card("Types", "types", dump.types, (row) => ({ note: `× ${count(row.count ?? 0)}`, mark: row.kind?.match(/(partly )?inferred/)?.[0] })),
    card("Roots", "roots", dump.roots, (row) => ({ note: row.origin })),
    card("Waste", "waste", dump.waste, (row) => ({ note: "", mark: row.kind })),
    card("What pins free memory", "waste", dump.pins, (row) => ({ note: `× ${count(row.count ?? 0)}` })),
    card("Made in", "sites", dump.sites, ({ name }) => ({ name })),
  ];
  return box(
    "",
    answerOf(dump),
    dump.resident && section("picture resident", "Resident memory", flamegraph(dump.resident, { zoomName: "map", leadsTo: exitOfMap })),
    section("picture heap", "The heap, by what holds it", flamegraph(dump.picture)),
    box("cards", ...cards),
    ...notesOf(dump.notes, "Note"),
  );
}

/** @param {Service} service */
function processesTab(service) {
  const processes = table("processes", service.processes, [
    { field: "proportional", title: "PSS", format: bytes },
    { field: "resident", title: "Resident", format: bytes },
    { field: "retained", title: "Objects", format: bytes },
    { field: "name", title: "Process" },
    { field: "note", title: "What stands out" },
  ]);
  return box(
    "",
    answerOf(service),
    processes,
    service.resident && section("picture resident", "Resident memory of all", flamegraph(service.resident, { zoomName: "map" })),
    section("picture heap", "Their heaps, by what holds them", flamegraph(service.picture)),
    ...notesOf(service.notes, "Note"),
  );
}

const typesTab = () =>
  table("types", dump.types, [
    { field: "retained", title: "Retained", format: bytes },
    { field: "shallow", title: "Shallow", format: bytes },
    { field: "count", title: "Count", format: count },
    { field: "name", title: "Type" },
    { field: "origin", title: "Origin" },
    { field: "kind", title: "Certainty" },
  ]);

const rootsTab = () =>
  table("roots", dump.roots, [
    { field: "retained", title: "Retained", format: bytes },
    { field: "reachable", title: "Reachable", format: bytes },
    { field: "name", title: "Root" },
    { field: "note", title: "What it is" },
    { field: "location", title: "Where" },
    { field: "origin", title: "Origin" },
  ]);

function wasteTab() {
  /** @param {"pins" | "waste" | "untouched"} name @param {string} title @param {string} size @param {string} kind */
  const part = (name, title, size, kind) =>
    dump[name].total > 0 &&
    section(
      "",
      title,
      table(name, dump[name], [
        { field: "retained", title: size, format: bytes },
        { field: "count", title: "Objects", format: count },
        { field: "name", title: "Path" },
        { field: "note", title: "Type" },
        { field: "kind", title: kind },
      ]),
    );
  const parts = [
    part("pins", "What pins free memory", "Pinned", "Allocator"),
    part("waste", "Waste by field", "Saving", "Kind"),
    part("untouched", "Allocated, but not resident", "Untouched", ""),
  ];
  return box("", ...parts, !parts.some(Boolean) && box("hint", "No waste was found, and nothing pins free memory."));
}

/** @param {Branch[]} stacks */
function sitesTab(stacks) {
  const sites = table("sites", dump.sites, [
    { field: "retained", title: "About", format: bytes },
    { field: "samples", title: "Samples", format: count },
    { field: "name", title: "Made in" },
    { field: "location", title: "Held at" },
  ]);
  return box("", sites, section("picture", "The heap, by the stack that allocated it", flamegraph(stacks)));
}

/** @param {Diff} diff */
function diffTab(diff) {
  /** @param {List} changes @param {List} selectable */
  function withKeys(changes, selectable) {
    const keys = new Map(selectable.rows.toReversed().map((row) => [row.name, row.key]));
    return { ...changes, rows: changes.rows.map((row) => ({ ...row, key: keys.get(row.name) })) };
  }
  const lists = { Path: diff.paths, Root: withKeys(diff.roots, dump.roots), Type: withKeys(diff.types, dump.types) };
  const [title, list] = Object.entries(lists).find(([title]) => title === state.get("by")) ?? ["Path", diff.paths];
  /** @param {string} by */
  const choice = (by) => Object.assign(placed(`by ${by}`, link({ by }, `By ${by.toLowerCase()}`)), { ariaCurrent: String(by === title) });
  return box(
    "",
    box("hint", diff.headline),
    findings(diff.sentences),
    ...notesOf(diff.notes, "Note"),
    flamegraph(diff.picture, { isDiff: true }),
    make("nav", {}, ...Object.keys(lists).map(choice)),
    table("changes", list, [
      { field: "change", title: "Change", format: signed(bytes) },
      { field: "old", title: "Old", format: bytes },
      { field: "new", title: "New", format: bytes },
      { field: "objects", title: "Objects", format: signed(count) },
      { field: "name", title },
    ]),
  );
}

/** @param {NonNullable<Data["timeline"]>} timeline */
function timelineTab({ sentences: [headline, ...trends], chart }) {
  const svg = new DOMParser().parseFromString(chart, "image/svg+xml").documentElement;
  return box("timeline", box("hint", headline.name), findings(trends), svg);
}

/** The tabs that there are for the dump that is being explored. @returns {Tab[]} */
function availableTabs() {
  const [{ service, timeline }, { stacks, diff }] = [data, dump];
  return [
    service && { id: "processes", title: "Processes", draw: () => processesTab(service) },
    { id: "flame", title: "Overview", draw: overviewTab },
    { id: "tree", title: "Dominators", draw: dominatorTree },
    { id: "types", title: "Types", draw: typesTab },
    { id: "roots", title: "Roots", draw: rootsTab },
    { id: "waste", title: "Waste", draw: wasteTab },
    stacks && { id: "sites", title: "Sites", draw: () => sitesTab(stacks) },
    diff && { id: "diff", title: "Diff", draw: () => diffTab(diff) },
    timeline && { id: "timeline", title: "Timeline", draw: () => timelineTab(timeline) },
    data.schema && { id: "query", title: "Query", draw: queryTab },
  ].filter((tab) => tab !== undefined);
}
