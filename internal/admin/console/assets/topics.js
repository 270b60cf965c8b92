// The list of topics.

import {h} from './dom.js';
import * as f from './format.js';
import {OF_PARTITIONS, ofTopic} from './health.js';
import {List} from './list.js';
import * as p from './parts.js';
import {rate} from './rates.js';

/** @type {Column<Api.Topic>[]} */
const COLUMNS = [
  {title: 'Topic', kind: 'first', order: t => t.name, cell: t => [p.link('topics', t.name), ' ', t.internal && p.badge('internal')]},
  {title: 'Partitions', kind: 'number', order: t => t.partitions.length, cell: t => f.count(t.partitions.length)},
  {title: 'Replicas', kind: 'number', order: t => t.replicationFactor, cell: t => f.count(t.replicationFactor)},
  {title: 'Records', kind: 'number', order: t => t.records, cell: t => f.count(t.records)},
  {title: 'Size', kind: 'number', order: t => t.bytes, cell: t => f.bytes(t.bytes)},
  {title: 'Rate', kind: 'number', order: t => rate(t.name, t.end), cell: t => f.perSecond(rate(t.name, t.end))},
];

/** @type {(visit: Visit) => Page} */
export function topics({get, redraw}) {
  /** @type {List<Api.Topic>} */
  const list = new List({title: 'Topics', name: t => t.name, kinds: OF_PARTITIONS, ailments: t => ofTopic(t), changed: redraw});
  return {
    title: 'Topics',
    async load() {
      /** @type {Api.List<Api.Topic>} */
      const all = await get('topics');
      all.items.sort((a, b) => Number(a.internal) - Number(b.internal));
      return () => list.view(all, p.empty('No topics yet', 'Make one with ', h('code', 'millrace topic create NAME'), ', or from any Kafka client.'), COLUMNS);
    },
  };
}
