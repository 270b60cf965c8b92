// An application's rebalances and versions, the newest first.

import {h} from './dom.js';
import * as f from './format.js';
import * as p from './parts.js';
import {namer} from './threads.js';

/** @type {(shown: number, all: number) => Child} */
const more = (shown, all) => all > shown && h('li.muted', `and ${f.count(all - shown)} more`);

/** @param {Api.Application} app */
const none = app => app.historyWithheld ? p.notAllowed('They name topics that you may not describe.') : p.empty('None so far');

/** @param {Api.Application} app */
export function rebalances(app) {
  const name = namer(app);
  return p.section('Rebalances', 'The last 50', !app.rebalances ? none(app) :
    h('ol.card.timeline.rebalances', app.rebalances.toReversed().map(({started, ended, causes = [], moves, ...r}) => h('li', {key: started, class: ended ? 'good' : 'busy'},
      h('div', h('strong', p.time(started)), p.muted(` · epoch ${r.epoch} · `,
        ended ? `${r.superseded ? 'overtaken after' : 'took'} ${f.duration(Date.parse(ended) - Date.parse(started))}` : 'under way')),
      h('ul', causes.map(cause => h('li', f.sentence(cause))), more(causes.length, r.causeCount)),
      moves && p.details({key: 'moves ' + started}, f.plural(r.moveCount, 'move'),
        h('ul', moves.map(move => h('li', h('span.name', move.task), move.from && ` from ${name(move.from)}`, ` to ${name(move.to)}`, p.muted(': ' + move.reason))),
          more(moves.length, r.moveCount)))))));
}

/**
 * Merges two histories: of the topics and stores that tasks have, and of the processors,
 * which can change while those stay the same.
 * @param {Api.Application} app
 * @param {Api.Release[]} releases
 */
export function versions(app, releases) {
  const running = (/** @type {(instance: Api.Instance) => boolean} */ runs) => app.instances?.filter(runs).length ?? 0;
  const entries = [
    ...(app.versions ?? []).map(v => ({
      ...v, label: 'Topology', build: v.version.slice(0, 8), replaced: v.replaced?.slice(0, 8),
      instances: running(instance => instance.members.some(member => member.version === v.version)),
    })),
    ...releases.map((r, i) => ({
      ...r, label: 'Processors', current: i === releases.length - 1 && Boolean(app.description), instances: running(instance => instance.build === r.build),
    })),
  ].map(e => ({...e, at: e.since ?? e.firstSeen})).reverse().sort((a, b) => Date.parse(b.at ?? '') - Date.parse(a.at ?? '') || 0);
  return p.section('Versions', 'By when each last took over', entries.length === 0 ? none(app) :
    h('ol.card.timeline.versions', entries.map(e => {
      const {renamed = [], others = []} = Object.groupBy(e.changes ?? [], change => change.kind === 'renamed' && e.label === 'Processors' ? 'renamed' : 'others');
      const returned = e.replaced && e.since && e.firstSeen && Date.parse(e.since) > Date.parse(e.firstSeen);
      return h('li', {key: e.label + e.build, class: e.current ? 'good current' : 'idle'},
        h('div', h('strong', e.label, ' ', h('span.name', e.build)), p.muted(' · ', p.time(e.at), ' '),
          e.current && p.badge('current', 'good'), e.instances > 0 && p.badge(f.plural(e.instances, 'instance'))),
        h('ul',
          h('li.muted', !e.replaced ? 'Nothing earlier is kept to compare with.' :
            [returned ? 'Came back in place of ' : 'Replaced ', h('span.name', e.replaced), returned && ['; first seen at ', p.time(e.firstSeen)], '.']),
          others.map(change => h('li', {class: change.kind}, f.sentence(change.text), ' ', change.unsafe && !returned && p.badge('cannot roll out', 'bad'))),
          renamed.length > 0 && h('li', p.details({key: 'renumbered ' + e.build}, `${f.plural(renamed.length, 'node')} renumbered`, h('ul', renamed.map(change => h('li', change.text)))))));
    })));
}
