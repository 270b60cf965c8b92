// The page of one group.

import {href} from './address.js';
import {h} from './dom.js';
import * as f from './format.js';
import {badges, ofGroup} from './health.js';
import {notice, warnings} from './notices.js';
import * as p from './parts.js';
import {History} from './plots.js';
import {inputRate} from './rates.js';
import {PagedTable} from './table.js';

/** @typedef {Api.Position & {topic: string}} Place */

/**
 * Many clients share a client id, such as rdkafka, and a member id often starts with it.
 * @param {Api.GroupMember} m
 */
const nameOf = m => m.instanceId ?? `${m.clientId} at ${m.host} (${m.id.replace(m.clientId + '-', '').slice(0, 8)})`;

/** @param {Api.GroupMember} m */
const assigned = m => Object.entries(m.assignment ?? {});

/** @type {Column<Api.GroupMember>[]} */
const MEMBERS = [
  {title: 'Member', kind: 'first', order: nameOf, cell: m => [h('span.name', nameOf(m)), h('div.name.muted', m.id)]},
  {title: 'Software', order: m => m.software ?? '', cell: m => m.software ?? p.muted('not told')},
  {
    title: 'Partitions', order: m => assigned(m).flatMap(([, partitions]) => partitions).length,
    cell: m => assigned(m).length === 0 ? p.muted('none') :
      assigned(m).map(([topic, partitions]) => h('div', h('span.name', topic), ' ', p.muted(partitions.toSorted((a, b) => a - b).join(', ')))),
  },
];

/** @param {Api.Group} g */
function remedy(g) {
  const id = f.shellWord(g.id, 'GROUP');
  return ofGroup(g).some(ailment => ailment.name === 'offsets') && notice({tone: 'bad', title: 'A commit lies outside its partition'},
    h('p', 'A consumer that starts there goes where its auto.offset.reset says. To choose the place yourself, stop the group and see ',
      h('code', g.type === 'streams' ? `millrace streams seek ${id}` : `kafka-consumer-groups.sh --reset-offsets --group ${id}`), '.'));
}

/** @type {(visit: Visit) => Page} */
export function group({get, name, redraw}) {
  const history = new History();
  /** @type {PagedTable<Place>} */
  const offsets = new PagedTable({changed: redraw, key: at => `${at.topic} ${at.partition}`});
  /** @type {PagedTable<Api.GroupMember>} */
  const members = new PagedTable({changed: redraw, key: m => m.id, prefix: 'members-'});

  /** @param {Api.Group} g */
  function view(g) {
    const names = new Map(g.members?.map(m => [m.id, nameOf(m)])), reader = (/** @type {Place} */ at) => names.get(at.member ?? '') ?? '';
    // Those with a commit that is out of range come first.
    const trouble = (/** @type {Place} */ at) => Number(at.end < 0 || at.committed >= 0 && Boolean(at.note));
    const places = (g.inputs ?? []).flatMap(input => input.partitions.map(at => ({...at, topic: input.topic}))).sort((a, b) => trouble(b) - trouble(a));
    return [
      p.crumb('groups', 'Groups'),
      p.heading(g.id || '(no name)', p.state(g.state), badges(ofGroup(g)), g.type === 'streams' && h('a', {href: href('applications', g.id)}, 'See the application')),
      remedy(g),
      warnings(g.warnings),
      history.plots(g, inputRate(g)),
      p.figures([['Members', f.count(names.size)], ['Protocol', g.type], Boolean(g.assignor) && ['Assignor', g.assignor], ['Coordinator', `broker ${g.coordinator}`]]),
      p.section('Offsets', places.length > 0 && g.withheld && 'It also reads topics that you are not allowed to see',
        places.length === 0 ? g.withheld ? p.notAllowed('You lack DESCRIBE on the topics that it reads.') : p.empty('Nothing is assigned or committed') :
          p.card(offsets.view(places, [
            {title: 'Topic', kind: 'first', order: at => at.topic, cell: at => p.link('topics', at.topic)},
            {title: 'Partition', kind: 'number', order: at => String(at.partition), cell: at => at.partition},
            {title: 'Committed', kind: 'number', order: at => at.committed, cell: at => f.count(at.committed)},
            {title: 'End', kind: 'number', order: at => at.end, cell: at => f.count(at.end)},
            {title: 'Lag', kind: 'number', order: at => at.lag, cell: at => f.count(at.lag)},
            places.some(at => at.note) && {title: 'Note', cell: at => at.note && p.badge(at.note, trouble(at) ? 'bad' : 'idle')},
            {title: 'Read by', order: reader, cell: at => at.member && h('span.name.muted', reader(at))},
          ]))),
      p.section('Members', null, g.members ? p.card(members.view(g.members, MEMBERS)) : p.empty('No member is running')),
    ];
  }
  return {
    title: name,
    async load() {
      /** @type {Api.Group} */
      const g = await get('group', [['id', name]]);
      await history.load(get, [name]);
      return () => view(g);
    },
  };
}
