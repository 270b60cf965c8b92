// What the pages' modules pass to each other, for the type checker.

type Attributes = Record<string, string | number | boolean | null | undefined | ((event: never) => unknown)>;

/** An element as h describes it. */
interface Described { name: string; tag: string; attributes: Attributes; children: Child[] }

type Child = Described | Node | string | number | boolean | null | undefined | Child[];

/** What a page is given for one visit. */
interface Visit {
  name: string;
  get: <T>(path: string, query?: string[][]) => Promise<T>;
  redraw: () => void;
  reload: () => void;
}

/** Load fetches a page's data, again and again, and returns what describes it. Escape reports whether it closed something. */
interface Page { title: string; load: () => Promise<() => Child>; escape?: () => boolean }

/** A table can be sorted by a column that has an order. */
interface Column<T> { title: string; cell: (item: T) => Child; kind?: string; order?: (item: T) => string | number }

/** A kind of trouble, and how many have it. The worst has the highest rank. */
interface Ailment { name: string; label: string; rank: number; tone: string; count?: number }

/** What a page knows of a graph's node just now. */
interface Annotation { note?: string; tone?: string; href?: string }
