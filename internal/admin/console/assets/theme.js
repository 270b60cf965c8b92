// Switches between light and dark. The choice is kept only while it differs from the system's.

import {find} from './dom.js';

const root = document.documentElement;
root.dataset.theme = localStorage.getItem('theme') ?? '';

find('#theme').onclick = () => {
  const system = matchMedia('(prefers-color-scheme: dark)').matches ? 'dark' : 'light';
  const next = (root.dataset.theme || system) === 'dark' ? 'light' : 'dark';
  localStorage.setItem('theme', root.dataset.theme = next === system ? '' : next);
};
