// Shows a prompt's cell as wrapped plain text, and a YAML cell as YAML.
const { require } = window._JUPYTERLAB.flownb;
const { StreamLanguage } = await require("@codemirror/language");
const { Compartment, EditorState, Prec } = await require("@codemirror/state");
const { EditorView } = await require("@codemirror/view");
const { EditorExtensionRegistry, IEditorExtensionRegistry, IEditorLanguageRegistry } =
  await require("@jupyterlab/codemirror");

const ABOVE_THE_MAGIC = /^\s*($|#|%%time\b|%%capture\b)/;
const WORD = /(?:"[^"]*"|'[^']*'|\S)+/g;

function kindOf(lines) {
  for (const line of lines) {
    if (ABOVE_THE_MAGIC.test(line)) continue;
    const [magic, ...words] = line.match(WORD);
    if (magic === "%%flowtools") return "yaml";
    if (magic !== "%%flowstep") break;
    if (words.includes("--yaml")) return "yaml";
    if (words.includes("--prompt") || words.includes("--chat")) return "prompt";
    break;
  }
  return "python";
}

async function activate(app, extensions, languages) {
  const plainText = StreamLanguage.define({ token: (stream) => void stream.skipToEnd() });
  const yaml = await languages.getLanguage("text/x-yaml");
  // An editor uses its language of highest precedence, so the kernel's language can arrive at any time.
  const styles = {
    prompt: [Prec.highest(plainText), EditorView.lineWrapping],
    yaml: Prec.highest(yaml.support),
    python: [],
  };

  const style = new Compartment();
  const followEdits = EditorState.transactionExtender.of(({ docChanged, newDoc, startState }) => {
    if (!docChanged) return null;
    const wanted = styles[kindOf(newDoc.iterLines())];
    return wanted === style.get(startState) ? null : { effects: style.reconfigure(wanted) };
  });

  extensions.addExtension({
    name: "flownb:highlighting",
    factory: ({ model }) => {
      if (model.type !== "code") return null;
      const kind = kindOf(model.sharedModel.getSource().split("\n"));
      return EditorExtensionRegistry.createImmutableExtension([style.of(styles[kind]), followEdits]);
    },
  });
}

export const plugin = {
  id: "flownb:highlighting",
  description: "Shows a prompt's cell as wrapped plain text, and a YAML cell as YAML.",
  autoStart: true,
  requires: [IEditorExtensionRegistry, IEditorLanguageRegistry],
  activate,
};
