// Every node process of a gate loads this file first. It does nothing unless the process is a
// test runner. This file and those that it loads need nothing that node 18 lacks.
'use strict';

const mainFile = () => require('fs').realpathSync(require.resolve(process.argv[1]));

function pluginForThisProcess() {
  if (process.env.NODE_TEST_CONTEXT) return './node_test.cjs';
  if (!/jest|vitest|react-scripts/.test(process.argv[1] || '')) return null;
  const program = mainFile();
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
    const ownOption = `--require ${JSON.stringify(__filename)}`;
    process.env.NODE_OPTIONS = (process.env.NODE_OPTIONS || '').replace(ownOption, '').trim();
    if (!process.env.NODE_OPTIONS) delete process.env.NODE_OPTIONS;
    const { Run } = require('./run.cjs');
    require(plugin)(new Run(folder), mainFile());
  }
} catch {
  // The gate must run as it does without us.
}
