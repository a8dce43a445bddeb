// JupyterLab expects a bundle with `init` and `get`. Providing those two by hand avoids a build step.
(() => {
  const here = document.currentScript.src;
  const flownb = {
    init(packages) {
      // The other files call this to get JupyterLab's own copy of a package.
      flownb.require = async (name) => {
        const [provided] = Object.values(packages[name]);
        const factory = await provided.get();
        return factory();
      };
    },
    async get() {
      const files = ["notebooks.js", "highlighting.js"];
      const modules = await Promise.all(files.map((file) => import(new URL(file, here))));
      return () => ({ __esModule: true, default: modules.map((module) => module.plugin) });
    },
  };
  window._JUPYTERLAB ??= {};
  window._JUPYTERLAB.flownb = flownb;
})();
