// Numbers, times and names as text. The API says -1 for a number that it does not know.

const UNKNOWN = '–';

/** @type {(n: number | undefined) => string} */
export const count = (n = -1) => n >= 0 ? n.toLocaleString('en-US') : UNKNOWN;

/** @type {(n: number, noun: string) => string} */
export const plural = (n, noun) => `${count(n)} ${noun}${n === 1 ? '' : 's'}`;

/** @type {(n: number, step: number, units: string[]) => string} */
function scaled(n, step, units) {
  if (n < 0) return UNKNOWN;
  let i = 0;
  for (; n >= 999.95 && i < units.length - 1; i++) n /= step;
  return +n.toFixed(i > 0 || n < 10 ? 1 : 0) + units[i];
}

/** @param {number} n */
export const compact = n => scaled(n, 1000, ['', 'k', 'M', 'G', 'T']);

/** @param {number} n */
export const bytes = n => scaled(n, 1024, [' B', ' KiB', ' MiB', ' GiB', ' TiB']);

/** @param {number} [n] */
export const perSecond = (n = -1) => n >= 0 ? compact(n) + '/s' : UNKNOWN;

/** @type {[number, string][]} */
const LONG_UNITS = [[864e5, 'd'], [36e5, 'h'], [6e4, 'min']];

/** @param {number} ms */
export function duration(ms) {
  const [size, unit] = LONG_UNITS.find(([size]) => ms >= 2 * size) ?? (ms >= 1e3 ? [1e3, 's'] : [1, 'ms']);
  return `${+(Math.max(ms, 0) / size).toFixed(unit === 's' && ms < 1e4 ? 1 : 0)} ${unit}`;
}

/** @param {string | number} [when] */
export function clock(when) {
  if (!when) return UNKNOWN;
  const at = new Date(when), today = at.toDateString() === new Date().toDateString();
  return at.toLocaleString([], {dateStyle: today ? undefined : 'medium', timeStyle: 'medium', hourCycle: 'h23'});
}

/**
 * A lag of which some partitions are unknown is only a lower bound.
 * @param {Api.Lags} of
 * @param {(n: number) => string} [number]
 */
export function lag(of, number = count) {
  if (of.lag >= 0) return number(of.lag);
  if (of.knownLag > 0) return '≥ ' + number(of.knownLag);
  return of.denied || of.withheld ? 'Not allowed to see' : 'unknown';
}

/** @param {string} text */
const capital = text => text.replace(/^./, c => c.toUpperCase());

/** @param {string} name */
export const words = name => capital(name.replace(/([a-z])([A-Z])/g, '$1 $2').replaceAll('_', ' ').toLowerCase());

/** @param {string} text */
export const sentence = text => capital(text).replace(/[^.?]$/, '$&.');

/**
 * Keeps a name that anyone may have chosen out of a command that is to be pasted.
 * @param {string} name
 * @param {string} otherwise
 */
export const shellWord = (name, otherwise) => /^[\w.][\w.-]*$/.test(name) ? name : otherwise;
