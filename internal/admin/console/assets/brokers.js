// The page of the brokers and their quorum.

import {failure} from './api.js';
import {h} from './dom.js';
import * as f from './format.js';
import {Migration} from './migration.js';
import {moves} from './moves.js';
import {warnings} from './notices.js';
import * as p from './parts.js';
import {PagedTable, table} from './table.js';

/** @typedef {Api.Trouble & {broker: number}} Trouble */

/** @param {Api.OffsetRange[]} [ranges] */
const offsets = (ranges = []) => ranges.map(r => r.first === r.last ? f.count(r.first) : `${f.count(r.first)} to ${f.count(r.last)}`).join(', ');

/** @type {Column<Trouble>[]} */
const TROUBLES = [
  {title: 'Broker', order: t => String(t.broker), cell: t => h('strong', t.broker)},
  {title: 'Topic', order: t => t.topic, cell: t => p.link('topics', t.topic)},
  {title: 'Partition', kind: 'number', cell: t => t.partition},
  {title: 'Health', order: t => t.health, cell: t => p.badge(t.health, 'bad')},
  {title: 'Unreadable', cell: t => offsets(t.unreadable)},
  {title: 'Lost', order: t => t.lost?.length ?? 0, cell: t => offsets(t.lost)},
  {title: 'Cause', kind: 'name', cell: t => t.cause},
];

/** @param {Api.Broker} b */
const down = b => Number(b.fenced || b.state === 'UNREACHABLE');

/**
 * A count that leaves out hidden topics is only a lower bound.
 * @type {(c: Api.Cluster, n: number) => string}
 */
const seen = (c, n) => !c.restricted ? f.count(n) : n > 0 ? '≥ ' + f.count(n) : f.count(-1);

/** @param {Api.Cluster} c */
function figures(c) {
  /** @type {(label: string, n: number, health: string) => [string, Child]} */
  const ailing = (label, n, health) => [label, c.quorumLost || n < 0 ? p.muted('unknown') : n > 0 ? h('a.alarm', {href: '#/topics?health=' + health}, seen(c, n)) : seen(c, 0)];
  return p.figures([
    [c.quorumLost ? 'Brokers that answer' : 'Brokers in service', h('span', {class: c.inService < c.brokers.length && 'alarm'}, `${c.inService} of ${c.brokers.length}`)],
    ['Topics', seen(c, c.topics)],
    ['Partitions', seen(c, c.partitions)],
    ailing('Offline', c.offline, 'offline'),
    c.unavailable > 0 && !c.quorumLost && ailing('Leader not serving', c.unavailable, 'unavailable'),
    ailing('Below the minimum in sync', c.minIsrUnknown && !c.underMinIsr ? -1 : c.underMinIsr, 'under-min-isr'),
    ailing('Under-replicated', c.underReplicated - c.underMinIsr, 'under-replicated'),
  ]);
}

/** @param {Api.Cluster} c */
function quorum({quorum: q, quorumLost, warnings}) {
  if (!q) {
    return p.section('Metadata quorum', null, quorumLost ? p.empty('The quorum is lost', 'Start a majority of the nodes in ', h('code', 'controller.quorum.voters'), '.') :
      warnings ? p.empty('It could not be read') : p.notAllowed('The quorum, and brokers’ states and sizes, take DESCRIBE on the cluster.'));
  }
  return p.section('Metadata quorum', `Epoch ${q.epoch} · offset ${f.count(q.highWatermark)}`, p.card(table(q.members, [
    {title: 'Node', cell: m => h('strong', m.id)},
    {title: 'Role', cell: m => [m.id === q.leader ? p.badge('leader', 'good') : p.badge(m.voter ? 'voter' : 'observer'), m.silent && p.badge('silent', 'bad')]},
    {title: 'Records behind', kind: 'number', cell: m => f.count(m.lag)},
  ])));
}

/** @type {(visit: Visit) => Page} */
export function brokers({get, redraw}) {
  /** @type {PagedTable<Api.Broker>} */
  const all = new PagedTable({changed: redraw, key: b => String(b.id), sort: '-state'});
  /** @type {PagedTable<Trouble>} */
  const replicas = new PagedTable({changed: redraw, key: t => `${t.broker} ${t.topic} ${t.partition}`, prefix: 'replicas-', sort: '-lost'});
  const migration = new Migration(redraw);
  return {
    title: 'Brokers',
    async load() {
      /** @type {Api.Cluster} */
      const c = await get('cluster');
      /** @type {Api.Migration | import('./api.js').Failure | false} */
      const migrating = !c.quorumLost && await get('migration').catch(failure);
      const troubles = c.brokers.flatMap(b => (b.troubles ?? []).map(t => ({broker: b.id, ...t})));
      return () => [
        p.heading('Brokers', p.muted('Cluster ', h('span.name', c.id))),
        warnings(c.warnings),
        figures(c),
        p.card(all.view(c.brokers, [
          {title: 'Broker', order: b => String(b.id), cell: b => h('strong', b.id)},
          {title: 'Address', kind: 'name', cell: b => b.address},
          c.brokers.some(b => b.rack) && {title: 'Rack', order: b => b.rack ?? '', cell: b => b.rack},
          {title: 'State', order: down, cell: b => [b.state ? p.state(b.state) : p.muted('answers '), b.fenced && p.badge('Fenced', 'bad')]},
          {title: 'Up for', kind: 'number', cell: b => b.started && f.duration(Date.now() - Date.parse(b.started))},
          {title: 'Leaders', kind: 'number', order: b => b.leaders, cell: b => seen(c, c.quorumLost ? -1 : b.leaders)},
          {title: 'Replicas', kind: 'number', order: b => b.replicas, cell: b => seen(c, b.replicas)},
          {title: 'Size', kind: 'number', order: b => b.bytes, cell: b => f.bytes(b.bytes)},
          {title: 'Repairs', kind: 'number', cell: b => b.clusterVersion && f.count(b.repairs ?? 0)},
          {title: 'Scrubbed', kind: 'number', cell: b => b.clusterVersion && (b.scrubbed ? p.time(b.scrubbed) : p.muted('not yet'))},
        ])),
        c.restricted && h('p.hint', 'The counts leave out any topics that you are not allowed to see.'),
        troubles.length > 0 && p.section('Replicas that are not serving', 'Brokers mend these by themselves, where a good copy exists',
          p.card(replicas.view(troubles, TROUBLES)),
          troubles.some(t => t.lost) && h('p.hint.alarm', 'No replica has the lost offsets. To give them up, see ', h('code', 'millrace repair'), '.')),
        moves(c.balance),
        migrating && migration.view(migrating),
        quorum(c),
      ];
    },
  };
}
