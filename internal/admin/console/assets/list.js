// A page that lists things, the worst off first, to be filtered by name and by health.

import {param, setParams} from './address.js';
import {create, h} from './dom.js';
import {count, words} from './format.js';
import {badges, rank} from './health.js';
import {warnings} from './notices.js';
import * as p from './parts.js';
import {PagedTable} from './table.js';

const ANY_TROUBLE = 'trouble';

/** @template T */
export class List {
  /**
   * @param {object} options
   * @param {string} options.title
   * @param {(item: T) => string} options.name
   * @param {Ailment[]} options.kinds
   * @param {(item: T) => Ailment[]} options.ailments
   * @param {() => void} options.changed
   */
  constructor(options) {
    this.options = options;
    this.noun = options.title.toLowerCase();
    /** @type {PagedTable<T>} */
    this.table = new PagedTable({changed: options.changed, key: options.name, sort: '-health'});
    /** @type {HTMLInputElement} */
    this.search = create(HTMLInputElement, h('input', {
      type: 'search', placeholder: 'Filter ' + this.noun, 'aria-label': 'Filter ' + this.noun, value: param('q'),
      oninput: () => this.#filter({q: this.search.value}),
    }));
  }

  /** @param {Record<string, string>} changes */
  #filter(changes) {
    setParams({...changes, page: ''});
    this.options.changed();
  }

  /**
   * @param {Api.List<T>} list
   * @param {Child} none what to show if there truly are none
   * @param {Column<T>[]} columns the name first; health follows it
   */
  view(list, none, [first, ...columns]) {
    const {title, name, kinds} = this.options, query = param('q').trim().toLowerCase(), chosen = param('health');
    const found = new Map(list.items.map(item => [item, this.options.ailments(item)])), ailments = (/** @type {T} */ item) => found.get(item) ?? [];
    const having = (/** @type {string} */ kind) => list.items.filter(item => !kind || ailments(item).some(a => kind === ANY_TROUBLE || a.name === kind));
    const passing = having(chosen).filter(item => name(item).toLowerCase().includes(query));
    const chips = [{name: '', label: 'all', tone: 'accent'}, {name: ANY_TROUBLE, label: 'in trouble', tone: 'bad'}, ...kinds].map(kind => {
      const n = having(kind.name).length;
      return (n > 0 || kind.name === chosen) && p.button(`${words(kind.label)} · ${count(n)}`, () => this.#filter({health: kind.name}),
        {key: kind.name, class: kind.tone, 'aria-pressed': String(kind.name === chosen), 'data-health': kind.name});
    });
    /** @type {Column<T>} */
    const health = {title: 'Health', cell: item => badges(ailments(item)), order: item => rank(ailments(item))};
    return [
      p.heading(title, list.items.length > 0 && [chips.filter(Boolean).length > 1 && h('div.chips', chips), this.search]),
      warnings(list.warnings),
      list.items.length === 0 ? nothing(list, this.noun, none) : passing.length === 0 ? this.#noMatch(list.items.length) :
        p.card(this.table.view(passing, [first, health, ...columns])),
      list.items.length > 0 && list.restricted && h('p.hint', `Any ${this.noun} that you are not allowed to see are left out.`),
    ];
  }

  /** @param {number} all */
  #noMatch(all) {
    return p.empty(`No ${this.noun} match the filter`, p.button(`Show all ${count(all)}`, () => {
      this.search.value = '';
      this.search.focus();
      this.#filter({q: '', health: ''});
    }));
  }
}

/**
 * An empty list need not mean that there are none.
 * @param {{warnings?: string[], restricted?: boolean}} list
 * @param {string} noun
 * @param {Child} none
 */
export function nothing(list, noun, none) {
  if (list.warnings) return p.empty(`No ${noun} could be read`);
  return !list.restricted ? none : p.notAllowed(`You lack DESCRIBE on any ${noun} that there may be. `, h('code', 'kafka-acls.sh --add'), ' grants it.');
}
