// The pieces that pages share. The API says -1 for a number that it does not know.

import {h, create} from './dom.js';

const UNKNOWN = '–';
const known = n => n != null && n >= 0;

export const count = n => known(n) ? n.toLocaleString('en-US') : UNKNOWN;
export const plural = (n, noun) => `${count(n)} ${noun}${n === 1 ? '' : 's'}`;
const sum = numbers => numbers.every(known) ? numbers.reduce((a, b) => a + b, 0) : -1;

function scaled(n, step, units) {
  if (!known(n)) return UNKNOWN;
  let i = 0;
  for (; n >= 999.95 && i < units.length - 1; i++) n /= step;
  return +n.toFixed(i > 0 || n < 10 ? 1 : 0) + units[i];
}

export const compact = n => scaled(n, 1000, ['', 'k', 'M', 'G', 'T']);
export const bytes = n => scaled(n, 1024, [' B', ' KiB', ' MiB', ' GiB', ' TiB']);
export const perSecond = n => known(n) ? compact(n) + '/s' : UNKNOWN;

export function duration(ms) {
  const [size, unit] = [[864e5, 'd'], [36e5, 'h'], [6e4, 'min']].find(([size]) => ms >= 2 * size) ?? (ms >= 1e3 ? [1e3, 's'] : [1, 'ms']);
  return `${+(Math.max(ms, 0) / size).toFixed(unit === 's' && ms < 1e4 ? 1 : 0)} ${unit}`;
}

export function time(text) {
  if (!text) return UNKNOWN;
  const at = new Date(text), today = at.toDateString() === new Date().toDateString();
  return h('time', {datetime: text, title: text}, at.toLocaleString([], {dateStyle: today ? undefined : 'medium', timeStyle: 'medium', hourCycle: 'h23'}));
}

// The broker keeps no history, so rates and trends come from this tab's own samples.
const KEPT_SAMPLES = 60, RATE_WINDOW_MS = 10000, GAP_MS = 60000;
const histories = new Map();
let sampledAt = 0;

// beginSample marks the arrival of fresh data.
export function beginSample() {
  sampledAt = performance.now();
  for (const [key, samples] of histories) if (sampledAt - samples.at(-1).at > GAP_MS) histories.delete(key);
}

function track(key, value) {
  const samples = histories.get(key) ?? [];
  if (known(value) && samples.at(-1)?.at !== sampledAt) {
    if (samples.push({at: sampledAt, value}) > KEPT_SAMPLES) samples.shift();
    histories.set(key, samples);
  }
  return samples;
}

// rate returns the records a second that reach a topic, given its end offsets' sum.
export function rate(topic, end) {
  const samples = track('end ' + topic, end);
  if (!known(end) || samples.length < 2) return -1;
  const last = samples.at(-1), first = samples.slice(0, -1).find(s => last.at - s.at <= RATE_WINDOW_MS) ?? samples.at(-2);
  return Math.max(last.value - first.value, 0) * 1000 / (last.at - first.at);
}

export const inputRate = group => sum((group.inputs ?? []).map(input => rate(input.topic, input.end)));

function trend(key, value) {
  const samples = track(key, value), top = Math.max(1, ...samples.map(s => s.value));
  const points = samples.map((s, i) => `${(i * 80 / Math.max(samples.length - 1, 1)).toFixed(1)},${(19 - s.value / top * 17).toFixed(1)}`).join(' ');
  return h('svg.trend', {viewBox: '0 0 80 20', 'aria-hidden': true},
    samples.length > 1 && [h('polygon', {points: `0,20 ${points} 80,20`}), h('polyline', {points})]);
}

export const lag = group => h('span.trended', trend('lag ' + group.id, group.lag), h('span.lag', count(group.lag)));

const TONES = {stable: 'good', running: 'good', empty: 'idle', dead: 'idle', notready: 'bad', unreachable: 'bad'};
const tone = state => TONES[state.toLowerCase().replaceAll('_', '')] ?? 'busy';

export const words = name => name.replace(/([a-z])([A-Z])/g, '$1 $2').replaceAll('_', ' ').toLowerCase().replace(/^./, c => c.toUpperCase());
export const badge = (text, kind = 'idle') => h('span.badge', {class: kind}, text);
export const state = name => h('span.badge.state', {class: tone(name)}, words(name));

export const href = (page, name) => `#/${page}/${encodeURIComponent(name)}`;
export const link = (page, name) => h('a.name', {href: href(page, name)}, name);
export const links = (page, names) => names.map((name, i) => [i > 0 && ', ', link(page, name)]);
export const muted = (...children) => h('span.muted', children);

export const heading = (title, ...rest) => h('div.heading', h('h1', title), rest);
export const crumb = (page, label) => h('a.crumb', {href: '#/' + page}, '← ' + label);
export const section = (title, hint, ...children) => h('section', h('h2', title, hint && muted(hint)), children);
export const empty = (title, ...advice) => h('div.card.empty', h('strong', title), h('p', advice));
export const notice = (kind, title, ...children) => h('div.notice', {class: kind}, h('strong', title), h('div', children));
export const warnings = list => list?.length > 0 && notice('busy', 'Part of the cluster did not answer', list.slice(0, 5).map(text => h('p', text)));

export const figures = pairs => h('dl.card.figures', pairs.filter(Boolean).map(([label, value]) => h('div', h('dt', label), h('dd', value))));

const MAX_ROWS = 500;

// table takes columns as [title, cell of an item, class].
export function table(items, columns) {
  columns = columns.filter(Boolean);
  return h('div.scroll',
    h('table',
      h('thead', h('tr', columns.map(([title, , kind]) => h('th', {class: kind, scope: 'col'}, title)))),
      h('tbody', items.slice(0, MAX_ROWS).map(item => h('tr', columns.map(([, cell, kind]) => h('td', {class: kind}, [cell(item)])))))),
    items.length > MAX_ROWS && h('p.more', `The first ${MAX_ROWS} of ${count(items.length)} are shown.`));
}

export const card = (...children) => h('div.card', children);

// filter returns a search box, and a test of whether a name passes it.
export function filter(label, redraw) {
  const box = create(h('input', {type: 'search', placeholder: label, 'aria-label': label, oninput: redraw}));
  return [box, name => name.toLowerCase().includes(box.value.trim().toLowerCase())];
}
