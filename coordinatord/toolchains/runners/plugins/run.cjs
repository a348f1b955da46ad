// What the plugins share: test ids, the tests that a probe wants, and the events file.
'use strict';

// Tests may replace these functions, so they are taken before any test runs.
const { existsSync, openSync, readFileSync, writeSync } = require('fs');
const { join, relative } = require('path');
const { stringify } = JSON;

const SEPARATOR = ' > ';
const MESSAGE_LIMIT = 4000;

class Run {
  constructor(folder) {
    const { checkout, only } = JSON.parse(readFileSync(join(folder, 'settings.json'), 'utf8'));
    this.checkout = checkout;
    this.isProbe = only !== null;
    this.only = only || [];
    this.files = new Set(this.only.map((id) => id.split(SEPARATOR)[0]));
    this.events = openSync(join(folder, 'events'), 'a');
  }

  // Call this only once results can be reported. Otherwise the run would seem to have no tests.
  noteRunner() {
    writeSync(this.events, '{}\n');
  }

  // End a runner that has nothing to do in this probe.
  exit() {
    this.noteRunner();
    process.exit(0);
  }

  // `titles` are those of the enclosing suites and the test. With none, the id is the file's.
  id(file, titles) {
    const names = titles.map((title) => String(title).replaceAll(this.checkout, '.'));
    return [relative(this.checkout, file), ...names].join(SEPARATOR).replace(/[\r\n]/g, ' ');
  }

  wantsFile(file) {
    return this.files.has(relative(this.checkout, file));
  }

  wantsAnyFile() {
    return [...this.files].some((file) => existsSync(join(this.checkout, file)));
  }

  // Whether the probe names this test, or a suite that holds it.
  wantsTest(file, titles) {
    return titles.some((_, end) => this.only.includes(this.id(file, titles.slice(0, end + 1))));
  }

  // A pattern for the full names of the wanted tests, and of the tests in wanted suites.
  namePattern() {
    const escape = (text) => text.replace(/[\\^$*+?()[\]{}|]/g, '\\$&');
    const names = this.only
      .filter((id) => id.includes(SEPARATOR))
      .map((id) => id.split(SEPARATOR).slice(1).map(escape).join('(?: > | )'))
      // In an id, a space may stand for a line break, and a dot for the checkout's path.
      .map((name) => name.replaceAll('.', '.+').replaceAll(' ', '\\s'));
    return names.length ? `^\\s*(?:${names.join('|')})(?:$|\\s)` : '(?!)';
  }

  recordTest(file, titles, outcome, message = '') {
    if (!this.isProbe || this.wantsTest(file, titles)) this.write(file, titles, outcome, message);
  }

  // A file or a suite counts as a test only if it fails by itself, or if a probe asks for it.
  recordGroup(file, titles, error) {
    if (error) this.write(file, titles, 'failed', error);
    else if (this.only.includes(this.id(file, titles))) this.write(file, titles, 'passed', '');
  }

  write(file, titles, outcome, text) {
    const message = text.replace(/\x1b\[[\d;]*m/g, '').slice(0, MESSAGE_LIMIT);
    const event = { id: this.id(file, titles), outcome, message, file: this.id(file, []) };
    // Half of a surrogate pair is not valid text. A buffer replaces it.
    const valid = (_, value) => (typeof value === 'string' ? Buffer.from(value).toString() : value);
    writeSync(this.events, `${stringify(event, valid)}\n`);
  }
}

// Return a function whose errors cannot reach the runner.
function guarded(work) {
  return (...values) => {
    try {
      work(...values);
    } catch {
      // A result is lost, and the gate goes on.
    }
  };
}

// Return an error's message, and then its stack.
function describe(error) {
  if (!error || !error.message) return String(error);
  const stack = String(error.stack || '');
  const headline = `${error.name || 'Error'}: ${error.message}`;
  const frames = stack.split('\n').filter((line) => /^\s+at (?!.*node:)/.test(line));
  return [headline, ...frames].join('\n');
}

module.exports = { Run, SEPARATOR, describe, guarded };
