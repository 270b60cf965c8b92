// Small plots of the history that the broker keeps of each group. What is not known is a gap.

import {failure} from './api.js';
import {h} from './dom.js';
import * as f from './format.js';

const WIDTH = 300, HEIGHT = 60, SHORTEST_MS = 60000;

export class History {
  /** @type {Api.Past} */
  #past = {now: 0, spanMs: 0, groups: {}};

  /**
   * A page does without its plots if they cannot be read.
   * @param {Visit['get']} get
   * @param {string[]} ids
   */
  async load(get, ids) {
    const past = await get('history', ids.map(id => ['group', id])).catch(failure);
    this.#past = past instanceof Error ? {...this.#past, groups: {}} : /** @type {Api.Past} */ (past);
  }

  /** @param {string} id */
  #samples(id) { return Object.hasOwn(this.#past.groups, id) ? this.#past.groups[id] : []; }

  /**
   * @param {Api.Sample[]} samples
   * @param {'rate' | 'lag'} figure
   */
  #draw(samples, figure) {
    const {now} = this.#past, from = Math.min(samples[0]?.at ?? now, now - SHORTEST_MS), top = Math.max(0, ...samples.map(s => s[figure]));
    const x = (/** @type {number} */ at) => +((at - from) / (now - from) * WIDTH).toFixed(1);
    /** @type {Api.Sample[][]} */
    const runs = [[]];
    for (const s of samples) {
      // A lower bound is not joined to a whole lag, which would look like a fall.
      if (s[figure] < 0 || figure === 'lag' && s.partial !== runs[runs.length - 1].at(-1)?.partial) runs.push([]);
      if (s[figure] >= 0) runs[runs.length - 1].push(s);
    }
    const lines = runs.filter(run => run.length > 0).map(run => {
      const points = run.map(s => `${x(s.at)},${(HEIGHT - 1 - s[figure] / (top || 1) * (HEIGHT - 4)).toFixed(1)}`);
      return [
        h('polygon', {points: `${x(run[0].at)},${HEIGHT} ${points.join(' ')} ${x(run[run.length - 1].at)},${HEIGHT}`}),
        h('polyline', {points: [points[0], ...points].join(' '), class: run.length === 1 ? 'dot' : figure === 'lag' && run[0].partial && 'partial'}),
      ];
    });
    return {lines, from, top, x};
  }

  /**
   * A lag with its trend, for a list.
   * @param {Api.Reader} group
   */
  trend(group) {
    const samples = this.#samples(group.id), {lines} = this.#draw(samples, 'lag');
    return h('span.trended', lines.length > 0 && samples.length > 1 && h('svg.trend', {viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: 'none', 'aria-hidden': true}, lines),
      h('span.lag', {class: group.lag < 0 && 'muted'}, f.lag(group)));
  }

  /**
   * @param {Api.Reader} group
   * @param {number} rate the present one
   * @param {Api.Rebalance[]} [rebalances] in place of those that the samples have noticed
   */
  plots(group, rate, rebalances) {
    const samples = this.#samples(group.id);
    const marks = rebalances?.map(r => Date.parse(r.started)) ?? samples.filter(s => s.rebalanced).map(s => s.at);
    /** @type {(title: string, figure: 'rate' | 'lag', present: string, text: (n: number) => string, note: Child) => Described} */
    const plot = (title, figure, present, text, note) => {
      const {lines, from, top, x} = this.#draw(samples, figure), shown = marks.filter(at => at >= from);
      const value = (/** @type {Api.Sample} */ s) => (figure === 'lag' && s.partial ? '≥ ' : '') + text(s[figure]);
      return h('div.plot', {key: figure}, h('dt', title), h('dd', h('span', {class: figure}, present), note),
        lines.length === 0 ? h('dd.axis.blank', group.withheld ? 'Not allowed to see its history' : samples.length > 1 ? 'Not known in this time' : 'No history yet') : [
          h('dd', h('svg', {viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: 'none', role: 'img', 'aria-label': `${title} since ${f.clock(from)}, at most ${text(top)}`},
            lines, shown.map(at => h('line.mark', {x1: x(at), x2: x(at), y1: 0, y2: HEIGHT})),
            samples.map((s, i) => h('rect', {x: x(samples[i - 1]?.at ?? from), width: x(s.at) - x(samples[i - 1]?.at ?? from), height: HEIGHT},
              h('title', `${f.clock(s.at)}: ${value(s)}`))))),
          h('dd.axis', h('span', `Last ${f.duration(this.#past.now - from)}`), shown.length > 0 && h('span.marks', f.plural(shown.length, 'rebalance')), h('span', `peak ${text(top)}`)),
        ]);
    };
    return h('dl.card.plots',
      plot('Lag', 'lag', f.lag(group), f.compact, group.unknownLags > 0 && h('small', `not known for ${f.plural(group.unknownLags, 'partition')}`)),
      plot('Input rate', 'rate', f.perSecond(rate), f.perSecond, null));
  }
}
