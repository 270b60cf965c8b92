// The page that shows how applications and groups feed each other.

import {href} from './address.js';
import {noApplications} from './applications.js';
import {h} from './dom.js';
import * as f from './format.js';
import {Graph} from './graph.js';
import {ofTopic} from './health.js';
import {nothing} from './list.js';
import {warnings} from './notices.js';
import * as p from './parts.js';
import {rate} from './rates.js';

/** @type {(node: Api.GraphNode, reading: Api.Reading) => Annotation} */
function annotate({kind, name}, r) {
  if (r.missing) return {tone: 'missing', note: 'does not exist'};
  if (r.withheld) return {tone: 'idle', note: 'not allowed to see'};
  if (kind !== 'topic') {
    return {href: href(kind + 's', name), tone: r.problems ? 'bad' : undefined, note: `${f.words(r.state ?? '').split(' reb')[0]} · lag ${r.lag < 0 && !r.knownLag ? '?' : f.lag(r, f.compact)}`};
  }
  const [worst] = ofTopic(r);
  return {href: href('topics', name), tone: worst?.tone, note: worst ? `${worst.count} ${worst.label.replace('the minimum', 'min.')}` : f.perSecond(rate(name, r.end))};
}

/** @type {(visit: Visit) => Page} */
export function flow({get}) {
  const graph = new Graph(['topic', 'application', 'group']);
  return {
    title: 'Data flow',
    escape: () => graph.escape(),
    async load() {
      /** @type {Api.Flow} */
      const flow = await get('flow');
      return () => [
        p.heading('Data flow', p.muted('How applications and groups feed each other through topics')),
        warnings(flow.warnings),
        flow.graph.nodes.length === 0 ? nothing(flow, 'groups', noApplications()) : [
          graph.show(flow.graph, (node, i) => annotate(node, flow.readings[i])),
          flow.restricted && h('p.hint', 'Any groups and topics that you are not allowed to see are left out.'),
        ],
      ];
    },
  };
}
