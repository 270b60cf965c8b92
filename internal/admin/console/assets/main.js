// Chooses the page from the address's fragment, and keeps it up to date.

import {patch, printable} from './dom.js';
import {beginSample, crumb, empty} from './parts.js';
import {application, applications, flow} from './applications.js';
import {brokers, group, groups, topic, topics} from './cluster.js';

const POLL_MS = 2000;
const PAGES = new Map(Object.entries({
  applications: [applications, application], flow: [flow], topics: [topics, topic], groups: [groups, group], brokers: [brokers],
}));

const [main, live, fault, theme] = ['main', '#live', '#fault', '#theme'].map(selector => document.querySelector(selector));
let visit, paused = false;

function decode(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}

async function get(path, signal) {
  // The origin leaves out any password in the page's address, which fetch refuses.
  const response = await fetch(new URL('api/v1/' + path, location.origin + location.pathname), {signal});
  if (response.ok) return response.json();
  const body = await response.json().catch(() => ({error: `the console answered ${response.status}`}));
  throw Object.assign(new Error(body.error), {status: response.status});
}

function report(error) {
  patch(live, paused ? 'Paused' : error ? 'Retrying' : 'Live').className = paused ? 'idle' : error ? 'bad' : 'good';
  patch(fault, error && `This page may be out of date: ${error.status ? error.message : 'the node does not answer'}.`).hidden = !error;
}

async function open() {
  visit?.abort();
  const {signal} = visit = new AbortController();
  const [, asked, name] = location.hash.match(/^#\/([^/]*)(?:\/(.+))?/) ?? [];
  const section = PAGES.has(asked) ? asked : 'applications', [list, detail] = PAGES.get(section);
  let data;
  const redraw = () => patch(main, page.view(data));
  const page = (name && detail || list)({name: name && decode(name), get: path => get(path, signal), redraw});

  document.title = `${printable(page.title)} · Millrace`;
  for (const a of document.querySelectorAll('nav a')) a.ariaCurrent = a.hash === '#/' + section ? 'page' : null;
  main.replaceChildren();
  // The second sample comes early, because a rate takes two.
  for (let wait = POLL_MS / 4; !signal.aborted; wait = POLL_MS) {
    const began = performance.now();
    if (!data || !paused && !document.hidden) {
      const {fresh, error} = await page.load().then(fresh => ({fresh}), error => ({error}));
      if (signal.aborted) return;
      const final = error?.status === 403 || error?.status === 404;
      report(final ? null : error);
      if (final) patch(main, [crumb(section, 'Back'), empty('Nothing to show', error.message)]);
      if (fresh) {
        data = fresh;
        beginSample();
        redraw();
      }
    }
    // A slow cluster is asked less often.
    await new Promise(resolve => setTimeout(resolve, Math.max(wait, performance.now() - began)));
  }
}

live.onclick = () => {
  paused = !paused;
  report(null);
};

const root = document.documentElement;
root.dataset.theme = localStorage.getItem('theme') ?? '';
theme.onclick = () => {
  const system = matchMedia('(prefers-color-scheme: dark)').matches ? 'dark' : 'light';
  const next = (root.dataset.theme || system) === 'dark' ? 'light' : 'dark';
  localStorage.setItem('theme', root.dataset.theme = next === system ? '' : next);
};

addEventListener('hashchange', open);
open();
