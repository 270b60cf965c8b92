// The move from another cluster.

import {Failure} from './api.js';
import {h} from './dom.js';
import * as f from './format.js';
import * as p from './parts.js';
import {PagedTable} from './table.js';

/** @type {Column<Api.Copy>[]} */
const COPIES = [
  {title: 'Topic', order: t => t.name, cell: t => p.link('topics', t.name)},
  {title: 'Partitions', kind: 'number', cell: t => f.count(t.partitions)},
  {title: 'Copied', kind: 'number', order: t => t.copied, cell: t => f.count(t.copied)},
  {title: 'Lag', kind: 'number', order: t => t.lag, cell: t => f.count(t.lag)},
  {title: 'Problem', kind: 'name', cell: t => t.problem && h('span.alarm', t.problem)},
];

export class Migration {
  /** @param {() => void} changed */
  constructor(changed) {
    /** @type {PagedTable<Api.Copy>} */
    this.copies = new PagedTable({changed, key: t => t.name, prefix: 'copies-'});
  }

  /** @param {Api.Migration | Failure} m */
  view(m) {
    // Only an administrator may know whether there is one.
    if (m instanceof Failure) return m.status !== 403 && p.section('Migration', null, p.empty('It could not be read', f.sentence(m.message)));
    if (!m.source) return false;
    return p.section('Migration', `From ${m.source}`,
      p.figures([
        ['Lag in offsets', m.lag < 0 ? h('span.alarm', 'unknown') : f.count(m.lag)],
        ['Time left', m.secondsLeft < 0 ? p.muted('unknown') : m.secondsLeft === 0 ? 'caught up' : f.duration(1000 * m.secondsLeft)],
        ['Groups', f.count(m.groups.length)],
        ['Their offsets as of', m.offsetsAsOf ? p.time(m.offsetsAsOf) : p.muted('not yet')],
      ]),
      (m.problems ?? []).map(cause => h('p.hint.alarm', f.sentence(cause))),
      m.topics.length > 0 && p.card(this.copies.view(m.topics, COPIES)),
      (m.notCopied ?? []).map(what => h('p.hint', 'Not copied: ', what)),
      h('p.hint', 'The copies are read-only until ', h('code', 'millrace migrate finish'), '.'));
  }
}
