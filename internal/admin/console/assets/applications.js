// The list of Streams applications.

import {h} from './dom.js';
import * as f from './format.js';
import {OF_GROUPS, ofGroup} from './health.js';
import {List} from './list.js';
import * as p from './parts.js';
import {History} from './plots.js';
import {problems} from './problems.js';
import {inputRate} from './rates.js';

export const noApplications = () => p.empty('No Streams applications yet',
  'Start one with ', h('code', 'group.protocol=streams'), ' and it appears here, with its topology. One on the classic protocol is under ',
  h('a', {href: '#/groups'}, 'Groups'), '.');

/** @param {Api.Application} app */
export const membersOf = app => (app.instances ?? []).flatMap(instance => instance.members);

/** @type {(app: Api.Application, role: string) => number} */
export const countTasks = (app, role) => app.denied ? -1 : membersOf(app).flatMap(member => member.tasks ?? []).filter(task => task.role === role).length;

/** @param {Api.Application} app */
export const status = app => [p.state(app.state), app.moving && p.badge('Moving tasks', 'busy')];

/** @type {(visit: Visit) => Page} */
export function applications({get, redraw}) {
  /** @type {List<Api.Application>} */
  const list = new List({title: 'Applications', name: app => app.id, kinds: OF_GROUPS, ailments: app => ofGroup(app), changed: redraw});
  const history = new History(), instances = (/** @type {Api.Application} */ app) => app.denied ? -1 : app.instances?.length ?? 0;
  /** @type {Column<Api.Application>[]} */
  const columns = [
    {title: 'Application', kind: 'first', order: app => app.id, cell: app => [p.link('applications', app.id), problems(app).map(({text}) => h('div.problem', text))]},
    {title: 'State', order: app => app.state, cell: status},
    {title: 'Instances', kind: 'number', order: instances, cell: app => f.count(instances(app))},
    {title: 'Tasks', kind: 'number', order: app => countTasks(app, 'active'), cell: app => f.count(countTasks(app, 'active'))},
    {title: 'Rate', kind: 'number', order: inputRate, cell: app => f.perSecond(inputRate(app))},
    {title: 'Lag', kind: 'number', order: app => app.knownLag, cell: app => history.trend(app)},
  ];
  return {
    title: 'Applications',
    async load() {
      /** @type {Api.List<Api.Application>} */
      const apps = await get('applications');
      await history.load(get, list.table.shown.map(app => app.id));
      return () => list.view(apps, noApplications(), columns);
    },
  };
}
