// The pages of Streams applications. A page is made once for each visit: load
// fetches its data, again and again, and view describes it.

import {h} from './dom.js';
import {Graph} from './graph.js';
import * as p from './parts.js';

const NO_APPLICATIONS = () => p.empty('No Streams applications yet',
  'Start one with ', h('code', 'group.protocol=streams'), ' and it appears here, with its topology. One on the classic protocol is under ',
  h('a', {href: '#/groups'}, 'Groups'), '.');

const PROBLEMS = {
  MISSING_SOURCE_TOPICS: 'A source topic is missing',
  INCORRECTLY_PARTITIONED_TOPICS: 'Partition counts do not match',
  MISSING_INTERNAL_TOPICS: 'Internal topics are missing',
  STREAMS_INVALID_TOPOLOGY: 'The topology is invalid',
  SHUTDOWN_APPLICATION: 'An instance asked all to shut down',
  REFUSED_BUILD: 'A build was refused',
  UNFINISHED_ACTION: 'A command has not finished',
  MISSING_CLIENT_TAGS: 'An instance lacks its tags',
};

// A graph narrower than this, in pixels, leaves room for the figures beside it.
const NARROW_GRAPH = 900;

const sentence = text => text.replace(/^./, c => c.toUpperCase()).replace(/[^.?]$/, '$&.');
const membersOf = app => (app.instances ?? []).flatMap(instance => instance.members);
const tasksOf = app => membersOf(app).flatMap(member => member.tasks ?? []);
const activeTasks = app => tasksOf(app).filter(task => task.role === 'active').length;
const status = app => [p.state(app.state), app.moving && p.badge('Moving tasks', 'busy')];

// sourceRate leaves out repartition topics, whose records have been counted once.
function sourceRate(app) {
  const sources = new Set((app.subtopologies ?? []).flatMap(sub => sub.sources ?? []));
  return p.inputRate({inputs: app.inputs?.filter(input => sources.has(input.topic))});
}

const explain = problem => [
  h('p', sentence(problem.detail)),
  Object.entries(problem.nearMatches ?? {}).map(([topic, near]) => h('p', 'For ', h('code', topic), ', did you mean ', p.links('topics', near), '?')),
];

export function applications({get, redraw}) {
  const [box, passes] = p.filter('Filter applications', redraw);
  return {
    title: 'Applications',
    load: () => get('applications'),
    view: ({items, warnings}) => [
      p.heading('Applications', items.length > 0 && box),
      p.warnings(warnings),
      items.length === 0 ? NO_APPLICATIONS() : p.card(p.table(items.filter(app => passes(app.id)), [
        ['Application', app => [p.link('applications', app.id),
          (app.problems ?? []).map(problem => h('div.problem', explain(problem)))]],
        ['State', status],
        ['Instances', app => p.count(app.instances?.length ?? 0), 'number'],
        ['Tasks', app => p.count(activeTasks(app)), 'number'],
        ['Rate', app => p.perSecond(sourceRate(app)), 'number'],
        ['Lag', p.lag, 'number'],
      ])),
    ],
  };
}

export function application({get, name}) {
  const graph = new Graph(['topic', 'source', 'processor', 'store', 'sink']), path = 'applications/' + encodeURIComponent(name);
  let drawn, drawing;
  return {
    title: name,
    async load() {
      const app = await get(path), shape = JSON.stringify([app.subtopologies, app.description, app.descriptions?.map(d => d.hash)]);
      if (shape !== drawn) [drawing, drawn] = [await get(path + '/topology'), shape];
      return app;
    },
    view: app => [
      p.crumb('applications', 'Applications'),
      p.heading(app.id, status(app)),
      (app.problems ?? []).map(problem => p.notice('bad', PROBLEMS[problem.kind] ?? p.words(problem.kind), explain(problem))),
      app.refusal && p.notice('busy', ['A changed topology was refused at ', p.time(app.refusal.at)], h('p', sentence(app.refusal.message))),
      app.unmetSettings && p.notice('busy', 'Topics lack settings that the topology asks for',
        h('ul', app.unmetSettings.map(s => h('li', `${s.topic}: ${s.name} is ${s.value}, not ${s.wanted}`))),
        h('p', h('code', 'millrace streams set APP --topic-settings --execute'), ' sets them.')),
      app.advice && app.instances && p.notice(adviceTone(app), 'Size', h('p', app.advice.summary)),
      h('div.overview', {class: drawing.graph.width < NARROW_GRAPH && 'narrow'},
        p.figures([
          ['Lag', p.lag(app)],
          ['Input rate', p.perSecond(sourceRate(app))],
          ['Assignor', app.assignor],
          ['Instances', p.count(app.instances?.length ?? 0)],
          ['Threads', p.count(membersOf(app).length)],
          ['Active tasks', p.count(activeTasks(app))],
          ['Standby tasks', p.count(tasksOf(app).filter(task => task.role === 'standby').length)],
        ]),
        graph.show(drawing.graph, annotator(app)),
        app.inputs && h('div.card.inputs', p.table(app.inputs, [
          ['Input', input => p.link('topics', input.topic)],
          ['Rate', input => p.perSecond(p.rate(input.topic, input.end)), 'number'],
          ['Lag', input => p.count(input.lag), 'number'],
        ]))),
      !app.description && h('p.hint', 'The application has sent no description of its processors, so this shows what its heartbeats tell. Kafka Streams 4.4 and later send one.'),
      instances(app),
      app.leftBehind && p.notice('idle', 'Stores left behind',
        h('p', 'No version in use has these stores. Their changelogs keep their data until you delete them: ', p.links('topics', app.leftBehind), '.')),
      h('div.columns', rebalances(app), versions(app, drawing.releases ?? [])),
    ],
  };
}

const adviceTone = ({advice, instances}) => advice.fallingBehind ? 'bad' : advice.hotTask || advice.instances > instances.length ? 'busy' : 'idle';

function annotator(app) {
  const inputs = new Map((app.inputs ?? []).map(input => [input.topic, input]));
  const faulty = new Map((app.problems ?? []).flatMap(problem => (problem.topics ?? []).map(topic => [topic, problem.kind])));
  return node => {
    if (node.kind !== 'topic') return null;
    const input = inputs.get(node.name), fault = faulty.get(node.name), href = p.href('topics', node.name);
    if (fault) return input ? {tone: 'bad', note: p.plural(input.partitions.length, 'partition'), href} : {tone: 'bad', note: 'missing'};
    return {href, note: input && `${p.perSecond(p.rate(input.topic, input.end))} · lag ${p.compact(input.lag)}`};
  };
}

// namer calls a thread by its instance and number, since its own ids are UUIDs.
function namer(app) {
  const names = new Map((app.instances ?? []).flatMap(instance => instance.members.map((member, i) => {
    const thread = member.clientId.match(/StreamThread-(\d+)/)?.[1] ?? i + 1;
    return [member.id, {thread, full: instanceName(instance) + (instance.members.length > 1 ? ` thread ${thread}` : '')}];
  })));
  return id => names.get(id) ?? {full: `member ${id.slice(0, 8)}`};
}

const instanceName = instance => instance.endpoint ?? instance.process.replace(/^([\da-f]{8})-[\da-f-]{27}$/, '$1');

const ROLES = {active: 'good', 'warm-up': 'busy', standby: 'accent'};

function instances(app) {
  const name = namer(app);
  return p.section('Tasks by instance', null, !app.instances ? p.empty('No instance is running', 'The group keeps its offsets and topology for the next start.') :
    app.instances.map(instance => {
      const tasks = instance.members.flatMap(member => (member.tasks ?? []).map(task => ({...task, member})))
        .sort((a, b) => a.subtopology.localeCompare(b.subtopology, 'en', {numeric: true}) || a.partition - b.partition);
      return h('details.card.instance', {open: app.instances.length <= 8},
        h('summary', h('strong.name', {title: instance.process}, instanceName(instance)),
          p.muted([instance.host, p.plural(instance.members.length, 'thread'), p.plural(tasks.length, 'task')].join(' · ')),
          instance.state && p.badge(p.words(instance.state), instance.state === 'RUNNING' ? 'good' : 'busy'),
          instance.members.map(member => member.busy != null &&
            p.badge(`thread ${name(member.id).thread}: ${p.words(member.state ?? '').toLowerCase()}, ${Math.round(100 * member.busy)}% busy`, member.busy > 0.9 ? 'busy' : 'idle')),
          instance.rack && p.badge('rack ' + instance.rack),
          Object.entries(instance.tags ?? {}).map(([key, value]) => p.badge(`${key}=${value}`)),
          instance.build && p.badge('build ' + instance.build),
          instance.lagMs > 0 && p.badge(p.duration(instance.lagMs) + ' behind'),
          instance.members.every(member => member.departed) && p.badge('Left, may return', 'busy')),
        tasks.length > 0 && p.table(tasks, [
          ['Task', task => h('span.name', `${task.subtopology}_${task.partition}`)],
          ['Role', task => [p.badge(task.role, ROLES[task.role]), task.revoking && p.muted(' giving up')]],
          ['Thread', task => h('span', {title: task.member.clientId}, name(task.member.id).thread), 'number'],
          ['Input', task => task.role === 'active' && p.perSecond(task.inputRate), 'number'],
          ['Processed', task => task.role === 'active' && p.perSecond(task.processRate), 'number'],
          ['Dropped', task => task.role === 'active' && p.count(task.dropped), 'number'],
          ['Input lag', task => task.role === 'active' && p.count(task.inputLag), 'number'],
          ['State', restoration],
          tasks.some(task => task.stores) && ['Stores', task => (task.stores ?? []).map(store =>
            h('div', h('span.name', store.name), p.muted(` ${p.compact(store.keys)} keys`, store.bytes > 0 && ` · ${p.bytes(store.bytes)}`)))],
          ['Reason', task => task.movingTo ? `moving to ${name(task.movingTo).full}` : p.muted(task.reason)],
        ]));
    }));
}

function restoration({stateful, role, stateLag, stateSize, progress}) {
  if (!stateful) return p.muted('stateless');
  if (progress?.queued) return p.muted('queued for a warm-up');
  if (stateLag < 0) return p.muted(progress ? 'starting' : 'not reported');
  if (stateLag === 0) return ['caught up', p.muted(` · ${p.compact(stateSize)} records`)];
  if (role === 'standby' && !progress) return `${p.count(stateLag)} behind`;
  const percent = Math.floor(100 * Math.max(stateSize - stateLag, 0) / Math.max(stateSize, 1));
  return [h('progress', {value: percent, max: 100}), `${percent}%`,
    p.muted(` · ${p.compact(stateLag)} to go`, progress?.remainingMs >= 0 && ` · about ${p.duration(progress.remainingMs)} left`)];
}

const more = (shown, all) => all > shown && h('li.muted', `and ${p.count(all - shown)} more`);

function rebalances(app) {
  const name = namer(app);
  return p.section('Rebalances', 'Since this coordinator took over', !app.rebalances ? p.empty('None so far') :
    h('ol.card.timeline', app.rebalances.toReversed().map(r => h('li', {class: r.ended ? 'good' : 'busy'},
      h('div', h('strong', p.time(r.started)), p.muted(` · epoch ${r.epoch} · `,
        r.ended ? `${r.superseded ? 'overtaken after' : 'took'} ${p.duration(new Date(r.ended) - new Date(r.started))}` : 'under way')),
      h('ul', (r.causes ?? []).map(cause => h('li', sentence(cause))), more(r.causes?.length, r.causeCount)),
      r.moves && h('details', h('summary', p.plural(r.moveCount, 'move')),
        h('ul', r.moves.map(move => h('li', h('span.name', move.task), move.from && ` from ${name(move.from).full}`, ` to ${name(move.to).full}`, p.muted(': ' + move.reason))),
          more(r.moves.length, r.moveCount)))))));
}

// versions merges two histories: of the topics and stores that tasks have, and of
// the processors, which can change while those stay the same.
function versions(app, releases) {
  const entries = [
    ...(app.versions ?? []).map((v, i) => ({
      at: v.firstSeen, label: 'Topology', id: v.version.slice(0, 8), current: v.current, first: i === 0,
      badge: v.members > 0 && p.badge(p.plural(v.members, 'thread')),
      changes: (v.changes ?? []).map(change => h('li', sentence(change.text), ' ', change.unsafe && p.badge('cannot roll out', 'bad'))),
    })),
    ...releases.map((r, i) => {
      const {renamed = [], others = []} = Object.groupBy(r.changes ?? [], change => change.kind === 'renamed' ? 'renamed' : 'others');
      return {
        at: r.firstSeen, label: 'Processors', id: r.build ?? '', current: i === releases.length - 1 && !!app.description, first: i === 0,
        changes: [others.map(change => h('li', {class: change.kind}, sentence(change.text))),
          renamed.length > 0 && h('li', h('details', h('summary', `${p.plural(renamed.length, 'node')} renumbered`), h('ul', renamed.map(change => h('li', change.text)))))],
      };
    }),
  ].sort((a, b) => new Date(b.at ?? 0) - new Date(a.at ?? 0));
  return p.section('Versions', 'Each with its changes', entries.length === 0 ? p.empty('None that you may see') :
    h('ol.card.timeline', entries.map(e => h('li', {class: e.current ? 'good' : 'idle'},
      h('div', h('strong', e.label, ' ', h('span.name', e.id)), p.muted(' · ', p.time(e.at), ' '), e.current && p.badge('current', 'good'), e.badge),
      h('ul', e.first ? h('li.muted', 'The earliest that is kept.') : e.changes)))));
}

export function flow({get}) {
  const graph = new Graph(['topic', 'application', 'group']);
  return {
    title: 'Data flow',
    load: () => get('flow'),
    view: ({graph: drawing, readings, warnings}) => [
      p.heading('Data flow', p.muted('How applications and groups feed each other through topics')),
      p.warnings(warnings),
      drawing.nodes.length === 0 ? NO_APPLICATIONS() : graph.show(drawing, (node, i) => {
        const r = readings[i];
        if (r.missing) return {tone: 'bad', note: 'missing'};
        if (node.kind === 'topic') return {href: p.href('topics', node.name), note: p.perSecond(p.rate(node.name, r.end))};
        return {href: p.href(node.kind + 's', node.name), tone: r.problems && 'bad', note: `${p.words(r.state).split(' reb')[0]} · lag ${p.compact(r.lag)}`};
      }),
    ],
  };
}
