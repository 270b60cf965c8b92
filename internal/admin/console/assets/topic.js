// The page of one topic.

import {h} from './dom.js';
import * as f from './format.js';
import {badges, ofPartition, ofTopic, rank} from './health.js';
import {notice, warnings} from './notices.js';
import * as p from './parts.js';
import {rate} from './rates.js';
import {Records} from './records.js';
import {PagedTable, table} from './table.js';

/** @type {Column<Api.Partition>[]} */
const PARTITIONS = [
  {title: 'Partition', order: part => String(part.partition), cell: part => part.partition},
  {title: 'Health', order: part => rank(ofPartition(part)), cell: part => [badges(ofPartition(part)), part.cause && h('div.muted', part.cause)]},
  {title: 'Leader', order: part => String(part.leader), cell: part => part.leader < 0 ? 'none' : part.leader},
  {title: 'Replicas', cell: part => part.replicas?.map(id => part.leader < 0 || part.isr?.includes(id) ? p.badge(id) : p.badge(`${id} out of sync`, 'busy'))},
  {title: 'Start', kind: 'number', order: part => part.start, cell: part => f.count(part.start)},
  {title: 'End', kind: 'number', order: part => part.end, cell: part => f.count(part.end)},
  {title: 'Size', kind: 'number', order: part => part.bytes, cell: part => f.bytes(part.bytes)},
];

/** @param {Api.Setting[]} settings */
const settingsTable = settings => table(settings, [{title: 'Setting', kind: 'name', cell: s => s.name}, {title: 'Value', kind: 'name', cell: s => s.value}]);

/** @param {Api.Setting[]} [all] */
function settings(all) {
  if (!all) return p.notAllowed('You lack DESCRIBE_CONFIGS on the topic.');
  const {own, inherited = []} = Object.groupBy(all, s => s.overridden ? 'own' : 'inherited');
  return p.card(own && settingsTable(own), p.details({key: 'settings'}, `${f.plural(inherited.length, 'setting')} from the broker or by default`, settingsTable(inherited)));
}

/** @param {Api.Topic} t */
function remedy(t) {
  const failing = t.partitions.filter(part => rank(ofPartition(part)) > 1);
  const away = [...new Set(failing.flatMap(({health, leader, replicas, isr}) =>
    health === 'unavailable' ? [leader] : (replicas ?? []).filter(id => leader < 0 || !isr?.includes(id))))].sort((a, b) => a - b);
  return failing.length > 0 && notice({tone: 'bad', title: `${f.count(failing.length)} of ${f.plural(t.partitions.length, 'partition')} cannot commit writes`},
    h('p', `That is for want of ${away.length > 1 ? 'brokers' : 'broker'} ${away.join(', ')}. `, h('code', 'millrace cluster status'), ' shows which to start or mend.'));
}

/** @type {(visit: Visit) => Page} */
export function topic(visit) {
  const {get, name, redraw} = visit, records = new Records(visit);
  /** @type {PagedTable<Api.Partition>} */
  const partitions = new PagedTable({changed: redraw, key: part => String(part.partition), sort: '-health'});
  return {
    title: name,
    escape: () => records.close(),
    async load() {
      /** @type {Api.Topic} */
      const t = await get('topics/' + encodeURIComponent(name));
      await records.load(t);
      return () => [
        p.crumb('topics', 'Topics'),
        p.heading(t.name, t.internal && p.badge('internal'), badges(ofTopic(t))),
        remedy(t),
        warnings(t.warnings),
        p.figures([
          ['Records', f.count(t.records)], ['Rate', f.perSecond(rate(t.name, t.end))], ['Size', f.bytes(t.bytes)],
          ['Partitions', f.count(t.partitions.length)], ['Replicas', f.count(t.replicationFactor)],
        ]),
        records.view(t),
        p.section('Partitions', null, p.card(partitions.view(t.partitions, PARTITIONS))),
        p.section('Settings', null, settings(t.settings)),
      ];
    },
  };
}
