// The list of groups of every type.

import {h} from './dom.js';
import * as f from './format.js';
import {OF_GROUPS, ofGroup} from './health.js';
import {List} from './list.js';
import * as p from './parts.js';
import {History} from './plots.js';
import {inputRate} from './rates.js';

/** @param {Api.Group} g */
const members = g => g.denied ? -1 : g.members?.length ?? 0;

/** @param {Api.Group} g */
const topics = g => g.denied || g.withheld ? -1 : g.inputs?.length ?? 0;

/** @type {(visit: Visit) => Page} */
export function groups({get, redraw}) {
  /** @type {List<Api.Group>} */
  const list = new List({title: 'Groups', name: g => g.id, kinds: OF_GROUPS, ailments: ofGroup, changed: redraw});
  const history = new History();
  /** @type {Column<Api.Group>[]} */
  const columns = [
    {title: 'Group', kind: 'first', order: g => g.id, cell: g => p.link('groups', g.id)},
    {title: 'Protocol', order: g => g.type, cell: g => g.type},
    {title: 'State', order: g => g.state, cell: g => p.state(g.state)},
    {title: 'Members', kind: 'number', order: members, cell: g => f.count(members(g))},
    {title: 'Topics', kind: 'number', order: topics, cell: g => f.count(topics(g))},
    {title: 'Rate', kind: 'number', order: inputRate, cell: g => f.perSecond(inputRate(g))},
    {title: 'Lag', kind: 'number', order: g => g.knownLag, cell: g => history.trend(g)},
  ];
  return {
    title: 'Groups',
    async load() {
      /** @type {Api.List<Api.Group>} */
      const all = await get('groups');
      await history.load(get, list.table.shown.map(g => g.id));
      return () => list.view(all, p.empty('No groups yet', 'A consumer with a ', h('code', 'group.id'), ' appears here, with its lag.'), columns);
    },
  };
}
