// Tables. A long one has pages, and keeps its page and order in the address.

import {param, setParams} from './address.js';
import {h} from './dom.js';
import {count} from './format.js';
import {button} from './parts.js';

const PAGE_ROWS = 50;

/**
 * @template T
 * @param {T[]} items
 * @param {(Column<T> | false)[]} all
 * @param {{head?: (column: Column<T>) => Described, row?: (item: T) => Attributes}} [options]
 */
export function table(items, all, {head, row} = {}) {
  const columns = all.filter(column => column !== false);
  return h('div.scroll', h('table',
    h('thead', {class: head && 'sorts'}, h('tr', columns.map(head ?? (c => h('th', {class: c.kind, scope: 'col'}, c.title))))),
    h('tbody', items.map(item => h('tr', row?.(item) ?? {}, columns.map(c => h('td', {class: c.kind, 'data-label': c.title}, [c.cell(item)])))))));
}

const collator = new Intl.Collator('en', {numeric: true});

/** @type {(a: string | number, b: string | number) => number} */
const compare = (a, b) => typeof a === 'number' && typeof b === 'number' ? a - b : collator.compare(String(a), String(b));

/** @param {{title: string}} column */
const nameOf = column => column.title.toLowerCase().replaceAll(' ', '-');

/** @template T */
export class PagedTable {
  /** @type {T[]} The rows of the page that was last drawn. */
  shown = [];

  /**
   * @param {object} options
   * @param {() => void} options.changed
   * @param {(item: T) => string} options.key
   * @param {string} [options.prefix] tells its parameters from those of the page's other tables
   * @param {string} [options.sort] the column to sort by at first, with a minus for descending
   */
  constructor({changed, key, prefix = '', sort = ''}) {
    this.key = key;
    this.state = (/** @type {string} */ name) => param(prefix + name) || (name === 'sort' ? sort : '');
    this.change = (/** @type {string} */ order, /** @type {number} */ page) => {
      setParams({[prefix + 'sort']: order === sort ? '' : order, [prefix + 'page']: page > 1 ? page : ''});
      changed();
    };
  }

  /**
   * @param {T[]} items
   * @param {(Column<T> | false)[]} columns
   */
  view(items, columns) {
    const sort = this.state('sort'), descending = sort.startsWith('-'), sortedBy = sort.replace(/^-/, '');
    const order = columns.filter(c => c !== false).find(c => nameOf(c) === sortedBy)?.order;
    const sorted = !order ? items : items.map(item => ({item, by: order(item)})).sort((a, b) => compare(a.by, b.by) * (descending ? -1 : 1)).map(({item}) => item);
    const pages = Math.max(Math.ceil(items.length / PAGE_ROWS), 1), page = Math.min(Math.max(parseInt(this.state('page')) || 1, 1), pages);
    const first = (page - 1) * PAGE_ROWS;
    this.shown = sorted.slice(first, first + PAGE_ROWS);

    /** @param {Column<T>} column */
    const head = column => {
      const name = nameOf(column), sorts = name === sortedBy;
      // The most and the worst come first, and names from the start of the alphabet.
      const next = (sorts ? !descending : items.length > 0 && typeof column.order?.(items[0]) === 'number') ? '-' + name : name;
      return h('th', {class: column.kind, scope: 'col', 'aria-sort': sorts && (descending ? 'descending' : 'ascending')},
        column.order ? button(column.title, () => this.change(next, 1), {'data-sort': name}) : h('span', column.title));
    };
    /** @type {(text: string, to: number) => Described} */
    const turn = (text, to) => {
      const off = to === page || to < 1 || to > pages;
      return button(text, () => off || this.change(sort, to), {'aria-disabled': off, 'data-turn': text});
    };
    return [
      table(this.shown, columns, {head, row: item => ({key: this.key(item)})}),
      pages > 1 && h('div.pager', h('span.muted', `${count(first + 1)}–${count(first + this.shown.length)} of ${count(items.length)}`),
        turn('First', 1), turn('Previous', page - 1), turn('Next', page + 1), turn('Last', pages)),
    ];
  }
}
