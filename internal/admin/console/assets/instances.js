// An application's tasks, by instance.

import {h} from './dom.js';
import * as f from './format.js';
import * as p from './parts.js';
import {tooSmall} from './problems.js';
import {table} from './table.js';
import {instanceName, namer, threadNumber} from './threads.js';

/** @type {Record<string, string>} */
const ROLES = {active: 'good', 'warm-up': 'busy', standby: 'accent'};
// More instances than this start closed.
const MOST_OPEN = 8;

/** @param {Api.Application} app */
export function instances(app) {
  const name = namer(app), all = app.instances ?? [];
  return p.section('Tasks by instance', all.length > 0 && !tooSmall(app) && app.advice?.summary, all.length === 0 && p.empty('No instance is running', 'The group keeps its offsets and topology for the next start.'),
    all.map(instance => {
      const tasks = instance.members.flatMap((member, i) => (member.tasks ?? []).map(task => ({...task, member, thread: threadNumber(member) ?? i + 1})))
        .sort((a, b) => a.subtopology.localeCompare(b.subtopology, 'en', {numeric: true}) || a.partition - b.partition);
      /** @type {(title: string, cell: (task: Api.Task) => Child) => Column<Api.Task>} */
      const ofActive = (title, cell) => ({title, kind: 'number', cell: task => task.role === 'active' && cell(task)});
      return p.details({key: instance.process, open: all.length <= MOST_OPEN, class: 'card instance'}, summary(instance, tasks.length),
        tasks.length > 0 && table(tasks, [
          {title: 'Task', kind: 'tight', cell: task => h('span.name', `${task.subtopology}_${task.partition}`)},
          {title: 'Role', kind: 'tight', cell: task => [p.badge(task.role, ROLES[task.role]), task.revoking && p.muted(' giving up')]},
          {title: 'Thread', kind: 'number', cell: task => h('span', {title: task.member.clientId}, task.thread)},
          ofActive('Input', task => f.perSecond(task.inputRate)),
          ofActive('Processed', task => f.perSecond(task.processRate)),
          ofActive('Dropped', task => f.count(task.dropped)),
          ofActive('Input lag', task => f.count(task.inputLag)),
          {title: 'State', cell: restoration},
          tasks.some(task => task.stores) && {title: 'Stores', cell: task => task.stores?.map(store =>
            h('div', h('span.name', store.name), p.muted(` ${f.compact(store.keys)} keys`, store.bytes ? ` · ${f.bytes(store.bytes)}` : null)))},
          {title: 'Reason', cell: task => task.movingTo ? `moving to ${name(task.movingTo)}` : task.reason && p.muted(task.reason)},
        ]));
    }));
}

/** @type {(instance: Api.Instance, tasks: number) => Child} */
const summary = (instance, tasks) => [
  h('strong.name', {title: instance.process}, instanceName(instance)),
  p.muted([instance.host, f.plural(instance.members.length, 'thread'), f.plural(tasks, 'task')].join(' · ')),
  instance.build && p.badge('build ' + instance.build, 'accent'),
  instance.state && p.badge(f.words(instance.state), instance.state === 'RUNNING' ? 'good' : 'busy'),
  instance.members.map((member, i) => member.busy != null &&
    p.badge(`thread ${threadNumber(member) ?? i + 1}: ${f.words(member.state ?? '').toLowerCase()}, ${Math.round(100 * member.busy)}% busy`, member.busy > 0.9 ? 'busy' : 'idle')),
  instance.rack && p.badge('rack ' + instance.rack),
  Object.entries(instance.tags ?? {}).map(([key, value]) => p.badge(`${key}=${value}`)),
  instance.lagMs ? p.badge(f.duration(instance.lagMs) + ' behind') : null,
  instance.members.every(member => member.departed) && p.badge('Left, may return', 'busy'),
];

/** @type {(task: Api.Task) => Child} */
function restoration({stateful, role, stateLag, stateSize, progress}) {
  if (!stateful) return p.muted('stateless');
  if (progress?.queued) return p.muted('queued for a warm-up');
  if (stateLag < 0) return p.muted(progress ? 'starting' : 'not reported');
  if (stateLag === 0) return ['caught up', p.muted(` · ${f.compact(stateSize)} records`)];
  if (role === 'standby' && !progress) return `${f.count(stateLag)} behind`;
  const percent = Math.floor(100 * Math.max(stateSize - stateLag, 0) / Math.max(stateSize, 1));
  return [h('progress', {value: percent, max: 100}), `${percent}%`,
    p.muted(` · ${f.compact(stateLag)} to go`, progress && progress.remainingMs >= 0 && ` · about ${f.duration(progress.remainingMs)} left`)];
}
