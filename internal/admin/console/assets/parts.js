// The small pieces that pages share.

import {href} from './address.js';
import {h} from './dom.js';
import * as f from './format.js';
import {recall, remember} from './memory.js';

/** @type {Record<string, string>} */
const TONES = {stable: 'good', running: 'good', empty: 'idle', dead: 'idle', notready: 'bad', unreachable: 'bad'};

/** @type {(text: Child, tone?: string) => Described} */
export const badge = (text, tone = 'idle') => h('span.badge', {class: tone}, text);

/** @param {string} name */
export const state = name => h('span.badge.state', {class: TONES[name.toLowerCase().replaceAll('_', '')] ?? 'busy'}, f.words(name));

/** @param {string} [text] */
export const time = text => h('time', {datetime: text, title: text}, f.clock(text));

/** @type {(section: string, name: string) => Described} */
export const link = (section, name) => h('a.name', {href: href(section, name)}, name || '(no name)');

/** @type {(section: string, names: string[]) => Child} */
export const links = (section, names) => names.map((name, i) => [i > 0 && ', ', link(section, name)]);

/** @param {...Child} children */
export const muted = (...children) => h('span.muted', children);

/** @param {...Child} children */
export const card = (...children) => h('div.card', children);

/** @type {(title: string, ...rest: Child[]) => Described} */
export const heading = (title, ...rest) => h('div.heading', h('h1', title), rest);

/** @type {(section: string, label: string) => Described} */
export const crumb = (section, label) => h('a.crumb', {href: '#/' + section}, '← ' + label);

/** @type {(title: string, hint: Child, ...children: Child[]) => Described} */
export const section = (title, hint, ...children) => h('section', {key: title}, h('h2', title, hint && muted(hint)), children);

/** @type {(title: string, ...advice: Child[]) => Described} */
export const empty = (title, ...advice) => h('div.card.empty', h('strong', title), h('p', advice));

/** @param {...Child} advice */
export const notAllowed = (...advice) => empty('Not allowed to see', advice);

/** @type {(text: Child, onclick: () => void, more?: Attributes) => Described} */
export const button = (text, onclick, more) => h('button', {type: 'button', onclick, ...more}, text);

/** @param {([string, Child] | false)[]} pairs */
export const figures = pairs => h('dl.card.figures', pairs.map(pair => pair && h('div', {key: pair[0]}, h('dt', pair[0]), h('dd', pair[1]))));

/**
 * A list that stays open or closed as it was left.
 * @param {{key: string, open?: boolean, class?: string}} options
 * @param {Child} summary
 * @param {...Child} children
 */
export function details({key, open = false, ...more}, summary, ...children) {
  const shown = Boolean(recall('open ' + key) ?? open);
  /** @param {Event & {target: HTMLDetailsElement}} event */
  const ontoggle = ({target}) => target.isConnected && remember('open ' + key, target.open);
  return h('details', {key, open: shown, ontoggle, ...more}, h('summary', summary), children);
}
