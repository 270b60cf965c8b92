// The replicas that the controller is moving.

import {h} from './dom.js';
import * as f from './format.js';
import * as p from './parts.js';
import {table} from './table.js';

/** @param {Api.Balance | undefined} b */
export function moves(b) {
  if (!b || !(b.paused || b.moveCount + b.planned > 0 || b.stuck || b.draining)) return false;
  return p.section('Moves', `${f.count(b.moveCount)} under way · ${f.count(b.planned)} planned (${f.bytes(b.plannedBytes)})`,
    b.moves.length > 0 && p.card(table(b.moves, [
      {title: 'Topic', cell: m => p.link('topics', m.topic)},
      {title: 'Partition', kind: 'number', cell: m => m.partition},
      {title: 'From', cell: m => m.removing?.join(', ')},
      {title: 'To', cell: m => m.adding?.join(', ')},
      {title: 'Reason', cell: m => m.reason},
      {title: 'Left', kind: 'number', cell: m => f.bytes(m.bytesLeft)},
      {title: 'Stalled', kind: 'name', cell: m => m.stall && h('span.alarm', m.stall)},
    ])),
    b.paused && h('p.hint.alarm', 'Balancing, healing and draining are paused: ', h('code', 'balance.enable'), ' is false.'),
    (b.stuck ?? []).map(cause => h('p.hint.alarm', f.sentence(cause))),
    (b.waiting ?? []).map(cause => h('p.hint', f.sentence(cause))),
    (b.draining ?? []).map(d => h('p.hint', `Broker ${d.broker} is being drained, and has ${f.plural(d.replicas, 'replica')} and ${f.bytes(d.bytes)} left. `,
      h('code', `millrace cluster drain ${d.broker}`), ' unregisters it once it is empty.')));
}
