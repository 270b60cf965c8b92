// The pages of topics, groups and brokers.

import {h} from './dom.js';
import * as p from './parts.js';

const health = t => t.offline > 0 ? p.badge(`${t.offline} offline`, 'bad') :
  t.underReplicated > 0 ? p.badge(`${t.underReplicated} under-replicated`, 'busy') : null;

export function topics({get, redraw}) {
  const [box, passes] = p.filter('Filter topics', redraw);
  return {
    title: 'Topics',
    load: () => get('topics'),
    view: ({items, warnings}) => [
      p.heading('Topics', items.length > 0 && box),
      p.warnings(warnings),
      items.length === 0 ? p.empty('No topics yet', 'Make one with ', h('code', 'millrace topic create NAME'), ', or from any Kafka client.') :
        p.card(p.table(items.filter(t => passes(t.name)).sort((a, b) => a.internal - b.internal), [
          ['Topic', t => [p.link('topics', t.name), ' ', t.internal && p.badge('internal'), health(t)]],
          ['Partitions', t => p.count(t.partitions.length), 'number'],
          ['Replicas', t => p.count(t.replicationFactor), 'number'],
          ['Records', t => p.count(t.records), 'number'],
          ['Size', t => p.bytes(t.bytes), 'number'],
          ['Rate', t => p.perSecond(p.rate(t.name, t.end)), 'number'],
        ])),
    ],
  };
}

function content(data) {
  if (!data) return p.muted('null');
  if (data.size === 0) return p.muted('empty');
  return [data.hex && p.muted('0x'), data.hex ?? data.text, data.truncated && p.muted(`… ${p.bytes(data.size)} in all`)];
}

const settingsTable = settings => p.table(settings, [['Setting', s => s.name, 'name'], ['Value', s => s.value, 'name']]);

export function topic({get, name}) {
  const path = 'topics/' + encodeURIComponent(name);
  let records, readAt;
  return {
    title: name,
    async load() {
      const t = await get(path), at = `${t.id} ${t.end} ${t.records}`;
      // Describing a topic and reading it are separate rights.
      if (at !== readAt) [records, readAt] = [await get(path + '/records').catch(error => ({error})), at];
      return t;
    },
    view(t) {
      const {own = [], inherited = []} = Object.groupBy(t.settings ?? [], s => s.overridden ? 'own' : 'inherited');
      return [
        p.crumb('topics', 'Topics'),
        p.heading(t.name, t.internal && p.badge('internal'), health(t)),
        p.figures([
          ['Records', p.count(t.records)], ['Rate', p.perSecond(p.rate(t.name, t.end))], ['Size', p.bytes(t.bytes)],
          ['Partitions', p.count(t.partitions.length)], ['Replicas', p.count(t.replicationFactor)],
        ]),
        p.warnings(records.warnings),
        p.section('Newest records', 'Uncommitted and aborted ones too',
          records.error ? p.empty('They cannot be shown', records.error.message) : records.items.length === 0 ? p.empty('The topic is empty') :
            h('div.card.records', p.table(records.items, [
              ['Time', r => p.time(r.time), 'tight'],
              ['Partition', r => r.partition, 'number'],
              ['Offset', r => p.count(r.offset), 'number'],
              ['Key', r => h('div.content', [content(r.key)]), 'name'],
              ['Value', r => [h('div.content', [content(r.value)]), (r.headers ?? []).map(header => h('div.content.muted', header.key, ': ', content(header.value)))], 'name wide'],
            ]))),
        h('div.columns',
          p.section('Partitions', null, p.card(p.table(t.partitions, [
            ['Partition', part => part.partition],
            ['Leader', part => part.leader < 0 ? p.badge('none', 'bad') : part.leader],
            ['Replicas', part => (part.replicas ?? []).map(id => part.isr?.includes(id) ? p.badge(id) : p.badge(`${id} out of sync`, 'busy'))],
            ['Start', part => p.count(part.start), 'number'],
            ['End', part => p.count(part.end), 'number'],
            ['Size', part => p.bytes(part.bytes), 'number'],
          ]))),
          p.section('Settings', null, !t.settings ? p.empty('They cannot be shown', 'You lack DESCRIBE_CONFIGS on the topic.') :
            p.card(own.length > 0 && settingsTable(own),
              h('details', h('summary', `${p.plural(inherited.length, 'setting')} from the broker or by default`), settingsTable(inherited))))),
      ];
    },
  };
}

export function groups({get, redraw}) {
  const [box, passes] = p.filter('Filter groups', redraw);
  return {
    title: 'Groups',
    load: () => get('groups'),
    view: ({items, warnings}) => [
      p.heading('Groups', items.length > 0 && box),
      p.warnings(warnings),
      items.length === 0 ? p.empty('No groups yet', 'A consumer with a ', h('code', 'group.id'), ' appears here, with its lag.') :
        p.card(p.table(items.filter(g => passes(g.id)), [
          ['Group', g => p.link('groups', g.id)],
          ['Protocol', g => g.type],
          ['State', g => p.state(g.state)],
          ['Members', g => p.count(g.members?.length ?? 0), 'number'],
          ['Topics', g => p.count(g.inputs?.length ?? 0), 'number'],
          ['Rate', g => p.perSecond(p.inputRate(g)), 'number'],
          ['Lag', p.lag, 'number'],
        ])),
    ],
  };
}

export function group({get, name}) {
  return {
    title: name,
    load: () => get('groups/' + encodeURIComponent(name)),
    view(g) {
      const members = g.members ?? [], clients = new Map(members.map(m => [m.id, m.instanceId ?? m.clientId]));
      const positions = (g.inputs ?? []).flatMap(input => input.partitions.map(position => ({...position, topic: input.topic})));
      return [
        p.crumb('groups', 'Groups'),
        p.heading(g.id, p.state(g.state), g.type === 'streams' && h('a', {href: p.href('applications', g.id)}, 'See the application')),
        p.figures([
          ['Lag', p.lag(g)], ['Input rate', p.perSecond(p.inputRate(g))], ['Members', p.count(members.length)],
          ['Protocol', g.type], g.assignor && ['Assignor', g.assignor], ['Coordinator', `broker ${g.coordinator}`],
        ]),
        p.section('Offsets', null, positions.length === 0 ? p.empty('Nothing is assigned or committed') : p.card(p.table(positions, [
          ['Topic', at => p.link('topics', at.topic)],
          ['Partition', at => at.partition, 'number'],
          ['Committed', at => p.count(at.committed), 'number'],
          ['End', at => p.count(at.end), 'number'],
          ['Lag', at => p.count(at.lag), 'number'],
          ['Read by', at => p.muted(clients.get(at.member))],
        ]))),
        p.section('Members', null, members.length === 0 ? p.empty('No member is running') : p.card(p.table(members, [
          ['Client', m => clients.get(m.id), 'name'],
          ['Host', m => m.host],
          ['Member id', m => p.muted(m.id), 'name'],
          ['Partitions', m => p.count(Object.values(m.assignment ?? {}).flat().length), 'number'],
        ]))),
      ];
    },
  };
}

const offsets = ranges => (ranges ?? []).map(r => r.first === r.last ? p.count(r.first) : `${p.count(r.first)} to ${p.count(r.last)}`).join(', ');

const troubles = all => all.length > 0 && p.section('Replicas that are not serving', 'Brokers mend these by themselves, where a good copy exists',
  all.some(t => t.lost) && p.notice('bad', 'No replica has the lost offsets', 'To give them up, see ', h('code', 'millrace repair'), '.'),
  p.card(p.table(all, [
    ['Broker', t => h('strong', t.broker)],
    ['Topic', t => p.link('topics', t.topic)],
    ['Partition', t => t.partition, 'number'],
    ['Health', t => p.badge(t.health, 'bad')],
    ['Unreadable', t => offsets(t.unreadable)],
    ['Lost', t => offsets(t.lost)],
    ['Cause', t => t.cause, 'name wide'],
  ])));

export function brokers({get}) {
  return {
    title: 'Brokers',
    load: () => get('cluster'),
    view: c => [
      p.heading('Brokers', p.muted('Cluster ', h('span.name', c.id))),
      p.warnings(c.warnings),
      p.figures([
        ['Brokers in service', `${c.brokers.filter(b => !b.fenced).length} of ${c.brokers.length}`],
        ['Topics', p.count(c.topics)], ['Partitions', p.count(c.partitions)],
        ['Under-replicated', h('span', {class: c.underReplicated && 'alarm'}, p.count(c.underReplicated))],
        ['Offline', h('span', {class: c.offline && 'alarm'}, p.count(c.offline))],
      ]),
      p.card(p.table(c.brokers, [
        ['Broker', b => h('strong', b.id)],
        ['Address', b => b.address, 'name'],
        c.brokers.some(b => b.rack) && ['Rack', b => b.rack],
        ['State', b => [b.state && p.state(b.state), b.fenced && p.badge('Fenced', 'bad')]],
        ['Up for', b => b.started && p.duration(Date.now() - new Date(b.started)), 'number'],
        ['Leaders', b => p.count(b.leaders), 'number'],
        ['Replicas', b => p.count(b.replicas), 'number'],
        ['Size', b => p.bytes(b.bytes), 'number'],
        ['Repairs', b => b.clusterVersion && p.count(b.repairs ?? 0), 'number'],
        ['Scrubbed', b => b.clusterVersion && (b.scrubbed ? p.time(b.scrubbed) : p.muted('not yet')), 'number'],
      ])),
      troubles(c.brokers.flatMap(b => (b.troubles ?? []).map(t => ({broker: b.id, ...t})))),
      c.quorum && p.section('Metadata quorum', `Epoch ${c.quorum.epoch} · offset ${p.count(c.quorum.highWatermark)}`, p.card(p.table(c.quorum.members, [
        ['Node', m => h('strong', m.id)],
        ['Role', m => m.id === c.quorum.leader ? p.badge('leader', 'good') : p.badge(m.voter ? 'voter' : 'observer')],
        ['Records behind', m => p.count(m.lag), 'number'],
      ]))),
    ],
  };
}
