// What `page.rs` and `queries.rs` send.

/** A holder, a type, an object, or a change. One without a key cannot be selected. */
interface Row {
  name: string;
  key?: string;
  step?: string;
  id?: string;
  note?: string;
  location?: string;
  opens?: boolean;
  shallow?: number;
  retained?: number;
  reachable?: number | null;
  count?: number;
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

interface Answer {
  row: Row;
  path?: Row[];
  children: List;
  retainers?: List;
  references?: List;
}

type Branch = [name: string, kind: number, parent: number, bytes: number, count: number];

interface Data {
  program: string;
  file: string;
  headline: string;
  bytes: number;
  suspects: { sentence: string; path: string }[];
  notes: string[];
  picture: Branch[];
  roots: List;
  types: List;
  diff?: { headline: string; sentences: string[]; notes: string[]; picture: Branch[]; roots: List; paths: List; types: List };
  timeline?: { sentences: string[]; chart: string };
  /** Only in a self-contained page. */
  answers?: Record<string, Answer>;
}

interface Column {
  field: keyof Row;
  title: string;
  /** Set for a column of numbers. */
  format?: (value: number) => string;
}

type Child = Node | string | false | undefined;
