// Every node process of a gate loads this file first. It does nothing unless the process is a
// test runner. This file and those that it loads need nothing that node 18 lacks.
'use strict';

function pluginForThisProcess() {
  if (process.env.NODE_TEST_CONTEXT) return './node_test.cjs';
  const script = process.argv[1] || '';
  if (!/jest|vitest|react-scripts/.test(script)) return null;
  const program = require('fs').realpathSync(require.resolve(script));
  if (/\/(jest(-cli)?\/bin\/jest|react-scripts\/scripts\/test)\.js$/.test(program)) {
    return './jest.cjs';
  }
  return /\/vitest\/(vitest\.mjs|dist\/cli\.js)$/.test(program) ? './vitest.cjs' : null;
}

try {
  const folder = process.env.COORDINATORD_WATCH;
  const plugin = folder && pluginForThisProcess();
  if (plugin && require('worker_threads').isMainThread) {
    // Runners that the tests start are neither reported nor narrowed.
    delete process.env.COORDINATORD_WATCH;
    const options = process.env.NODE_OPTIONS || '';
    process.env.NODE_OPTIONS = options.replace(/ ?--require "[^"]*\/node_modules\/preload\.cjs"/, '');
    if (!process.env.NODE_OPTIONS) delete process.env.NODE_OPTIONS;
    const { Run } = require('./run.cjs');
    require(plugin)(new Run(folder));
  }
} catch {
  // The gate must run as it does without us.
}
