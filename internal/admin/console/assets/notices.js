// Banners. One that has been dismissed comes back if its cause ends and returns, or changes.

import {find, h} from './dom.js';
import {sentence} from './format.js';

/** @type {Set<string>} */
let dismissed = new Set(), drawn = new Set();

/** Follows the drawing of all banners. */
export function forgetAbsent() {
  [dismissed, drawn] = [new Set([...dismissed].filter(key => drawn.has(key))), new Set()];
}

/**
 * @param {{tone: string, title: string, cause?: string}} about
 * @param {...Child} children
 */
export function notice({tone, title, cause}, ...children) {
  const key = `${tone} ${title} ${cause}`;
  drawn.add(key);
  /** @param {Event & {target: Element}} event */
  const onclick = ({target}) => {
    dismissed.add(key);
    target.closest('.notice')?.remove();
    find('main').focus({preventScroll: true});
  };
  return !dismissed.has(key) && h('div.notice', {key, class: tone}, h('strong', title), h('div', children),
    h('button.dismiss', {type: 'button', title: 'Dismiss', 'aria-label': 'Dismiss: ' + title, onclick}, '×'));
}

const SHOWN_WARNINGS = 5;

/**
 * @param {string[]} [all]
 * @param {string} [title]
 */
export function warnings(all = [], title = 'Part of the cluster did not answer') {
  // A lost quorum has a banner of its own on every page.
  const list = all.filter(text => !text.startsWith('the quorum has no leader'));
  return list.length > 0 && notice({tone: 'busy', title, cause: String(list.length)},
    list.slice(0, SHOWN_WARNINGS).map(text => h('p', sentence(text))),
    list.length > SHOWN_WARNINGS && h('p', `And ${list.length - SHOWN_WARNINGS} more.`));
}

/**
 * Sets the commands in a broker's text as code.
 * @param {string} text
 */
export const withCommands = text => sentence(text).split('`').map((part, i) => i % 2 ? h('code', part) : part);
