// `node --test`, inside the process that it starts for each file. `--test-reporter` would replace
// the default reporter, so this listens to the stream of events that the file's tests write to.
'use strict';

const { AsyncResource } = require('async_hooks');
const { SEPARATOR, describe, guarded } = require('./run.cjs');

// Tests inherit from AsyncResource, and the root test stores the stream in `this.reporter`.
// If a version of node stops doing so, nothing is reported for single tests.
function onRootTest(callback) {
  Object.defineProperty(AsyncResource.prototype, 'reporter', {
    configurable: true,
    set(value) {
      Object.defineProperty(this, 'reporter', {
        value,
        configurable: true,
        enumerable: true,
        writable: true,
      });
      if (this.constructor.name === 'Test') {
        delete AsyncResource.prototype.reporter;
        callback(this);
      }
    },
  });
}

// Before version 22, the runner rethrows an error from outside any test. No `exit` event follows.
function onFatalRethrow(callback) {
  const handle = process._fatalException;
  process._fatalException = (...values) => {
    let hasReturned = false;
    try {
      const isHandled = handle(...values);
      hasReturned = true;
      return isHandled;
    } finally {
      if (!hasReturned) callback();
    }
  };
}

function listen(run, file, stream, onFailure) {
  const started = [];

  function record({ name, nesting, skip, todo, details }) {
    // Node reports a failed top-level hook as a test that is named after the file.
    const titles = name === file ? [] : [...started.slice(0, nesting), name];
    const { error, type } = details;
    if (skip || todo) return run.recordTest(file, titles, 'skipped');
    if (error) onFailure();
    if (error?.failureType === 'subtestsFailed') return;
    const message = error ? describe(error.cause || error) : '';
    if (type === 'suite' || !titles.length) run.recordGroup(file, titles, message);
    else run.recordTest(file, titles, error ? 'failed' : 'passed', message);
  }

  stream.on('test:start', guarded(({ name, nesting }) => (started[nesting] = name)));
  stream.on('test:pass', guarded(record));
  stream.on('test:fail', guarded(record));
}

// `--test-name-pattern` is not allowed in NODE_OPTIONS, so the other tests are skipped here.
function narrow(run, file, Test) {
  const titlesOf = (test) => (test.parent ? [...titlesOf(test.parent), test.name] : []);
  const skipIfUnwanted = guarded((test) => {
    const titles = titlesOf(test);
    const prefix = run.id(file, titles) + SEPARATOR;
    const holdsWanted = run.only.some((id) => id.startsWith(prefix));
    if (!titles.length || holdsWanted || run.wantsTest(file, titles)) return;
    if (test.constructor.name === 'Suite') {
      // Skipping a suite now would cancel its tests. Each is skipped when it starts.
      Object.assign(test.hooks, { before: [], after: [] });
    } else {
      test.fn = () => {};
      test.skip();
    }
  });
  const { start } = Test;
  Test.start = function (...values) {
    skipIfUnwanted(this);
    return start.apply(this, values);
  };
}

module.exports = (run, file) => {
  if (run.isProbe && !run.wantsFile(file)) run.exit();
  let hasFailedTest = false;
  let hasTests = false;
  let uncaught = '';
  onRootTest(
    guarded((root) => {
      hasTests = true;
      run.noteRunner();
      listen(run, file, root.reporter, () => (hasFailedTest = true));
      if (run.isProbe) narrow(run, file, Object.getPrototypeOf(root));
    }),
  );
  process.on('uncaughtExceptionMonitor', guarded((error) => (uncaught ||= describe(error))));
  onFatalRethrow(guarded(() => run.recordGroup(file, [], uncaught)));
  process.on(
    'exit',
    guarded((status) => {
      if (status && !hasFailedTest) {
        run.recordGroup(file, [], uncaught || `The test file exited with status ${status}.`);
      } else if (hasTests) run.recordGroup(file, [], '');
      // Node counts a file that only runs assertions as one test.
      else run.write(file, [], 'passed', '');
    }),
  );
};
