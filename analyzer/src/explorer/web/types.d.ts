// What `page.rs`, `contents.rs`, `changes.rs`, `queries.rs` and `sql.rs` send, and what the scripts pass to each other.

/** Anything that a list or a table shows. One without a key cannot be selected. */
interface Row {
  name: string;
  /** The lines below the sentence of a finding. */
  evidence?: Row[];
  key?: string;
  /** The key of the frame that has a finding's objects. */
  zoom?: string;
  /** The names that lead to a frame of the map of resident memory: that of the `latest` moment, or else of this dump. */
  frames?: string[];
  latest?: boolean;
  /** An object's value or a few of its fields, and the key under which it is held. */
  value?: string | null;
  under?: string;
  /** The number of the dump that the row leads to. */
  dump?: number | null;
  /** The key of an object's type. */
  type?: string;
  step?: string;
  id?: string;
  note?: string;
  /** What sets the row apart from the others of its list. */
  mark?: string;
  kind?: string;
  location?: string;
  origin?: string;
  /** The number of its children, if it is in the dominator tree. */
  children?: number;
  shallow?: number;
  retained?: number;
  reachable?: number | null;
  resident?: number | null;
  proportional?: number | null;
  count?: number;
  samples?: number;
  change?: number;
  old?: number;
  new?: number;
  objects?: number | null;
}

/** The first rows of a list. */
interface List {
  rows: Row[];
  total: number;
}

type ListName = "children" | "fields" | "retainers" | "references" | "sharers" | "sites" | "paths";

interface Answer extends Partial<Record<ListName, List>> {
  row: Row;
  children: List;
  facts?: [title: string, text: string][];
  /** The path of an object. */
  home?: Row;
  dominators?: Row[];
}

type Branch = [name: string, kind: number, parent: number, bytes: number, count: number, key: string, warning: string, dump: number | null];

/** What a dump and a service have in common. */
interface Report {
  program: string;
  headline: string;
  bytes: number;
  findings: Row[];
  notes: List;
  resident?: Branch[];
  picture: Branch[];
}

interface Dump extends Report, Record<"roots" | "types" | "fields" | "sites" | "waste" | "pins" | "untouched", List> {
  stacks?: Branch[];
  /** Why objects show no values, if they show none. */
  advice: string | null;
  /** Only in a self-contained page. */
  answers?: Record<string, Answer>;
}

interface Service extends Report {
  processes: List;
}

interface Diff extends Record<"notes" | "roots" | "paths" | "types" | "resident" | "sites", List> {
  headline: string;
  sentences: Row[];
  picture: Branch[];
}

interface Timeline {
  headline: string;
  sentences: Row[];
  chart: string;
  /** In the order of their groups in the chart. */
  bands: Row[];
}

interface Data {
  /** The number of the dump that the page starts with. */
  last: number;
  /** Every dump by its number, and whether this page can open it. */
  files: { name: string; program: string; pid: number; opens: boolean }[];
  dumps: Record<number, Dump>;
  service?: Service;
  diff?: Diff;
  timeline?: Timeline | null;
  /** Only in a page that is served. */
  schema?: string[];
}

type QueryCell = number | string | { id: string } | null;

interface QueryResult {
  columns: string[];
  rows: QueryCell[][];
  more: boolean;
}

/** New values for some names of the state. */
type Changes = Record<string, string>;

interface Tab {
  id: string;
  title: string;
  /** Whether it is about all the dumps, whichever is being explored. */
  isOfAll?: boolean;
  draw: () => HTMLElement | Promise<HTMLElement>;
}

/** The contents of the panel, unless it is closed, and how far it is scrolled. */
interface Panel {
  element: Element | null;
  scroll: number;
}

interface Column {
  field: keyof Row;
  title: string;
  /** Set for a column of numbers. */
  format?: (value: number) => string;
}

interface FlameOptions {
  /** The name under which the state has the frame that is zoomed to. */
  zoomName?: string;
  /** What a frame's share is of. */
  wholeName?: string;
  isDiff?: boolean;
  /** What a click does in place of zooming, by the names from the top down to the frame. */
  leadsTo?: (names: string[]) => (() => unknown) | undefined;
}

/** The children of one item of the dominator tree. */
interface Level {
  key: string;
  place: string;
  rows: Row[];
  total: number;
  error: unknown;
  showMore: () => unknown;
}

type Child = Node | string | false | null | undefined;
