// The page of one Streams application.

import {href} from './address.js';
import {countTasks, membersOf, status} from './applications.js';
import {h} from './dom.js';
import * as f from './format.js';
import {Graph} from './graph.js';
import {badges, ofGroup} from './health.js';
import {instances} from './instances.js';
import {notice, warnings} from './notices.js';
import * as p from './parts.js';
import {History} from './plots.js';
import {notices} from './problems.js';
import {inputRate, rate} from './rates.js';
import {table} from './table.js';
import {rebalances, versions} from './timelines.js';

// A graph narrower than this, in pixels, leaves room for the figures beside it.
const NARROW_GRAPH = 900;

/** @type {(visit: Visit) => Page} */
export function application({get, name}) {
  const graph = new Graph(['topic', 'source', 'processor', 'store', 'sink']), history = new History(), query = [['id', name]];
  /** @type {Api.Drawing} */
  let drawing;
  let drawn = '';
  return {
    title: name,
    escape: () => graph.escape(),
    async load() {
      /** @type {Api.Application} */
      const app = await get('application', query);
      const shape = JSON.stringify([app.subtopologies, app.description, app.descriptions?.map(d => [d.build, d.since])]);
      if (shape !== drawn) [drawing, drawn] = [await get('application/topology', query), shape];
      await history.load(get, [name]);
      return () => view(app, drawing, graph, history);
    },
  };
}

/** @type {(app: Api.Application, drawing: Api.Drawing, graph: Graph, history: History) => Child} */
function view(app, drawing, graph, history) {
  const builds = new Set(app.instances?.map(instance => instance.build).filter(build => build?.includes('.')));
  return [
    p.crumb('applications', 'Applications'),
    p.heading(app.id, status(app), badges(ofGroup(app).filter(a => a.name !== 'problem')), builds.size > 1 && p.badge(`${builds.size} builds running`, 'busy')),
    warnings(app.warnings),
    notices(app),
    h('div.overview', {class: drawing.graph.width < NARROW_GRAPH && 'narrow'},
      history.plots(app, inputRate(app), app.rebalances),
      p.figures([
        ['Instances', f.count(app.instances?.length ?? 0)],
        ['Threads', f.count(membersOf(app).length)],
        ['Active tasks', f.count(countTasks(app, 'active'))],
        ['Standby tasks', f.count(countTasks(app, 'standby'))],
        ['Assignor', app.assignor],
        ['Coordinator', `broker ${app.coordinator}`],
      ]),
      graph.show(drawing.graph, annotator(app)),
      app.inputs && h('div.card.inputs', table(app.inputs, [
        {title: 'Input', kind: 'first', cell: input => p.link('topics', input.topic)},
        {title: 'Rate', kind: 'number', cell: input => f.perSecond(rate(input.topic, input.end))},
        {title: 'Lag', kind: 'number', cell: input => h('a', {href: href('groups', app.id), title: 'By partition'}, f.lag(input))},
      ]))),
    builds.size > 1 && h('p.hint', 'The graph is that of the latest build that runs.'),
    !app.description && h('p.hint', 'The build that runs has sent no description of its processors, so this shows what its heartbeats tell. Kafka Streams 4.4 and later send one.'),
    instances(app),
    app.leftBehind && notice({tone: 'idle', title: 'Stores left behind', cause: String(app.leftBehind)},
      h('p', 'No version in use has these stores. Their changelogs keep their data until you delete them: ', p.links('topics', app.leftBehind), '. See ',
        h('code', 'millrace streams orphans'), '.')),
    h('div.columns', rebalances(app), versions(app, drawing.releases ?? [])),
  ];
}

/** @type {(app: Api.Application) => (node: Api.GraphNode) => Annotation} */
function annotator(app) {
  const inputs = new Map(app.inputs?.map(input => [input.topic, input]));
  const faulty = new Set([...(app.problems ?? []).flatMap(problem => problem.topics ?? []), ...app.missingOutputs ?? []]);
  return ({kind, name}) => {
    if (kind !== 'topic') return {};
    if (name === '(withheld)') return {tone: 'idle', note: 'not allowed'};
    const input = inputs.get(name), to = href('topics', name);
    if (faulty.has(name)) return input ? {tone: 'bad', note: f.plural(input.partitions.length, 'partition'), href: to} : {tone: 'missing', note: 'does not exist'};
    if (input && input.end < 0) return {tone: 'bad', note: 'unavailable', href: to};
    if (app.unwritable?.includes(name)) return {tone: 'bad', note: 'not writable', href: to};
    return {href: to, note: input && `${f.perSecond(rate(name, input.end))} · lag ${f.lag(input, f.compact)}`};
  };
}
