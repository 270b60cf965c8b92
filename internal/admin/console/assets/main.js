// Chooses the page from the address, and keeps it up to date.

import {address} from './address.js';
import {Failure, failure, get} from './api.js';
import {application} from './application.js';
import {applications} from './applications.js';
import {brokers} from './brokers.js';
import {find, patch, printable} from './dom.js';
import {flow} from './flow.js';
import {sentence} from './format.js';
import {group} from './group.js';
import {groups} from './groups.js';
import {forgetAbsent} from './notices.js';
import {crumb, empty, notAllowed} from './parts.js';
import {beginSample} from './rates.js';
import {Status} from './status.js';
import './theme.js';
import {topic} from './topic.js';
import {topics} from './topics.js';

const POLL_MS = 2000;
/** @type {Map<string, ((visit: Visit) => Page)[]>} */
const PAGES = new Map(Object.entries({
  applications: [applications, application], flow: [flow], topics: [topics, topic], groups: [groups, group], brokers: [brokers],
}));

const main = find('main'), status = new Status();
/** @type {{page: Page, leave: AbortController, view?: () => Child, wanted?: boolean, wake?: () => void}} */
let visit;

function redraw() {
  const focused = document.activeElement;
  patch(main, visit.view?.());
  // A row loses the focus when it changes places.
  if (focused instanceof HTMLElement && focused.isConnected && focused !== document.activeElement) focused.focus({preventScroll: true});
  status.draw();
  forgetAbsent();
}

/** Loads the page at once, even while it is paused. */
function reload() {
  visit.wanted = true;
  visit.wake?.();
}

/**
 * @param {typeof visit} mine
 * @param {string} section
 */
async function refresh(mine, section) {
  const {signal} = mine.leave;
  const outcome = await get(signal, 'session').then(session => {
    status.session = /** @type {Api.Session} */ (session);
    return mine.page.load();
  }).catch(failure);
  if (signal.aborted) return;
  if (!(outcome instanceof Failure)) {
    mine.view = outcome;
  } else if (outcome.status === 403 || outcome.status === 404) {
    mine.view = () => [crumb(section, 'Back'), outcome.status === 403 ? notAllowed(sentence(outcome.message)) : empty('Nothing to show', sentence(outcome.message))];
  } else {
    status.failure = outcome;
    status.draw();
    return;
  }
  status.refreshed();
  beginSample();
  redraw();
}

async function open() {
  visit?.leave.abort();
  const {section: asked, name} = address(), leave = new AbortController();
  const section = PAGES.has(asked) ? asked : 'applications', [list, detail] = PAGES.get(section) ?? [];
  // Only a group can have the empty name.
  const named = name !== null && Boolean(detail) && (name !== '' || section === 'groups');
  const page = (named ? detail : list)({name: name ?? '', get: (path, query) => get(leave.signal, path, query), redraw, reload});
  const mine = visit = /** @type {typeof visit} */ ({page, leave});

  document.title = `${printable(page.title)} · Millrace`;
  for (const a of document.querySelectorAll('nav a')) a.ariaCurrent = a.getAttribute('href') === '#/' + section ? 'page' : null;
  if (main.contains(document.activeElement)) main.focus();
  main.replaceChildren();
  status.reset();
  redraw();
  // The second sample comes early, because a rate takes two.
  for (let wait = POLL_MS / 4; !leave.signal.aborted; wait = POLL_MS) {
    const began = performance.now(), due = !mine.view || mine.wanted || !status.paused && !document.hidden;
    mine.wanted = false;
    if (due) await refresh(mine, section);
    if (mine.wanted) continue;
    await new Promise(resolve => {
      mine.wake = () => resolve(null);
      // A slow cluster is asked less often.
      setTimeout(resolve, Math.max(wait, performance.now() - began));
    });
  }
}

find('#live').onclick = () => {
  status.paused = !status.paused;
  if (!status.paused) reload();
  status.draw();
};
find('#skip').onclick = () => main.focus();

addEventListener('keydown', ({key, target}) => {
  // Escape empties a search box first.
  if (key !== 'Escape' || target instanceof HTMLInputElement && target.type === 'search' && target.value || visit.page.escape?.()) return;
  const list = target instanceof Element && target.closest('details[open]');
  if (list instanceof HTMLDetailsElement) {
    list.open = false;
    list.querySelector('summary')?.focus();
  }
});
addEventListener('visibilitychange', () => !document.hidden && !status.paused && reload());
addEventListener('hashchange', open);
setInterval(() => status.draw(), POLL_MS / 4);
open();
